"""k-means beside its peers: fit, then assign all rows, with equal threads and after a warm-up.

    python -m benchmarks.kmeans                  Fashion and WordNet, k=100 and k=1000
    python -m benchmarks.kmeans --peers          against faiss's defaults alone
    python -m benchmarks.kmeans --suite shapes   d=2, d=32 and k=10,000
    python -m benchmarks.kmeans --suite dask     on a Dask array, beside dask-ml

The bar is 1.002 times the inertia of faiss with its defaults. Each peer is tried with ever more
work until it reaches the bar, so that the comparison is with its fastest setting that does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from numpy._core._multiarray_umath import __cpu_features__

from benchmarks import datasets

BAR = 1.002
EVERY_ROW = 10**6  # rows for each centroid
STEPS = (4, 6, 8, 11, 15, 20, 25)
FLAT = {"hierarchical": False, "max_points_per_cluster": EVERY_ROW}
# For each library, ladders of settings that take longer rung by rung.
LADDERS = {
    "superkmeans": [
        [{}],
        [{"iters": n, "sampling_fraction": 1.0, **FLAT} for n in STEPS],
        [{"iters": n, "sampling_fraction": 0.4, **FLAT} for n in STEPS[2:]],
        *(
            [{"iters": n, "sampling_fraction": 1.0, "quantizer": name, **FLAT} for n in STEPS]
            for name in ("sq8", "rabitq")
        ),
    ],
    "faiss": [
        [{"niter": n} for n in STEPS[:-1]],
        [{"niter": n, "max_points_per_centroid": 512} for n in STEPS],
        [{"niter": n, "kind": "SuperKmeans"} for n in STEPS[2:]],
    ],
    "sklearn": [[{"kind": "MiniBatchKMeans", "init": "random", "n_init": 1}]],
}


@dataclass(frozen=True)
class Result:
    library: str
    settings: dict
    seconds: float
    inertia: float  # the mean


@dataclass(frozen=True)
class Case:
    title: str
    file: Path
    dims: int
    k: int
    options: argparse.Namespace

    @contextmanager
    def side(self, library: str) -> Iterator:
        """Start a library's process, and yield a function that times one setting in it."""
        python = sys.executable if library == "ours" else self.options.python
        script = Path(__file__).with_name("kmeans_sides.py")
        command = [python, "-P", script, library, self.file, str(self.k)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment(library, self.options), **pipes) as process:

            def ask(settings, rows=None, k=None):
                request = {"settings": settings, "rows": rows, "k": k}
                print(json.dumps(request), file=process.stdin, flush=True)
                answer = process.stdout.readline()
                if not answer:
                    raise SystemExit(f"{library} failed; is it installed for {python}?")
                return json.loads(answer)

            def run(settings, repeats=1):
                ask(settings, rows=8192, k=64)
                result = Result(library, settings, *min(ask(settings) for _ in range(repeats)))
                print(f"  {self.title}: {result}", file=sys.stderr)
                return result

            yield run


def environment(library, options):
    threads = str(options.threads)
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    env |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], threads)
    if library in ("faiss", "superkmeans") and __cpu_features__.get("AVX2"):
        # Each brings an OpenBLAS that picks a slow kernel on CPUs that it does not know.
        env["OPENBLAS_CORETYPE"] = "SkylakeX" if __cpu_features__["AVX512_SKX"] else "Haswell"
    return env


def takes(settings, dims):
    """Whether a peer accepts these settings for rows of this length."""
    if settings.get("quantizer") == "rabitq":
        return dims % 8 == 0
    return settings.get("kind") != "SuperKmeans" or dims >= 32


def race(case):
    """Our result, faiss's with its defaults, and the fastest peer's that reaches the bar."""
    with case.side("ours") as run:
        ours = run({}, repeats=3)
    with case.side("faiss") as run:
        fastest = default = run({})
    for library in case.options.peers:
        with case.side(library) as run:
            for ladder in LADDERS[library]:
                if not takes(ladder[0], case.dims):
                    continue
                for settings in ladder:
                    result = run(settings)
                    if result.seconds > fastest.seconds:
                        break
                    if result.inertia <= BAR * default.inertia:
                        fastest = min(result, run(settings, 2), key=lambda r: r.seconds)
                        break
    setting = ", ".join(f"{name}={value}" for name, value in fastest.settings.items())
    return {
        "Ours, s": f"{ours.seconds:.2f}",
        "Inertia / faiss's": f"{ours.inertia / default.inertia:.4f}",
        "faiss's time / ours": f"{default.seconds / ours.seconds:.1f}",
        "Fastest peer's / ours": f"{fastest.seconds / ours.seconds:.1f}",
        "That peer": f"{fastest.library} ({setting or 'defaults'})",
    }


def race_on_dask(case):
    settings = {"chunks": 10_000}
    with case.side("ours") as run:
        ours = run(settings, repeats=3)
    with case.side("dask_ml") as run:
        peer = run(settings)
    return {
        "Ours, s": f"{ours.seconds:.2f}",
        "Inertia / dask-ml's": f"{ours.inertia / peer.inertia:.4f}",
        "dask-ml's time / ours": f"{peer.seconds / ours.seconds:.1f}",
    }


def mixture(dims):
    """A million rows from 300 overlapping Gaussians."""
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 30 / dims, (300, dims))
    return (centres[rng.integers(300, size=10**6)] + rng.normal(size=(10**6, dims))).astype("f4")


DATA = {
    "fashion": datasets.fashion,
    "wordnet": datasets.wordnet,
    "d=2": lambda: mixture(2),
    "d=32": lambda: mixture(32),
}
SUITES = {
    "main": (race, [("fashion", 100), ("fashion", 1000), ("wordnet", 100), ("wordnet", 1000)]),
    "shapes": (race, [("d=2", 100), ("d=32", 1000), ("wordnet", 10_000)]),
    "dask": (race_on_dask, [("fashion", 100)]),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--data", choices=DATA, help="only the suite's cases on this data")
    parser.add_argument("--k", type=int, help="only the suite's cases with this k")
    parser.add_argument("--peers", nargs="*", choices=LADDERS, default=list(LADDERS))
    parser.add_argument("--python", default=sys.executable, help="the one that has the peers")
    parser.add_argument("--threads", type=int, default=CPU_COUNT)
    options = parser.parse_args()
    contest, cases = SUITES[options.suite]
    chosen = [(d, k) for d, k in cases if options.data in (None, d) and options.k in (None, k)]
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, k) in enumerate(chosen):
            X = DATA[name]()
            case = Case(f"{name}, k={k}", Path(folder) / "rows.npy", X.shape[1], k, options)
            np.save(case.file, X)
            row = {"Data": case.title} | contest(case)
            if number == 0:
                print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
            print("| " + " | ".join(row.values()) + " |", flush=True)


if __name__ == "__main__":
    main()
