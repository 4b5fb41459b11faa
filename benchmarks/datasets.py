"""The benchmarks' large data sets. Two come from Debian's packages, and are cached as arrays."""

import gzip
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from unsupervised_core.types import Column, Floats, Layout

CACHE = user_cache_path("unsupervised") / "benchmarks"
FASHION = Path("/usr/share/datasets/fashion-mnist")
WORDNET = Path("/usr/share/wordnet")


def fashion() -> Floats:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf), train and test, pixels / 255: 70,000 x 784."""
    return _cached("fashion", FASHION, "dataset-fashion-mnist", _read_fashion)


def wordnet(every: int = 1) -> Floats:
    """The glosses of Princeton's WordNet, embedded with MiniLM: 117,659 x 384, or every nth."""
    name = "wordnet" if every == 1 else f"wordnet-every-{every}"
    return _cached(name, WORDNET, "wordnet-base", lambda: embedded(glosses()[::every]))


def mixture(rows: int = 1_000_000, draw: int = 0, dims: int = 128) -> Floats:
    """Rows from 3,000 Gaussians in 24 dimensions, mapped linearly to more. Draws differ."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((3000, 24), np.float32)
    mapping = random.standard_normal((24, dims), np.float32)
    random = np.random.default_rng(1 + draw)
    latent = centres[random.integers(len(centres), size=rows)]
    return (latent + 0.5 * random.standard_normal(latent.shape, np.float32)) @ mapping


def embedded(texts: list[str]) -> Floats:
    """Embed texts as a run does by default."""
    from unsupervised_core import encoders

    return encoders.embed(minilm(), texts).vectors


def minilm() -> Any:
    from unsupervised_core import encoders
    from unsupervised_core.job import Job

    job = Job(inputs=["texts"], out="unused", clusters=1, features="minilm")
    layout = Layout("text", "content", columns=(Column("text", "text"),))
    return encoders.load(encoders.choose(job, layout, ["a text in plain English"]))


def _cached(name: str, source: Path, package: str, make: Callable[[], Floats]) -> Floats:
    if not (source.exists() or (CACHE / f"{name}.npy").exists()):
        raise FileNotFoundError(f"{source} is missing. Install the Debian package {package}.")
    return cached(name, make)


def cached(name: str, make: Callable[[], Floats]) -> Floats:
    file = CACHE / f"{name}.npy"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = CACHE / f"{name}.{os.getpid()}.npy"
        np.save(unfinished, make())
        unfinished.replace(file)
    return np.load(file)


def _read_fashion() -> Floats:
    files = [FASHION / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    pixels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
    return np.concatenate(pixels).reshape(-1, 784).astype(np.float32) / 255


def glosses() -> list[str]:
    return [
        line.partition("|")[2].strip()
        for part in ("noun", "verb", "adj", "adv")
        for line in (WORDNET / f"data.{part}").read_text(encoding="utf-8").splitlines()
        if not line.startswith(" ")  # the licence
    ]
