"""What each built-in encoder's duplicate threshold finds, and what it takes for a copy.

    python -m benchmarks.duplicates DATA [--only dinov2]

DATA holds banking77/train.csv, caltech50/ and penguins/. A copy of every tenth item is added, and
all are grouped in one part, at 0.5, 1 and 1.5 times the default threshold.
"""

import argparse
import csv
import io
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from benchmarks.datasets import CACHE
from benchmarks.planted import copy_of_image, copy_of_text
from unsupervised_core import encoders
from unsupervised_core.blocks.findings.signatures import thumbnail
from unsupervised_core.blocks.findings.threshold import default_threshold
from unsupervised_core.job import Job
from unsupervised_core.numerics.findings import leaders, thumbnails, wording
from unsupervised_core.store.manifest import Features
from unsupervised_core.types import Column, Layout

EVERY = 10
MEASURES = ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
Planted = tuple[Layout, list[Any], list[Any], Callable[[int, int], bool]]


def texts(data: Path) -> Planted:
    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        items = [row["text"] for row in csv.DictReader(file)]
    copies = [copy_of_text(text, number) for number, text in enumerate(items[::EVERY])]
    words = [wording.telling_words(text) for text in items + copies]
    layout = Layout("text", "content", columns=(Column("text", "text"),))
    return layout, items, copies, lambda a, b: wording.say_the_same(words[a], words[b])


def images(data: Path) -> Planted:
    items = [Image.open(file).convert("RGB") for file in sorted(data.glob("caltech50/*/*"))]
    copies = [Image.open(io.BytesIO(copy_of_image(it, n))) for n, it in enumerate(items[::EVERY])]
    small = [np.frombuffer(thumbnail(image), np.uint8) for image in items + copies]
    alike = cache(lambda a, b: thumbnails.same_picture(small[a], small[b]))
    return Layout("image", "path"), items, copies, alike


def rows(data: Path) -> Planted:
    """A copy has been through other units, and kept four digits."""
    with (data / "penguins/penguins.csv").open(encoding="utf-8", newline="") as file:
        cells = [[row[name] for name in MEASURES] for row in csv.DictReader(file)]
    items = [dict(zip(MEASURES, map(float, it), strict=True)) for it in cells if "NA" not in it]
    copies = [{n: float(f"{v / 25.4:.4g}") * 25.4 for n, v in it.items()} for it in items[::EVERY]]
    layout = Layout("table", "content", columns=tuple(Column(it, "number") for it in MEASURES))
    return layout, items, copies, lambda a, b: True


SETS = dict.fromkeys(("minilm", "word2vec"), texts) | {"table": rows}
SETS |= dict.fromkeys(("dinov2", "resnet", "pixels"), images)


def measure(name: str, planted: Planted) -> None:
    layout, items, copies, alike = planted
    spec = encoders.choose(Job(inputs="in", out="out", features=name), layout, items[:100])
    arrays = None
    if encoders.needs_fit(spec):
        spec, arrays = encoders.fit(spec, items + copies, 0)

    def embedded(part: str, values: Sequence[Any]) -> Any:
        file = CACHE / f"duplicates-{name}-{spec.fingerprint}-{part}.npy"
        if not file.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            np.save(file, encoders.embed(encoders.load(spec, arrays), values).vectors)
        return np.load(file)

    vectors = np.concatenate([embedded("items", items), embedded("copies", copies)])
    points, count = leaders.to_points(vectors, spec.metric), len(items)
    spacing = np.median(NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[0][:, -1])
    default = default_threshold(Features(layout, spec, spec.metric), spacing, None)
    for threshold in (default / 2, default, 1.5 * default):
        radius = leaders.to_length(threshold, spec.metric)
        led = leaders.follow(points, radius, np.zeros(len(points), np.int64), alike)
        found = np.mean(led[count:] == led[:count:EVERY])
        marked = np.count_nonzero(led[:count] != np.arange(count))
        print(f"| {name} | {threshold:.3g} | {found:.1%} | {marked:,} of {count:,} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    options = parser.parse_args()
    print("| Encoder | Threshold | Copies found | Originals marked as copies |\n|---|---|---|---|")
    planted = cache(lambda make: make(options.data))
    for name in options.only:
        measure(name, planted(SETS[name]))


if __name__ == "__main__":
    main()
