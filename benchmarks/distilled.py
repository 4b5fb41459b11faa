"""`--features distilled` beside `minilm`: speed, clusters, and a whole job.

    python -m benchmarks.distilled DATA [--only sets distilled minilm] [--rows 400000]

`sets` fits to a random half of each labelled set, and then embeds and clusters all of it, on one
thread. The others run the whole command with those features on two workers, after a warm-up.
"""

import argparse
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import unsupervised_core as uc
from benchmarks import datasets
from benchmarks.clusters import labelled, labelled_texts
from benchmarks.encoders import nmi
from unsupervised_core import encoders
from unsupervised_core.encoders import distilled
from unsupervised_core.types import Layout

SETS = ("banking77", "ag-news", "snips")
PARTS = ("sets", "distilled", "minilm")
TIMED_TEXTS = 1000  # for the transformer
WARM_ROWS = 8000  # enough to compile every kernel


def rate(encoder, texts):
    began = time.process_time()
    vectors = encoders.embed(encoder, texts).vectors
    return len(texts) / (time.process_time() - began), vectors


def compare_sets(data):
    print("| Data | Texts a second | `minilm`'s | Ratio | Agreement | NMI | `minilm`'s |")
    job, losses = uc.Job(inputs="in", out="out", features="distilled"), []
    for name in SETS:
        texts, (taught, classes) = labelled_texts(data, name)[0], labelled(data, name)
        half = [texts[at] for at in np.random.default_rng(0).permutation(len(texts))[::2]]
        spec = encoders.choose(job, Layout("text", "content"), half[:200])
        spec, arrays = distilled.fit(spec, [distilled.teach(spec, half)])
        slow = rate(encoders.load(distilled.teacher_of(spec)), half[:TIMED_TEXTS])[0]
        fast, vectors = rate(encoders.load(spec, arrays), texts)
        ours, theirs = nmi(vectors, classes), nmi(taught, classes)
        losses.append(theirs - ours)
        cells = f"{fast:,.0f} | {slow:,.0f} | {fast / slow:.0f} | {spec.settings['agreement']:.2f}"
        print(f"| {name} | {cells} | {ours:.3f} | {theirs:.3f} |", flush=True)
    print(f"Mean loss of NMI: {np.mean(losses):.3f}")


def spliced_glosses(rows):
    """Distinct texts as long as WordNet's glosses: one's first half, and a nearby one's second."""
    words = [it.split() for it in datasets.glosses()]
    random, texts = np.random.default_rng(0), {}
    while len(texts) < rows:
        at = random.integers(len(words))
        first, second = words[at], words[(at + random.integers(1000)) % len(words)]
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(texts)


def run(file, features):
    """The command's seconds, the CPU seconds of all its processes, and its store."""
    store = file.with_name(f"{file.stem}-{features}")
    command = [sys.executable, "-m", "unsupervised_flows", "run", file, "--out", store]
    began, cpu = time.perf_counter(), {}
    client = psutil.Popen([*command, "--features", features, "--workers", "2"], stdout=sys.stderr)
    while client.poll() is None:
        with suppress(psutil.Error):
            cpu |= {it.pid: sum(it.cpu_times()[:2]) for it in (client, *client.children(True))}
        time.sleep(0.25)
    return time.perf_counter() - began, sum(cpu.values()), uc.open(store)


def compare_jobs(rows, sides):
    texts = pd.DataFrame({"text": spliced_glosses(rows)})
    print("| `--features` | Seconds | CPU seconds | Stages |")
    with tempfile.TemporaryDirectory() as folder:
        texts[:WARM_ROWS].to_parquet(warm := Path(folder, "warm.parquet"))
        texts.to_parquet(file := Path(folder, "texts.parquet"))
        run(warm, "distilled")
        for features in sides:
            seconds, cpu, results = run(file, features)
            cells = f"{seconds:.0f} | {cpu:.0f} | {results.manifest.seconds}"
            print(f"| {features} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=400_000)
    options = parser.parse_args()
    if "sets" in options.only:
        compare_sets(options.data)
    if sides := [it for it in options.only if it != "sets"]:
        compare_jobs(options.rows, sides)


if __name__ == "__main__":
    main()
