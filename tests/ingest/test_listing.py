"""A night that skips unchanged partitions, beside one that reads and joins everything."""

import json
import random
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import unsupervised_core as uc
from tests.samples import Words, by_id, texts, write_csv
from unsupervised_core.ingest.semi_join import SemiJoin
from unsupervised_core.pipeline.run import Run
from unsupervised_core.sizes import SIZES


@pytest.fixture
def night(scheduler, tmp_path, set_sizes):
    """Run a job on the folder `in`. Return its results, and the state after each stage."""
    set_sizes(file_settle_seconds=0)
    (tmp_path / "in").mkdir()

    def night(inputs=tmp_path / "in", out="store", **job):
        job = {"features": Words(), "clusters": 1, "neighbors": 0, "report": False} | job
        states = {}

        def recorded(stage, context, state):
            states[stage.__name__] = stage(context, state)
            return states[stage.__name__]

        with Run(uc.Job(inputs=inputs, out=tmp_path / out, scheduler=scheduler, **job)) as run:
            return run.execute(recorded), states

    return night


def skipped(states):
    return sorted(Path(name).name for name in states["read"].skipped)


def change_a_file(folder, draw):
    """Write, overwrite or delete one of few files. Ids and texts recur, and some rows are bad."""
    file = folder / f"{draw.choice('bcdef')}.csv"
    if file.exists() and draw.random() < 0.3:
        file.unlink()
        return
    ids = draw.sample(range(30), 4)
    contents = texts(it % 20 if draw.random() < 0.8 else draw.randrange(20) for it in ids)
    write_csv(
        file,
        id=[f"t{it}" for it in ids],
        text=[it if draw.random() < 0.9 else "" for it in contents],
        tag=[draw.choice(["x", "x", "y", ""]) for _ in ids],
    )


def outcome(results):
    rejects = results.table("rejects", ["source", "row", "id", "reason"]).to_pylist()
    has_labels = "labels" in results.commit.tables
    return (
        replace(results.manifest.counts, inertia=0),
        sorted(map(str, rejects)),
        [by_id(results, "items", column) for column in ("source", "row")],
        by_id(results, "features", "vector"),
        by_id(results, "labels", "label") if has_labels else {},
    )


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("id_column", ["", "id"])
def test_any_history_gives_the_tables_of_reading_everything(night, tmp_path, id_column, append):
    job = {"id_column": id_column, "append": append, "on_repeat": "last", "label_column": "tag"}
    draw, skips = random.Random(3), 0
    write_csv(tmp_path / "in/g.csv", id=["t0", "t1", "t99"], text=texts([0, 1, 1]), tag="xyx")
    for _ in range(7):
        change_a_file(tmp_path / "in", draw)
        found, states = night(text_column="text", **job)
        skips += "read" in states and len(skipped(states))
        with (
            SIZES.override(file_settle_seconds=3600),
            mock.patch.object(
                SemiJoin, "plan", lambda it, _, how: SemiJoin(it.workspace.files, how)
            ),
        ):
            expected, _ = night(out="other", text_column="text", **job)
        assert outcome(found) == outcome(expected)
    assert skips >= 4


def test_a_new_file_leaves_the_old_ones_and_their_segment_alone(night, tmp_path):
    write_csv(tmp_path / "in/a.csv", text=[*texts(range(20)), ""], tag=range(21))
    first, _ = night()
    write_csv(tmp_path / "in/b.csv", text=texts(range(20, 25)), tag=range(5))
    second, states = night()

    assert skipped(states) == ["a.csv"]
    assert [it.matches for it in states["match"].parts if it.segment] == [None]
    assert states["features"].unchanged == (True, False)
    assert states["features"].provenance[0] == first.manifest.tables["items"][0]
    status = second.status()
    assert (status["rows_in"], status["rows_out"], status["items_new"]) == (26, 25, 5)
    assert second.table("rejects").equals(first.table("rejects"))


def test_a_copy_takes_the_plain_id_when_the_original_leaves(night, tmp_path):
    write_csv(tmp_path / "in/a.csv", text=texts([0, 1]))
    write_csv(tmp_path / "in/b.csv", text=texts([2, 0]))
    night()
    (tmp_path / "in/a.csv").unlink()
    results, states = night()
    assert skipped(states) == ["b.csv"]
    assert by_id(results, "items", "row") == by_id(night(out="fresh")[0], "items", "row")


def test_inputs_in_another_order_are_read_again(night, tmp_path):
    files = [write_csv(tmp_path / f"in/{name}.csv", text=texts([0, 1])) for name in "ab"]
    night(files)
    sources = by_id(night(files[::-1])[0], "items", "source")
    assert {source for id, source in sources.items() if "-" not in id} == {str(files[1])}


def test_a_forgotten_row_of_a_skipped_file_is_still_accounted_for(night, tmp_path):
    write_csv(tmp_path / "in/a.csv", id="abcd", text=texts(range(4)))
    night(id_column="id")
    uc.forget(tmp_path / "store", ["b"])
    for number, expected in (5, []), (6, ["5.csv", "a.csv"]):
        write_csv(tmp_path / f"in/{number}.csv", id=[f"t{number}"], text=texts([number]))
        results, states = night(id_column="id")
        assert skipped(states) == expected
        assert (results.status()["rows_in"], results.status()["rows_rejected"]) == (number, 1)


def test_a_key_that_a_new_json_file_lacks_is_judged_by_the_skipped_ones(night, tmp_path):
    def day(number, *keys):
        rows = (dict.fromkeys(keys, n * n + number + 0.5) for n in range(30))
        lines = (json.dumps(row) + "\n" for row in rows)
        (tmp_path / f"in/{number}.jsonl").write_text("".join(lines))
        return night(features="table")

    day(1, "age", "wage")
    with pytest.raises(uc.InputError, match=r'2\.jsonl has no column "wage"'):
        day(2, "age")


def test_an_id_that_a_skipped_file_has_with_another_content_names_both_places(night, tmp_path):
    write_csv(tmp_path / "in/b.csv", id="xyz", text=texts(range(3)))
    night(id_column="id")
    write_csv(tmp_path / "in/a.csv", id="y", text=texts([3]))
    with pytest.raises(uc.InputError, match=r'"y".*a.csv \(row 0\).*b.csv \(row 1\)'):
        night(id_column="id")


def test_the_staged_input_is_gone_once_the_segments_are_written(scheduler, tmp_path):
    file, staged = write_csv(tmp_path / "in.csv", text=texts(range(9))), {}

    def watched(stage, context, state):
        staged[stage.__name__] = bool(list(tmp_path.glob("store/scratch/**/read-*")))
        return stage(context, state)

    job = {"features": Words(), "clusters": 2, "report": False, "scheduler": scheduler}
    with Run(uc.Job(inputs=file, out=tmp_path / "store", **job)) as run:
        run.execute(watched)
    assert [name for name, is_there in staged.items() if is_there] == ["match", "features"]
