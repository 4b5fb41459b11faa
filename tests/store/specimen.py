"""Stores that use every part of the format, as a specimen for later versions to open.

`python -m tests.store.specimen` writes `released/format-N.tar.xz`. Do that once for a new format,
and never again after a release has written it.
"""

import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import unsupervised_core as uc
from tests.samples import texts, write_csv, write_pictures
from unsupervised_core.store.manifest import FORMAT

RELEASED = Path(__file__).with_name("released")
TOPICS = ("card", "transfer", "garden")
JOBS = {
    "texts": {"inputs": "texts.csv", "id_column": "id", "features": "word2vec", "clusters": 3},
    "rows": {
        "inputs": "rows.csv",
        "id_column": "id",
        "label_column": "price",
        "method": "competitive",
        "reduce": "pca",
        "dims": 2,
        "report": False,
    },
    "pictures": {"inputs": "pictures", "features": "pixels", "clusters": 2},
}


def run(folder, name, **settings):
    places = {"inputs": folder / JOBS[name]["inputs"], "out": folder / "stores" / name}
    return uc.run(uc.Job(**JOBS[name] | places | settings))


def write_texts(folder, numbers):
    """With a copy of one text, and an empty one."""
    ids = [f"{number:03d}" for number in numbers]
    written = [*texts(numbers), texts([7])[0].upper(), ""]
    write_csv(folder / "texts.csv", id=[*ids, "copy", "empty"], text=written)


def write_rows(folder, count):
    width, depth = np.random.default_rng(0).uniform(1, 9, (count, 2)).round(2).T
    prices = [f"{3 * it:.2f}" if at % 2 else "" for at, it in enumerate(width)]
    columns = {"width": width, "depth": depth, "wood": ["oak", "ash"] * (count // 2)}
    write_csv(folder / "rows.csv", id=[f"r{it}" for it in range(count)], price=prices, **columns)


def _label(folder, store, labels):
    uc.import_labels(store, write_csv(folder / "given.csv", id=labels, label=labels.values()))


def _texts(folder):
    store = folder / "stores/texts"
    write_texts(folder, range(60))
    run(folder, "texts").name(0, "First")
    _label(folder, store, {f"{it:03d}": TOPICS[it % 3] for it in range(12)} | {"012": "wrong"})
    _label(folder, store, {"012": "card"})
    uc.split(store)
    audit = uc.pick(store, 12, folder / "audit.csv", audit=True).ids
    _label(folder, store, {it: TOPICS[int(it.replace("copy", "7")) % 3] for it in audit})
    uc.predict(store)
    write_texts(folder, range(0))
    with suppress(uc.UnsupervisedError):
        run(folder, "texts")
    write_texts(folder, range(1, 66))  # One labelled item leaves.
    run(folder, "texts")
    uc.forget(store, "065")


def _rows(folder):
    write_rows(folder, 40)
    run(folder, "rows")
    uc.predict(folder / "stores/rows", "linear")
    write_rows(folder, 44)
    run(folder, "rows", keep=1)


def _pictures(folder):
    write_pictures(folder / "pictures", 8)
    run(folder, "pictures")
    _label(folder, folder / "stores/pictures", {"0.png": "day", "1.png": "night"})


def _anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="specimen-") as name:
        for write in (_texts, _rows, _pictures):
            write(Path(name))
        with tarfile.open(RELEASED / f"format-{FORMAT}.tar.xz", "w:xz") as archive:
            for entry in ("stores", *(job["inputs"] for job in JOBS.values())):
                archive.add(Path(name, entry), entry, filter=_anonymous)
