import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import unsupervised_core as uc
from benchmarks import datasets
from benchmarks.planted import copy_of_image
from tests import needs
from tests.samples import Words, blobs, by_id, texts, write_csv, write_vectors
from unsupervised_core.duplicates.records import Findings


def kept_ids(results):
    return by_id(results, "duplicates", "kept_id")


@pytest.mark.parametrize("neighbors", [10, 0])
def test_respelled_texts_are_grouped_and_opposite_ones_are_not(run, tmp_path, neighbors):
    rows = {
        "first": "send money from savings to checking",
        "again": "send money from savings to checking",
        "loud": "SEND MONEY FROM  SAVINGS TO CHECKING!",
        "polite": "please send money from savings to checking",
        "back": "send money from checking to savings",
        "never": "never send money from savings to checking",
    } | {f"other{at}": text for at, text in enumerate(texts(range(20)))}
    file = write_csv(tmp_path / "in.csv", id=rows, text=rows.values())
    results = run(file, features=Words(), neighbors=neighbors, duplicate_distance=0.2)

    kinds = {"first": "kept", "again": "exact", "loud": "near"}
    assert by_id(results, "duplicates", "kind") == kinds | ({"polite": "near"} if neighbors else {})
    assert set(kept_ids(results).values()) == {"first"}
    assert by_id(results, "duplicates", "distance")["loud"] > 0.2
    assert results.table("items")["outlier_score"].null_count == (0 if neighbors else 26)
    findings = results.manifest.section(Findings)
    assert (findings.duplicate_groups, findings.exact_duplicates) == (1, 1)


def test_a_group_outlasts_a_night_that_reorders_and_adds_rows(run, tmp_path, set_sizes):
    X, ids = blobs(60)[0], [f"v{at}" for at in range(60)]
    X[7] = X[3] + 1e-4
    first = run(write_vectors(tmp_path / "in.parquet", X, ids))
    set_sizes(duplicate_single_task_rows=0, bucket_rows=6)  # as for a large job
    tonight = np.concatenate([X[[3, 9]] - 1e-4, X[::-1]]), ["new3", "new9", *ids[::-1]]
    second = run(write_vectors(tmp_path / "in.parquet", *tonight))

    assert kept_ids(first) == {"v3": "v3", "v7": "v3"}
    assert kept_ids(second) == kept_ids(first) | {"new3": "v3", "new9": "v9", "v9": "v9"}
    [group] = set(by_id(first, "duplicates", "duplicate_group").values())
    assert by_id(second, "items", "duplicate_group")["new3"] == group


def test_an_old_group_of_images_is_kept_without_being_read_again(run, tmp_path):
    files, folder = sorted(needs.dataset("caltech50").glob("*/*"))[::150], tmp_path / "in"
    folder.mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, folder / f"{number}.jpg")
    (folder / "copy.jpg").write_bytes(copy_of_image(Image.open(files[0]), 0))
    run(folder, features="pixels")
    for name in ("0.jpg", "3.jpg"):
        (folder / name).unlink()
    # Nothing can confirm this one, and it is the only file left of its photo.
    (folder / "late.jpg").write_bytes(copy_of_image(Image.open(files[3]), 0))
    shutil.copy(files[2], folder / "1.jpg")  # An edit has the segment written anew.
    results = run(folder, append=True)
    assert kept_ids(results) == {"0.jpg": "0.jpg", "copy.jpg": "0.jpg"} | dict.fromkeys(
        ["1.jpg", "2.jpg"], "1.jpg"
    )


def test_an_image_that_is_gone_before_its_thumbnail_was_made_fails_nothing(
    run, tmp_path, monkeypatch
):
    folder = tmp_path / "in"
    folder.mkdir()
    for number, file in enumerate(sorted(needs.dataset("caltech50").glob("*/*"))[:3]):
        shutil.copy(file, folder / f"{number}.jpg")
    run(folder, features="pixels", neighbors=0)
    (folder / "copy.jpg").write_bytes(copy_of_image(Image.open(folder / "0.jpg"), 0))
    (folder / "0.jpg").unlink()
    monkeypatch.setattr("unsupervised_core.duplicates.stage.RULES", -1)  # as after an upgrade
    results = run(folder, append=True)
    assert by_id(results, "items", "defects")["0.jpg"] is None
    assert sum(it.missing for it in results.manifest.section(Findings).signatures) == 1
    assert (len(results.table("items")), kept_ids(results)) == (4, {})


def test_copies_planted_in_caltech50_join_their_originals(run, caltech, tmp_path):
    shutil.copytree(caltech, tmp_path / "store", symlinks=True)
    source, folder = needs.dataset("caltech50"), tmp_path / "copies"
    originals = [file.relative_to(source).as_posix() for file in sorted(source.glob("*/*"))]
    folder.mkdir()
    for number, name in enumerate(originals[::10]):
        (folder / f"{number}.jpg").write_bytes(copy_of_image(Image.open(source / name), number))
    results = run(folder, append=True, clusters=50)

    kept = kept_ids(results)
    copies = sorted(set(by_id(results, "items", "keep")) - set(originals), key=_number)
    pairs = zip(copies, originals[::10], strict=True)
    assert np.mean([copy in kept and kept[copy] == kept.get(it) for copy, it in pairs]) >= 0.93
    assert sum(kept.get(name, name) != name for name in originals) <= 50


def _number(name):
    return int(name.rpartition("/")[2].removesuffix(".jpg"))


def test_unrelated_texts_and_a_flood_of_junk_in_banking77_score_highest(run, banking, tmp_path):
    if not datasets.WORDNET.exists():
        needs.missing("Debian's wordnet-base is not installed")
    shutil.copytree(banking, tmp_path / "store", symlinks=True)
    glosses = datasets.glosses()[::1177]
    junk = [f"ERROR 500 internal server error, request {7 * number}" for number in range(30)]
    file = write_csv(tmp_path / "more.csv", text=glosses + junk)
    results = run(file, append=True, clusters=77)
    items = results.table("items").to_pandas()

    planted = items.source == str(file)
    real, unrelated = items[~planted], items[planted & (items.row < len(glosses))]
    truth = [False] * len(real) + [True] * len(unrelated)
    assert roc_auc_score(truth, [*real.outlier_score, *unrelated.outlier_score]) >= 0.95
    assert items[planted & (items.row >= 100)].outlier_score.min() > real.outlier_score.quantile(
        0.99
    )
    # The same night shows that the clusters' names hold still.
    before, after = (it.table("clusters").to_pandas() for it in (uc.open(banking), results))
    assert len(before.merge(after, on=["cluster", "name"])) >= 0.9 * 77


def test_the_duplicates_of_banking77_have_one_intent(banking):
    with needs.dataset("banking77/train.csv").open(encoding="utf-8", newline="") as file:
        questions, intents = zip(*list(csv.reader(file))[1:], strict=True)
    respelled = len(questions) - len(
        {" ".join(it.lower().split()).rstrip(".?!") for it in questions}
    )
    results = uc.open(banking)
    rows = by_id(results, "items", "row")
    same = [intents[rows[a]] == intents[rows[b]] for a, b in kept_ids(results).items() if a != b]
    assert len(same) >= respelled > 0
    assert np.mean(same) >= 0.95
