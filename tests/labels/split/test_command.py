import shutil
from collections import Counter, defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import unsupervised_core as uc
from tests.labels.people import commit_of, give, labels_of
from tests.samples import Words, blobs, by_id, write_csv, write_pictures, write_vectors
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.split.command import parse_ratios
from unsupervised_core.labels.split.stage import split_afresh, update_splits
from unsupervised_core.labels.transaction import transact
from unsupervised_core.pipeline.run import Run
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.prune import prune
from unsupervised_flows.commands.split import split as split_command

NEAR = 0.1
STEP = np.eye(8, dtype=np.float32)[0] * NEAR
JOB = {"clusters": 6, "neighbors": 3, "duplicate_distance": NEAR, "report": False}
RATIOS = {"train": 0.8, "validation": 0.1, "test": 0.1}


def first_rows():
    """Single items; pairs that are just too far apart to be duplicates; and chains."""
    points = blobs(500, groups=6)[0]
    rows = {f"v{n}": it for n, it in enumerate(points)}
    rows |= {f"twin{n}": points[n] + 1.6 * STEP for n in range(40)}
    return rows | {
        f"chain{n}-{link}": points[n] + 0.7 * link * STEP
        for n in range(40, 70)
        for link in (1, 2, 3)
    }


def write(folder, rows):
    return write_vectors(folder / "in.parquet", list(rows.values()), list(rows))


def splits_of(store):
    return by_id(uc.open(store), "splits", "split")


def assert_no_leak(store, rows):
    """By brute force, and not by the store's groups."""
    flagged = by_id(uc.open(store), "splits", "leaks")
    used = {id: it for id, it in splits_of(store).items() if it != "excluded" and not flagged[id]}
    points, splits = np.array([rows[id] for id in used]), np.array(list(used.values()))
    these, those = np.nonzero(np.linalg.norm(points[:, None] - points, axis=2) < NEAR)
    assert len(these) > len(used), "there are no duplicates"
    assert (splits[these] == splits[those]).all()


@pytest.fixture(scope="module")
def unsplit(once, scheduler):
    """Three segments, and a label on every tenth single item."""

    def fill(folder):
        with SIZES.override(segment_rows=250):
            file = write(folder, first_rows())
            uc.run(uc.Job(inputs=file, out=folder / "store", scheduler=scheduler, **JOB))
        give(folder / "store", {f"v{n}": f"class {n % 7}" for n in range(100, 500, 10)})

    return once("unsplit", fill) / "store"


@pytest.fixture
def store(unsplit, tmp_path):
    return shutil.copytree(unsplit, tmp_path / "store", symlinks=True)


@pytest.mark.parametrize("bucket_rows", [200_000, 200])
def test_the_splits_are_even_and_share_no_near_duplicate(store, set_sizes, bucket_rows):
    set_sizes(bucket_rows=bucket_rows)
    done, results = uc.split(store), uc.open(store)
    assert results.table("splits")["id"] == results.table("items")["id"]
    splits, clusters = splits_of(store), defaultdict(Counter)
    for id, cluster in by_id(results, "items", "cluster").items():
        clusters[cluster][splits[id]] += 1
    for counts in (*clusters.values(), Counter(splits.values())):
        assert all(abs(counts[it] - share * counts.total()) < 1.5 for it, share in RATIOS.items())
    assert Counter(done.items) == Counter(splits.values())
    assert Counter(done.labelled) == Counter(splits[id] for id in labels_of(store))
    assert done.labelled == {"train": 32, "validation": 4, "test": 4, "excluded": 0}
    assert_no_leak(store, first_rows())


def test_train_gets_a_label_of_every_class_however_rare(store):
    give(store, {f"v{n}": f"rare {n}" for n in range(101, 500, 10)})
    done, splits = uc.split(store), splits_of(store)
    learned = {label for id, label in labels_of(store).items() if splits[id] == "train"}
    assert len(learned) == 47
    assert all(abs(done.labelled[name] - 80 * share) <= 1 for name, share in RATIOS.items())


def test_workers_split_as_threads_do(store, unsplit, scheduler, tmp_path):
    other = shutil.copytree(unsplit, tmp_path / "other", symlinks=True)
    uc.split(store)
    uc.split(other, scheduler=scheduler)
    assert splits_of(other) == splits_of(store)


def test_a_split_changes_only_when_it_is_told_to(store):
    def command(*arguments):
        return CliRunner().invoke(split_command, [str(store), *arguments])

    assert "4 in validation and 4 in test" in command().stdout
    commit = commit_of(store)
    assert "Nothing has changed" in command("--ratios", "8/1/1").stdout
    assert "--reshuffle" in str(command("--ratios", "50/0/50").exception)
    assert commit_of(store) == commit
    command("--ratios", "50/0/50", "--reshuffle")
    assert Counter(splits_of(store).values()) == {"train": 315, "test": 315}
    assert len(uc.open(store).table("split_history")) == 2 * 630


@pytest.mark.parametrize("ratios", ["80/20", "a/b/c", "0/0/0", "-1/1/1", "nan/1/1", "inf/1/1", ""])
def test_ratios_that_make_no_sense_are_refused(ratios):
    with pytest.raises(uc.InputError, match="such as 80/10/10"):
        parse_ratios(ratios)


def test_ten_nights_lose_no_label_and_move_no_item(store, run, tmp_path):
    uc.split(store)
    rows, away, random = first_rows(), {}, np.random.default_rng(0)
    ever, labels = splits_of(store), labels_of(store)
    twin = next(n for n in range(40) if ever[f"v{n}"] != ever[f"twin{n}"])
    new_rows = iter(blobs(900, groups=6)[0][500:] + 0.5)
    jobs = {3: {"refit": True}, 5: {"keep": 1}, 7: {"reduce": "pca", "dims": 8}}
    for night in range(1, 11):
        if night % 3 == 0:
            rows, away = rows | away, {}
        singles = [id for id in rows if id[0] == "v" and int(id[1:]) >= 100]
        leaving, edited, copied = random.permutation(singles)[:45].reshape(3, -1).tolist()
        away |= {id: rows.pop(id) for id in leaving}
        rows |= {id: rows[id] + 0.3 for id in edited}
        rows |= {f"new{night}-{n}": next(new_rows) for n in range(30)}
        rows |= {f"copy{night}-{id}": rows[id] + 0.01 * STEP for id in copied}
        if night == 4:
            rows["bridge"] = rows[f"v{twin}"] + 0.7 * STEP
        if night == 6:
            rows["bridge again"] = rows["bridge"]
        run(write(tmp_path, rows), **JOB | jobs.get(night, {}))

        splits, work = splits_of(store), commit_of(store).section(Work)
        assert splits.keys() == rows.keys()
        assert all(ever.setdefault(id, name) == name for id, name in splits.items())
        assert all(splits[f"copy{night}-{id}"] == splits[id] for id in copied)
        assert work.splits.newly_excluded.ids == {4: ("bridge",), 6: ("bridge again",)}.get(
            night, ()
        )
        assert work.splits.leaks == 0
        assert_no_leak(store, rows)
        assert labels_of(store) == {id: it for id, it in labels.items() if id in rows}
        assert work.labels.gone == len(labels.keys() - rows.keys())
        more = {f"new{night}-0": "fresh", edited[0]: f"corrected {night}"}
        give(store, more, origin=f"{night}.csv")
        labels |= more

    assert splits["bridge"] == "excluded"
    counts = Counter(splits.values())
    assert all(abs(counts[name] / len(splits) - share) < 0.01 for name, share in RATIOS.items())


def test_a_bridge_is_seen_between_groups_that_fill_their_neighbour_lists(run, tmp_path):
    random, points = np.random.default_rng(0), blobs(30, groups=6)[0]
    rows = {f"v{n}": it for n, it in enumerate(points[1:])}
    for name, place in {"a": points[0], "b": points[0] + 1.6 * STEP}.items():
        rows |= {f"{name}{n}": place + random.normal(0, 0.001, 8) for n in range(12)}
    store = tmp_path / "store"
    run(write(tmp_path, rows), **JOB)
    uc.split(store, "1/1/1")
    assert splits_of(store)["a0"] != splits_of(store)["b0"]
    rows |= {"bridge": points[0] + 0.7 * STEP, "follower": points[0] - 0.3 * STEP}
    run(write(tmp_path, rows), **JOB)
    splits = splits_of(store)
    assert (splits["bridge"], splits["follower"]) == ("excluded", splits["a0"])


def test_an_edit_that_makes_a_duplicate_moves_nothing_but_is_marked(store, run, tmp_path):
    uc.split(store)
    rows, before = first_rows(), splits_of(store)
    train, test = (
        next(f"v{n}" for n in range(100, 500) if before[f"v{n}"] == it) for it in ("train", "test")
    )
    rows[train] = rows[test]
    results = run(write(tmp_path, rows), **JOB)
    assert splits_of(store) == before
    assert [id for id, it in by_id(results, "splits", "leaks").items() if it] == [train]
    assert commit_of(store).section(Work).splits.newly_leaking.ids == (train,)


def test_a_look_alike_text_is_no_bridge(run, tmp_path):
    """The encoder ignores the order of words, and the check of a duplicate's wording doesn't."""
    words = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
    body = [" ".join(["send", *words[n:], *words[:n], "x" * n]) for n in range(6)]
    job = {"features": Words(), "duplicate_distance": 0.3}
    run(write_csv(tmp_path / "in.csv", text=body), **job)
    uc.split(tmp_path / "store", "1/1/1")
    results = run(write_csv(tmp_path / "in.csv", text=[*body, f"please {body[0]}"]), **job)
    splits = results.table("splits")["split"].to_pylist()
    assert len(set(splits[:6])) == 3
    assert splits[6] == splits[0]


def test_a_file_keeps_its_label_and_split_through_names_absence_and_a_new_model(run, tmp_path):
    class Corner:
        def encode(self, batch):
            return [np.asarray(image, np.float32)[0].ravel() for image in batch]

    folder, store = write_pictures(tmp_path / "photos", 9), tmp_path / "store"
    run(folder, features="pixels", neighbors=0)
    give(store, {f"{n}.png": str(n) for n in range(9)})
    uc.split(store, "1/1/1")
    before = splits_of(store)

    (folder / "0.png").rename(tmp_path / "away.png")
    for n in range(1, 9):
        (folder / f"{n}.png").rename(folder / f"{n - 1}.png")
    run(folder, features="pixels", neighbors=0)
    for n in range(8, 0, -1):
        (folder / f"{n - 1}.png").rename(folder / f"{n}.png")
    (write_pictures(tmp_path / "spare", 10) / "9.png").rename(folder / "0.png")  # another file
    run(folder, features="pixels", neighbors=0)
    (tmp_path / "away.png").rename(folder / "9.png")
    run(folder, features=Corner(), neighbors=0)
    was = {f"{n}.png": n % 9 for n in range(1, 10)}
    assert labels_of(store) == {id: str(n) for id, n in was.items()}
    assert splits_of(store).items() > {(id, before[f"{n}.png"]) for id, n in was.items()}


def test_labels_and_a_split_made_during_a_run_reach_its_commit(store, scheduler, tmp_path):
    rows, seen = first_rows() | {"new": np.zeros(8)}, {}
    del rows["v0"]

    def meanwhile(stage, context, state):
        state = stage(context, state)
        if stage.__name__ == "labels":  # too late for that stage to see
            give(store, {"v0": "gone", "v1": "meanwhile"})
            uc.split(store, scheduler=scheduler)
            seen.update(splits_of(store))
        return state

    with Run(uc.Job(inputs=write(tmp_path, rows), out=store, scheduler=scheduler, **JOB)) as night:
        night.execute(meanwhile)
    assert (labels_of(store)["v1"], commit_of(store).section(Work).labels.gone) == ("meanwhile", 1)
    splits = splits_of(store)
    assert splits == {id: seen.get(id, splits["new"]) for id in rows}


def test_a_run_and_prunes_during_a_transaction_lose_nothing(store, run, tmp_path):
    rows, labels, attempts = first_rows(), labels_of(store), []

    def step(context, work):
        work = split_afresh(context, work, (0.8, 0.1, 0.1))
        if not attempts:
            rows["new"] = np.zeros(8)
            run(write(tmp_path, rows), **JOB)
        attempts.append(prune(Files.at(store), 1))
        return work, None

    transact(store, step)
    prune(Files.at(store), 1)
    assert len(attempts) == 2
    assert (splits_of(store).keys(), labels_of(store)) == (rows.keys(), labels)


@pytest.mark.parametrize(("form", "task"), [("{}.5", None), ("{}", None), ("{}", "quantities")])
def test_a_quantitys_value_has_no_say_in_its_split(store, unsplit, tmp_path, form, task):
    """Half of the values are common, and the others occur once."""
    other = shutil.copytree(unsplit, tmp_path / "other", symlinks=True)
    values = [100 * (n % 9) if n % 2 else 1000 + n for n in range(100, 500)]
    for place, numbers in (store, values), (other, values[::-1]):
        give(place, {f"v{n}": form.format(it) for n, it in enumerate(numbers, 100)})
        if task:
            uc.predict(place, "knn", task=task)
        uc.split(place)
    splits = splits_of(store)
    rare = Counter(splits[f"v{n}"] for n in range(100, 500, 2))
    assert min(rare["validation"], rare["test"]) >= 10
    assert splits_of(other) == splits


def test_train_gets_a_label_of_every_class_code(store):
    groups = blobs(500, groups=6)[1]
    codes = {f"v{n}": str(groups[n]) for n in range(100, 500)}
    give(store, codes | {f"v{n}": str(code) for code, n in enumerate(range(101, 500, 10), 6)})
    uc.split(store)
    splits = splits_of(store)
    assert len({it for id, it in labels_of(store).items() if splits[id] == "train"}) == 46


def test_no_item_that_leaks_or_is_excluded_is_picked(store, run, tmp_path):
    uc.split(store)
    rows, splits = first_rows(), splits_of(store)
    twin = next(n for n in range(40) if splits[f"v{n}"] != splits[f"twin{n}"])
    train, test = (
        [f"v{n}" for n in range(100, 500) if n % 10 and splits[f"v{n}"] == it]
        for it in ("train", "test")
    )
    # Of two copies the older is kept: once the one that leaks, and once the other.
    rows |= {train[0]: rows[test[-1]], train[-1]: rows[test[0]]}
    rows["bridge"] = rows[f"v{twin}"] + 0.8 * STEP
    results = run(write(tmp_path, rows), **JOB)
    leaks = {id for id, it in by_id(results, "splits", "leaks").items() if it}
    assert (leaks, splits_of(store)["bridge"]) == ({train[0], train[-1]}, "excluded")
    picked = set(uc.pick(store, 10**9, tmp_path / "queue.csv").ids)
    assert not picked & {*leaks, "bridge"}
    assert test[0] in picked


@pytest.mark.parametrize("bucket_rows", [200_000, 200])
def test_new_near_duplicates_follow_old_items_whose_lists_do_not_name_them(
    run, tmp_path, set_sizes, bucket_rows
):
    set_sizes(exact_search_rows=100, bucket_rows=bucket_rows)
    points, store = blobs(2040, groups=6)[0], tmp_path / "store"
    rows, job = {f"v{n}": it for n, it in enumerate(points[:2000])}, JOB | {"recall": 0.8}
    first = run(write(tmp_path, rows), **job)
    uc.split(store, "1/1/1")
    rows |= {f"v{n}": points[n] for n in range(2000, 2040)}
    rows |= {f"near{n}": points[n] + 0.5 * STEP for n in range(20)}
    second = run(write(tmp_path, rows), **job)
    assert second.files_of("neighbors")[0] == first.files_of("neighbors")[0]
    assert_no_leak(store, rows)
    counts = Counter(splits_of(store).values())
    assert counts.keys() == RATIOS.keys()
    assert max(counts.values()) - min(counts.values()) <= 4


@pytest.mark.parametrize("is_crowded", [False, True])
def test_a_night_starts_from_the_new_items_lists_unless_one_is_full(
    run, tmp_path, set_sizes, monkeypatch, is_crowded
):
    """Each row has a cell of its own, so near duplicates are no copies and need a search."""
    set_sizes(exact_search_rows=100)
    points, store, read = blobs(2000, groups=6)[0], tmp_path / "store", set()
    rows = {f"v{n}": it for n, it in enumerate(points)}
    rows |= {f"twin{n}": points[n] + 1.6 * STEP for n in range(10)}
    rows |= {f"crowd{n}": points[99] + 0.01 * n * STEP for n in range(5)}

    def night():
        table = pq.read_table(file := write(tmp_path, rows))
        pq.write_table(table.append_column("owner", [[f"of {id}" for id in rows]]), file)
        return run(file, **JOB | {"recall": 0.8})

    def recording(files, file, *columns, read_table=Files.read_table):
        read.add(file)
        return read_table(files, file, *columns)

    old_lists = set(night().files_of("neighbors"))
    uc.split(store, "1/1/1")
    before, work = splits_of(store), commit_of(store).section(Work)
    rows |= {f"bridge{n}": points[n] + 0.7 * STEP for n in range(10)}
    rows |= {f"near{n}": points[n] + 0.5 * STEP for n in (10, 11, 99 if is_crowded else 12)}
    rows |= {"copy": points[50]}
    assert old_lists < set(night().files_of("neighbors"))

    assert_no_leak(store, rows)
    splits = splits_of(store)
    apart = {f"bridge{n}" for n in range(10) if before[f"v{n}"] != before[f"twin{n}"]}
    assert {id for id, it in splits.items() if it == "excluded"} == apart != set()
    monkeypatch.setattr(Files, "read_table", recording)
    transact(store, lambda context, newest: (newest, update_splits(context, work)))
    assert bool(read & old_lists) == is_crowded
