"""Photos under meaningless file names are found, named and labelled by words."""

import shutil

import pytest

import unsupervised_core as uc
from tests import needs
from tests.samples import by_id, write_pictures
from unsupervised_core.clustering.names.vocabulary import BUILT_IN
from unsupervised_core.errors import InputError

KINDS = ["elephant", "pizza", "stop_sign"]  # photo n shows kind n % 3
TRUTH = {f"{number}.jpg": KINDS[number % 3] for number in range(9)}


def job(folder, scheduler, **settings):
    usual = {"clusters": 3, "neighbors": 2, "report": False, "scheduler": scheduler}
    return uc.Job(inputs=folder / "photos", out=folder / "store", **usual | settings)


@pytest.fixture
def folder(once, scheduler, tmp_path):
    needs.model("google/siglip-base-patch16-224")
    data = needs.dataset("caltech50")

    def fill(folder):
        (folder / "photos").mkdir()
        for number, (name, kind) in enumerate(TRUTH.items()):
            shutil.copy(sorted((data / kind).iterdir())[number], folder / "photos" / name)
        (words := folder / "words.txt").write_text("# mine\nroad sign\n\npizza\ncat\nelephant\n")
        uc.run(job(folder, scheduler, features="siglip", vocabulary=words))

    return shutil.copytree(once("siglip", fill), tmp_path / "copy", symlinks=True)


def names(results):
    clusters = by_id(results, "items", "cluster")
    named = {it["cluster"]: it["name"] for it in results.table("clusters").to_pylist()}
    return [named[clusters[f"{number}.jpg"]] for number in range(3)]


def test_words_find_photos_and_label_them(folder):
    hits = uc.open(folder / "store").search(text="a large animal with a trunk", top=3)
    assert {TRUTH[id] for id in hits["id"].to_pylist()} == {"elephant"}
    assert uc.open(folder / "store").search(text="A <large> animal/ with a trunk!", top=3) == hits
    uc.predict(folder / "store", classes=KINDS)
    results = uc.open(folder / "store")
    assert by_id(results, "predictions", "label") == TRUTH
    results.export("predictions", folder / "sorted", layout="imagefolder")
    assert {it.name: it.parent.name for it in folder.glob("sorted/*/*")} == TRUTH


def test_clusters_are_named_from_the_stores_vocabulary_until_a_job_gives_another(folder, scheduler):
    first = uc.open(folder / "store")
    assert names(first) == ["elephant", "pizza", "road sign"]
    assert first.table("vocabulary")["word"].to_pylist() == [
        "road sign",
        "pizza",
        "cat",
        "elephant",
    ]
    words = folder / "words.txt"
    assert uc.run(job(folder, scheduler, vocabulary=words)).files_of(
        "vocabulary"
    ) == first.files_of("vocabulary")
    words.write_text("traffic sign\nfood\nanimal")  # The job and its input are unchanged.
    assert names(uc.run(job(folder, scheduler, vocabulary=words))) == [
        "animal",
        "food",
        "traffic sign",
    ]

    reduced = uc.run(job(folder, scheduler, reduce="pca", dims=4))
    assert names(reduced) == ["animal", "food", "traffic sign"]
    with pytest.raises(InputError, match=r"--text cannot be compared.*without --reduce"):
        reduced.search(text="food")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"caf\xe9\ntea", "UTF-8"), (b"cat\ncat", "2 to")],
)
def test_a_bad_vocabulary_is_refused(content, cause, folder, scheduler):
    if content:
        (folder / "bad.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        uc.run(job(folder, scheduler, vocabulary=folder / "bad.txt"))


def test_other_image_features_take_no_words(run, tmp_path):
    pictures = write_pictures(tmp_path / "pictures", 6)
    with pytest.raises(InputError, match="--features siglip"):
        run(pictures, features="pixels", vocabulary=BUILT_IN)
    results = run(pictures, features="pixels")
    with pytest.raises(InputError, match="--features siglip"):
        results.search(text="a cat")
    with pytest.raises(InputError, match=r"--class needs.*--features siglip"):
        uc.predict(tmp_path / "store", classes=["cat", "dog"])
