"""Check a GPU's results against the CPU's, and time it beside other libraries. It needs no network.

    python -m benchmarks.gpu --text-model FOLDER --image-model FOLDER [--device cuda] [--scale 1]

The folders are what `hf download NAME --local-dir FOLDER` writes, as for all-MiniLM-L6-v2 and
dinov2-small. The peers are sentence-transformers in half precision and flash-kmeans, if installed.
Every side is warmed up, starts from texts, JPEG files or arrays in the machine's memory, and ends
with NumPy arrays. The exit status is 1 if a check fails.
"""

import argparse
import io
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from sklearn.datasets import load_sample_images

import unsupervised_core as uc
from benchmarks.datasets import mixture
from unsupervised_core import encoders
from unsupervised_core.engine.arrays import thread_count
from unsupervised_core.engine.devices import Device, using
from unsupervised_core.engine.devices.selection import open_device, resolve
from unsupervised_core.features.tasks import DEVICE_SPEEDUP
from unsupervised_core.numerics.distances import squared_distances, unit_rows
from unsupervised_core.numerics.threads import parallel_map, spans, threads
from unsupervised_core.types import EncoderSpec, Floats, Layout

TEXTS, IMAGES, ROWS, CLUSTERS = 200_000, 10_000, 1_000_000, 1000  # at a scale of 1
CPU_SHARE = 20  # The CPU embeds one item in so many.
COSINE, INERTIA, RECALL = 0.99, 0.002, 0.95
PEER_BATCHES, PEER_STEPS = (128, 512), (5, 10, 20, 40, 80)


class Line(NamedTuple):
    step: str
    seconds: float
    beside: str
    its_seconds: float
    quality: str
    passed: bool = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text-model", type=Path, help="the folder of a sentence model")
    parser.add_argument("--image-model", type=Path, help="the folder of an image model")
    parser.add_argument("--texts", type=Path, help="a text a line; by default Python's manual")
    parser.add_argument("--device", choices=["cuda", "mps", "torch-cpu"], default=resolve("auto"))
    parser.add_argument("--scale", type=float, default=1, help="of all sizes")
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        accelerator = open_device(options.device)
    except uc.InputError as cause:
        parser.error(f"--device {options.device} is not available: {cause}.")
    device, scale = Device(options.device, half=options.device != "torch-cpu"), options.scale
    X, k = mixture(max(int(ROWS * scale), 8000)), max(int(CLUSTERS * scale**0.5), 2)
    parts = [kmeans(device, X, k), graph(device, X)]
    if folder := options.text_model:
        texts = read_texts(options.texts, int(TEXTS * scale))
        parts += [text(device, folder, texts), job(device, folder, texts)]
    if folder := options.image_model:
        files = photos(int(IMAGES * scale))
        parts.append(embedding(device, describe(folder, "image"), files, decode, "images"))

    kernel = "with" if accelerator.is_fused else "without"
    print(f"{accelerator.description}, {kernel} Triton, and {thread_count()} cores\n")
    print("| Step | Seconds | Beside | Its seconds | Times as fast | Quality | Check |")
    print("|---|--:|---|--:|--:|---|---|")
    failures = 0
    for it in (line for part in parts for line in part):
        failures += not it.passed
        verdict = "ok" if it.passed else "FAILED"
        print(
            f"| {it.step} | {it.seconds:.2f} | {it.beside} | {it.its_seconds:.2f} "
            f"| {it.its_seconds / it.seconds:.2f} | {it.quality} | {verdict} |",
            flush=True,
        )
    sys.exit(bool(failures))


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    """The second of two calls."""
    work(*arguments, **options)
    began = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - began, result


def lacks(module: str) -> bool:
    if not (found := find_spec(module)):
        print(f"{module} is not installed, so it is left out.", file=sys.stderr)
    return not found


def kmeans(device: Device, X: Floats, k: int) -> Iterator[Line]:
    for estimator in (uc.CompetitiveLearning, uc.KMeans):
        step = f"{estimator.__name__}, {len(X):,} rows, k = {k}"
        (seconds, model), (plain_seconds, plain) = (
            timed(estimator(k, random_state=0, device=it).fit, X) for it in (device.name, "cpu")
        )
        ratio = model.inertia_ / plain.inertia_
        is_exact = np.array_equal(model.labels_, model.set_params(device="cpu").predict(X))
        quality = f"inertia {ratio:.4f} times its, {'exact' if is_exact else 'wrong'} labels"
        yield Line(
            step, seconds, "the CPU", plain_seconds, quality, is_exact and ratio < 1 + INERTIA
        )
    if lacks("flash_kmeans"):
        return
    for steps in PEER_STEPS:  # the fewest with which it does as well, if any does
        peer_seconds, (labels, centres) = timed(flash_kmeans, device, X, k, steps)
        ratio = model.inertia_ / np.square(X - centres[labels]).sum(dtype=np.float64)
        if ratio > 1 - INERTIA:
            break
    beside = f"flash-kmeans, {steps} steps"
    yield Line(step, seconds, beside, peer_seconds, f"inertia {ratio:.4f} times its")


def flash_kmeans(device: Device, X: Floats, k: int, steps: int) -> tuple[Any, Floats]:
    import torch
    from flash_kmeans import batch_kmeans_Euclid, torch_fallback

    torch.manual_seed(0)
    rows = torch.from_numpy(X).to(device.name.removeprefix("torch-"))[None]
    if device.name == "cuda":
        labels, centres, _ = batch_kmeans_Euclid(rows.half(), k, steps)
    else:
        labels, centres, _ = torch_fallback.batch_kmeans_Euclid_torch_native(rows, k, steps)
    return labels[0].cpu().numpy(), centres[0].float().cpu().numpy()


def graph(device: Device, X: Floats) -> Iterator[Line]:
    def build(name: Any) -> Any:
        return uc.NeighborIndex(device=name).fit(X).kneighbors()[1]

    (seconds, lists), (plain_seconds, _) = timed(build, device.name), timed(build, "cpu")
    rows, hits = X.astype(np.float64), []
    for some in np.array_split(np.random.default_rng(0).permutation(len(X))[:2000], 40):
        squares = squared_distances(rows[some], rows)
        tenth = np.partition(squares, 10, axis=1)[:, [10]]  # The least is the row's own.
        hits.append(np.take_along_axis(squares, lists[some], axis=1) <= tenth)
    recall, step = np.mean(hits), f"Graph, {len(X):,} rows"
    yield Line(step, seconds, "the CPU", plain_seconds, f"recall {recall:.3f}", recall >= RECALL)


def describe(folder: Path, kind: str) -> EncoderSpec:
    settings = uc.Job(inputs="in", out="out", features=folder.absolute())
    return encoders.choose(settings, Layout(kind, "content"), [])


def embed(device: Device | None, spec: EncoderSpec, items: Sequence[Any], load: Any) -> Floats:
    """In the pieces that a run's tasks take."""
    pieces = spans(len(items), spec.task_rows * (DEVICE_SPEEDUP if device else 1))
    with using(device), threads(thread_count()):
        encoder = encoders.load(spec)
        parts = parallel_map(lambda it: encoders.embed(encoder, map(load, items[it])), pieces)
    return np.concatenate([it.vectors for it in parts])


def embedding(
    device: Device, spec: EncoderSpec, items: Sequence[Any], load: Any, noun: str
) -> Iterator[Line]:
    seconds, vectors = timed(embed, device, spec, items, load)
    plain_seconds, plain = timed(embed, None, spec, items[::CPU_SHARE], load)
    cosines = (unit_rows(vectors[::CPU_SHARE]) * unit_rows(plain)).sum(axis=1)
    yield Line(
        f"Embedding {len(items):,} {noun}",
        seconds,
        "the CPU, from a sample",
        plain_seconds * len(items) / len(plain),
        f"cosine {cosines.mean():.4f}, least {cosines.min():.4f}",
        cosines.mean() >= COSINE,
    )


def text(device: Device, folder: Path, texts: Sequence[str]) -> Iterator[Line]:
    spec = describe(folder, "text")
    [ours] = embedding(device, spec, texts, str, "texts")
    yield ours
    if lacks("sentence_transformers"):
        return
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(str(folder), device=device.name.removeprefix("torch-"))
    peer, prompt = peer.half() if device.half else peer, spec.settings["prefix"]
    trials = [timed(peer.encode, texts, prompt=prompt, batch_size=it) for it in PEER_BATCHES]
    seconds, theirs = min(trials, key=lambda it: it[0])
    vectors = embed(device, spec, texts, str)
    # The median, since the peer reads only the beginning of a long text.
    cosine = np.median((unit_rows(vectors) * unit_rows(theirs.astype(np.float32))).sum(axis=1))
    beside = f"sentence-transformers in {'half precision' if device.half else 'float32'}"
    yield Line(ours.step, ours.seconds, beside, seconds, f"cosine {cosine:.4f}", cosine >= 0.999)


def job(device: Device, model: Path, texts: Sequence[str]) -> Iterator[Line]:
    """A whole run beside its stage `read`. The CPU then continues and searches the store."""
    with tempfile.TemporaryDirectory() as folder:
        file, table = Path(folder, "texts.parquet"), pa.table({"text": texts})
        settings: dict[str, Any] = {"inputs": file, "out": f"{folder}/store", "clusters": 10}
        settings |= {"features": model.absolute(), "text_column": "text", "report": False}
        pq.write_table(table[1:], file)
        began = time.perf_counter()
        first = uc.run(uc.Job(device=device.name, **settings)).manifest
        seconds = time.perf_counter() - began
        pq.write_table(table, file)
        embedded = uc.run(uc.Job(device="cpu", **settings)).manifest.counts.rows_embedded
    stages = ", ".join(
        f"{name} {it:.0f} s" for name, it in first.seconds.items() if it > seconds / 10
    )
    quality = f"{stages}; the CPU's next run embeds {embedded} text"
    step = f"A job of {len(texts):,} texts"
    yield Line(step, seconds, "reading them", first.seconds["read"], quality, embedded == 1)


def read_texts(file: Path | None, count: int) -> list[str]:
    """So many distinct texts: the file's lines, or sentences, each with a number after it."""
    manual = " ".join(" ".join(topics.values()).split())
    found = file.read_text().splitlines() if file else re.findall(r"[A-Z][\w ,]{20,300}\.", manual)
    return [f"{found[it % len(found)]} {it}" for it in range(count)]


def photos(count: int) -> list[bytes]:
    """Random parts of the two photos that scikit-learn ships."""
    random, sources, files = np.random.default_rng(0), load_sample_images().images, []
    for number in range(count):
        top, left = random.integers(128), random.integers(241)
        part = Image.fromarray(sources[number % 2][top : top + 300, left : left + 400])
        part.save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return files


def decode(file: bytes) -> Image.Image:
    return Image.open(io.BytesIO(file)).convert("RGB")


if __name__ == "__main__":
    main()
