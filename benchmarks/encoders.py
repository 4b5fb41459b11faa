"""The default text and image encoders beside the same models in float32, on ONNX Runtime.

    python -m benchmarks.encoders DATA [--only minilm] [--every 5] [--large]

DATA holds banking77/train.csv and caltech50/. Each side has one thread, is warmed up once, and
pays for decoding and tokenising. The sides take turns task by task, so a busy machine slows all.
`--large` instead times long texts and 12-megapixel photos, made from AG News and caltech50.
"""

import argparse
import csv
import io
import time
from collections.abc import Callable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from PIL import ExifTags, Image
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.clusters import labelled_texts
from unsupervised_core import encoders
from unsupervised_core.job import Job
from unsupervised_core.modalities.image import decoding
from unsupervised_core.modalities.image.matching import signature
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Floats, Kind, Layout

KINDS: dict[str, Kind] = {"minilm": "text", "dinov2": "image", "resnet": "image"}
EXPORT = "Xenova/all-MiniLM-L6-v2"  # a published float32 graph, to set beside our own
SEEDS = 10  # one k-means run's NMI varies by as much as the difference under test


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=["minilm", "dinov2"])
    parser.add_argument("--every", type=int, default=1, help="use every nth item")
    parser.add_argument("--large", action="store_true")
    options = parser.parse_args()
    if options.large:
        time_large_items(options.data)
        return
    print("| Encoder | Items | Items a second | Ratio | NMI | Cosine to float32 |")
    print("|---|---|---|---|---|---|")
    for name in options.only:
        items, labels, decode = _read(options.data, KINDS[name])
        compare(name, items[:: options.every], labels[:: options.every], decode)


def compare(
    name: str, items: Sequence[Any], labels: Sequence[str], decode: Callable[[Any], Any]
) -> None:
    layout = Layout(KINDS[name], "content")
    choices = [(name, "float32"), (name, "auto")]
    if name == "minilm":
        folder = snapshot_download(EXPORT, allow_patterns=["onnx/model.onnx", "*.json"])
        choices.insert(1, (f"{folder}/onnx/model.onnx", "float32"))
    jobs = [Job(inputs="in", out="out", clusters=1, features=f, precision=p) for f, p in choices]
    specs = [encoders.choose(job, layout, [decode(items[0])]) for job in jobs]
    sides = [encoders.load(spec) for spec in specs]
    for side in sides:
        side.encode([decode(items[0])])
    seconds = np.zeros(len(sides))
    parts: list[list[Floats]] = [[] for _ in sides]
    step = specs[-1].task_rows
    for start in range(0, len(items), step):
        for index, side in enumerate(sides):
            began = time.process_time()
            found = encoders.embed(side, map(decode, items[start : start + step]))
            seconds[index] += time.process_time() - began
            parts[index].append(found.vectors)
    results = [unit_rows(np.concatenate(part)) for part in parts]
    for spec, spent, vectors in zip(specs, seconds, results, strict=True):
        cosine = (vectors * results[0]).sum(axis=1).mean()
        print(
            f"| {spec.description} | {len(items):,} | {len(items) / spent:.1f} "
            f"| {seconds[0] / spent:.2f} | {nmi(vectors, labels):.3f} | {cosine:.3f} |",
            flush=True,
        )


def time_large_items(data: Path) -> None:
    """All that a job's embedding task does with an item, which includes a photo's signature."""
    news = labelled_texts(data, "ag-news")[0]
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3024, 4032, 3), np.uint8))

    def as_from_a_camera(number: int, file: Path) -> bytes:
        stream, exif = io.BytesIO(), Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if number % 2 else 1
        picture = Image.blend(Image.open(file).convert("RGB").resize(noise.size), noise, 0.06)
        picture.save(stream, "JPEG", quality=92, exif=exif)
        return stream.getvalue()

    def decoded(photo: bytes) -> Image.Image:
        signature(picture := decoding.decode(photo))
        return picture

    photos = sorted(data.glob("caltech50/*/*"))[::125]
    cases = {
        "25 news items joined": ("minilm", [" ".join(news[it::304]) for it in range(20)], str),
        "400 news items joined": ("minilm", [" ".join(news[it::19]) for it in range(19)], str),
        "12 MP JPEG": ("dinov2", list(starmap(as_from_a_camera, enumerate(photos))), decoded),
    }
    print("| Encoder | Items | Items a second |")
    for title, (name, items, decode) in cases.items():
        job = Job(inputs="in", out="out", features=name)
        encoder = encoders.load(encoders.choose(job, Layout(KINDS[name], "content"), []))
        encoder.encode([decode(items[0])])
        began = time.process_time()
        encoders.embed(encoder, map(decode, items))
        print(f"| {name} | {title} | {len(items) / (time.process_time() - began):.1f} |")


def nmi(vectors: Floats, labels: Sequence[str]) -> float:
    runs = (KMeans(len(set(labels)), random_state=seed) for seed in range(SEEDS))
    return float(
        np.mean([normalized_mutual_info_score(labels, r.fit_predict(vectors)) for r in runs])
    )


def _read(data: Path, kind: Kind) -> tuple[Sequence[Any], Sequence[str], Callable[[Any], Any]]:
    if kind == "text":
        with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        return [row["text"] for row in rows], [row["category"] for row in rows], str
    files = sorted(data.glob("caltech50/*/*"))
    return files, [file.parent.name for file in files], lambda file: Image.open(file).convert("RGB")


if __name__ == "__main__":
    main()
