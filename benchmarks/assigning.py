"""Time warm calls, or compare `assign` with the next night.

`python -m benchmarks.assigning speed FOLDER` builds stores of WordNet's glosses with MiniLM's
vectors. Beyond the first 100,000, an item's vector is a gloss's, blended with a random other's, so
that no million texts need embedding. The queries are other glosses, which MiniLM embeds each time.

`python -m benchmarks.assigning agreement FILE` holds out a random tenth of a CSV file of texts.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import unsupervised_core as uc
from benchmarks import datasets
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Floats

REAL, BLEND, WARM_UP, CALLS, PLANTED = 100_000, 0.6, 100, 200, 100


@cache
def wordnet() -> tuple[Floats, Any]:
    """The glosses' vectors, and an order in which the stored ones come first."""
    datasets.wordnet()
    vectors = np.load(datasets.CACHE / "wordnet.npy", mmap_mode="r")
    return vectors, np.random.default_rng(0).permutation(len(vectors))


_minilm = cache(datasets.minilm)


@dataclass(frozen=True)
class Glosses:
    """MiniLM's first dimensions. It looks up the vector of a text that ends in an item's number."""

    dims: int
    fingerprint, batch_size, raw_text = "glosses", 512, True

    def encode(self, batch: Sequence[str]) -> Floats:
        numbers = [text.rpartition(" #")[2] for text in batch]
        if not all(it.isdigit() for it in numbers):
            return unit_rows(_minilm().encode(batch)[:, : self.dims])
        (vectors, order), at = wordnet(), np.array(numbers, np.int64)
        own, other = vectors[order[at % REAL]], vectors[order[at * 7919 // 10 % REAL]]
        return unit_rows((own + np.float32(BLEND) * (at >= REAL)[:, None] * other)[:, : self.dims])


def _timed(call: Callable[[Any], Any], queries: Sequence[Any]) -> str:
    """The median and the 95th percentile of a call's time, in ms."""
    times = []
    for query in queries:
        began = time.perf_counter()
        call(query)
        times.append(1000 * (time.perf_counter() - began))
    return "{:.1f} ({:.1f})".format(*np.percentile(times[WARM_UP:], [50, 95]))


def speed(folder: Path, sizes: Sequence[int], dims: int, neighbors: int) -> None:
    glosses, encoder = np.array(datasets.glosses(), object)[wordnet()[1]], Glosses(dims)
    queries = glosses[REAL:][: WARM_UP + CALLS]
    print("| Items | `assign` | Search by text | By id |\n|--:|--:|--:|--:|")
    for size in sizes:
        if (
            not (store := folder / f"glosses-{size}-{dims}-{neighbors}")
            .joinpath("commits")
            .exists()
        ):
            texts = [f"{glosses[it % REAL]} #{it}" for it in range(size)]
            rows = pd.DataFrame({"id": [f"g{it}" for it in range(size)], "text": texts})
            job = {"features": encoder, "clusters": 1000, "report": False}
            job |= {"neighbors": neighbors, "vote": neighbors > 0}
            uc.run(uc.Job(inputs=rows, out=store, text_column="text", **job))
            del texts, rows
        results = uc.open(store)
        ids = [f"g{it}" for it in np.random.default_rng(0).integers(size, size=len(queries))]
        cells = [
            _timed(lambda it, run=results: run.assign([it], encoder=encoder), queries),
            _timed(lambda it, run=results: run.search(text=it, encoder=encoder), queries),
            _timed(lambda it, run=results: run.search(id=it), ids),
        ]
        print(f"| {size:,} | {' | '.join(cells)} |", flush=True)


def agreement(file: Path, seeds: int) -> None:
    whole = pd.read_csv(file)[["text"]].rename_axis("id").reset_index()
    print("| Seed | `--clusters` | Same cluster | Copies found |\n|--:|---|--:|--:|")
    for seed in range(seeds):
        new = whole.sample(frac=0.1, random_state=seed)
        old = whole.drop(new.index)
        for clusters in "auto", 77:
            with tempfile.TemporaryDirectory() as store:
                job = {"out": store, "clusters": clusters, "id_column": "id", "report": False}
                results = uc.run(uc.Job(inputs=old, **job))
                planted = old["text"].sample(PLANTED, random_state=seed)
                copies = results.assign([*planted, *(planted.str.upper() + " !")])["duplicate_of"]
                assigned = results.assign(new).to_pandas().set_index("id")["cluster"]
                items = uc.run(uc.Job(inputs=whole, **job)).table("items").to_pandas()
            same = (items.set_index("id")["cluster"][assigned.index] == assigned).mean()
            found = f"{len(copies) - copies.null_count} of {len(copies)}"
            print(f"| {seed} | {clusters} | {same:.1%} | {found} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "agreement"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--items", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--dims", type=int, default=384)
    parser.add_argument("--neighbors", type=int, default=10, help="0 builds much faster")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    if options.what == "speed":
        speed(options.path, options.items, options.dims, options.neighbors)
    else:
        agreement(options.path, options.seeds)


if __name__ == "__main__":
    from benchmarks.assigning import main  # by its name, under which the workers find `Glosses`

    main()
