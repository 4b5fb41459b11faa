"""What each built-in encoder's duplicate threshold finds, and what it takes for a copy.

    python -m benchmarks.duplicates DATA [--only dinov2]

DATA holds banking77/train.csv, caltech50/ and penguins/. A copy of every tenth item is added, and
all are grouped in one partition, at 0.5, 1 and 1.5 times the default threshold. Each copied
photo is also compared with an edit of itself, which is no copy.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from benchmarks.datasets import CACHE
from benchmarks.planted import copy_of_image, copy_of_text, edit_of_image, picture_rows
from unsupervised_core import encoders
from unsupervised_core.duplicates.kernels import find_leaders
from unsupervised_core.duplicates.threshold import default_threshold
from unsupervised_core.encoders import distilled
from unsupervised_core.job import Job
from unsupervised_core.modalities import PairTest, modality_of
from unsupervised_core.modalities.image.matching import ImageComparer, ImageMatcher
from unsupervised_core.modalities.table.matching import same_numbers
from unsupervised_core.modalities.text.matching import normal_form, without_courtesy
from unsupervised_core.numerics.distances import to_euclidean, to_euclidean_space
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Column, Doubles, Layout

EVERY = 10
MEASURES = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")


@dataclass(frozen=True)
class Planted:
    layout: Layout
    items: list[Any]
    copies: list[Any]
    test: Callable[[], PairTest]  # makes a test of two rows among the items and the copies
    order: Any = None  # of the rows by their claim to be kept, if that is not their age


def texts(data: Path, folder: Path) -> Planted:
    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        items = [row["text"] for row in csv.DictReader(file)]
    copies = [copy_of_text(text, number) for number, text in enumerate(items[::EVERY])]
    forms = [without_courtesy(normal_form(it)) for it in items + copies]
    layout = Layout("text", "content", columns=(Column("text", "text"),))
    return Planted(layout, items, copies, lambda: lambda a, b: forms[a] == forms[b])


def images(data: Path, folder: Path) -> Planted:
    files, layout = sorted(data.resolve().glob("caltech50/*/*")), Layout("image", "path")
    items = [Image.open(file).convert("RGB") for file in files]
    modality, edits = modality_of(layout), 0
    for number, image in enumerate(items[::EVERY]):
        files.append(folder / f"copy-{number}.jpg")
        files[-1].write_bytes(copy_of_image(image, number))
        (folder / "edit.jpg").write_bytes(edit_of_image(image, number))
        pair = ImageComparer(picture_rows([files[EVERY * number], folder / "edit.jpg"]), modality)
        edits += pair.is_copy(0, 1) or pair.is_copy(1, 0)
    copies, rows = (
        [Image.open(it).convert("RGB") for it in files[len(items) :]],
        picture_rows(files),
    )
    print(f"| any, on edited photos | any | | {edits} of {len(copies)} |")
    order = rows.sort_by([(it, "descending") for it in ImageMatcher.keep_by])["key"].to_numpy()
    return Planted(layout, items, copies, lambda: ImageComparer(rows, modality).is_copy, order)


def rows(data: Path, folder: Path) -> Planted:
    """A copy has been through other units, and kept four digits."""
    with (data / "penguins/penguins.csv").open(encoding="utf-8", newline="") as file:
        cells = [[row[name] for name in MEASURES] for row in csv.DictReader(file)]
    items = [dict(zip(MEASURES, map(float, it), strict=True)) for it in cells if "NA" not in it]
    copies = [{n: float(f"{v / 25.4:.4g}") * 25.4 for n, v in it.items()} for it in items[::EVERY]]
    layout = Layout("table", "content", columns=tuple(Column(it, "number") for it in MEASURES))
    numbers = np.array([list(it.values()) for it in items + copies])
    return Planted(layout, items, copies, lambda: lambda a, b: same_numbers(numbers[a], numbers[b]))


SETS = dict.fromkeys(("minilm", "word2vec", "distilled"), texts) | {"table": rows}
SETS |= dict.fromkeys(("dinov2", "resnet", "siglip", "pixels"), images)


def measure(name: str, planted: Planted) -> None:
    layout, items, copies = planted.layout, planted.items, planted.copies
    spec = encoders.choose(Job(inputs="in", out="out", features=name), layout, items[:100])
    arrays = None
    if name == "distilled":
        spec, arrays = distilled.fit(spec, [distilled.teach(spec, items[::2])])
    elif spec.dims is None:
        spec, arrays = encoders.fit(spec, items + copies, 0)

    def embedded(part: str, values: Sequence[Any]) -> Any:
        file = CACHE / f"duplicates-{name}-{spec.fingerprint}-{part}.npy"
        if not file.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(file, encoders.embed(encoders.load(spec, arrays), values).vectors)
        return np.load(file)

    vectors = np.concatenate([embedded("items", items), embedded("copies", copies)])
    points, count = to_euclidean_space(vectors, spec.metric), len(items)
    spacing = np.median(NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[0][:, -1])
    matcher = modality_of(layout).matcher(Files.at(CACHE))
    default = default_threshold(Features(layout, spec, spec.metric), matcher, spacing, None)
    for threshold in (default / 2, default, 1.5 * default):
        radius = to_euclidean(threshold, spec.metric)
        leaders = _group(points, radius, planted)
        found = np.mean(leaders[count:] == leaders[:count:EVERY])
        marked = count - len(np.unique(leaders[:count]))
        print(f"| {name} | {threshold:.3g} | {found:.1%} | {marked:,} of {count:,} |", flush=True)


def _group(points: Doubles, radius: float, planted: Planted) -> Any:
    order = np.arange(len(points)) if planted.order is None else planted.order
    blocks, test = np.zeros(len(points), np.int64), planted.test()
    leaders = find_leaders(points[order], radius, blocks, lambda a, b: test(order[a], order[b]))
    return order[leaders][np.argsort(order)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    options = parser.parse_args()
    print("| Encoder | Threshold | Copies found | Originals marked as copies |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        planted = cache(lambda make: make(options.data, Path(folder)))
        for name in options.only:
            measure(name, planted(SETS[name]))


if __name__ == "__main__":
    main()
