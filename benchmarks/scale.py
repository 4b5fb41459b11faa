"""Run whole vector jobs larger than memory: `python -m benchmarks.scale FOLDER`.

Each case is ROWS:FILES:WORKERS. The data is a mixture of 3,000 Gaussians in 24 dimensions, mapped
linearly to 128, as float32 in Parquet. Ten million rows need about 30 GB of disk in FOLDER.
"""

import argparse
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import unsupervised_core as uc
from unsupervised_core.store.arrays import to_column, to_matrix

LATENT, DIMS, GROUPS, NOISE = 24, 128, 3000, 0.5
ROW_GROUP = 1 << 20  # Arrow's default: 512 MB here
CHECKED_ROWS = 1000
STAGES = ("read", "match", "features", "cluster", "neighbors", "inspect", "report")


@dataclass(frozen=True)
class Usage:
    seconds: float
    client: int  # peak resident bytes
    worker: int


def write_input(folder: Path, rows: int, files: int) -> None:
    random = np.random.default_rng(0)
    centres = random.standard_normal((GROUPS, LATENT), np.float32)
    mapping = random.standard_normal((LATENT, DIMS), np.float32)
    schema = pa.schema({"vector": pa.list_(pa.float32(), DIMS)})
    folder.mkdir(parents=True)
    for number, (start, stop) in enumerate(pairwise(rows * n // files for n in range(files + 1))):
        with pq.ParquetWriter(
            folder / f"part-{number}.parquet", schema, use_dictionary=False
        ) as out:
            for at in range(start, stop, ROW_GROUP):
                count = min(ROW_GROUP, stop - at)
                latent = centres[random.integers(GROUPS, size=count)]
                latent += NOISE * random.standard_normal((count, LATENT), np.float32)
                out.write_table(pa.table([to_column(latent @ mapping)], schema=schema))


def watch(command: list[str]) -> Usage:
    began, peaks = time.perf_counter(), {}
    client = psutil.Popen(command, stdout=sys.stderr)
    while client.poll() is None:
        with suppress(psutil.Error):
            for process in (client, *client.children(recursive=True)):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        time.sleep(0.2)
    if client.returncode:
        sys.exit(client.returncode)
    return Usage(time.perf_counter() - began, peaks.pop(client.pid), max(peaks.values()))


def true_recall(results: uc.Results) -> float:
    """Against brute force, for the first rows. The input is in random order."""
    segments = results.files_of("features")
    first = results.files.read_table(segments[0]).slice(0, CHECKED_ROWS)
    queries = to_matrix(first["vector"])
    nearest = np.full((len(queries), 11), np.inf, np.float32)  # itself, and ten others
    for file in segments:
        rows = to_matrix(results.files.read_table(file, ["vector"])["vector"])
        scores = np.square(rows).sum(1) - 2 * queries @ rows.T
        for query, better in enumerate(scores < nearest[:, -1:]):
            nearest[query] = np.sort(np.append(nearest[query], scores[query, better]))[:11]
    tenth = np.sqrt(nearest[:, -1] + np.square(queries).sum(1))
    found = results.dataset("neighbors").to_table(
        ["id", "distances"], filter=pc.field("id").isin(first["id"]), batch_readahead=1
    )
    distances = np.array(found.take(pc.index_in(first["id"], found["id"]))["distances"].to_pylist())
    return float((distances <= tenth[:, None] * (1 + 1e-4)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    default = ["1000000:1:1", "1000000:1:2", "10000000:1:2", "10000000:20000:2"]
    parser.add_argument("cases", nargs="*", default=default)
    options = parser.parse_args()

    columns = ["Rows", "Files", "Workers", "Seconds", *STAGES, "Client MiB", "Worker MiB", "Recall"]
    print(f"| {' | '.join(columns)} |\n{'|--:' * len(columns)}|")
    for case in options.cases:
        rows, files, workers = map(int, case.split(":"))
        folder = options.folder / f"scale-{rows}-{files}-{workers}"
        write_input(folder / "input", rows, files)
        job = f"--clusters 1000 --workers {workers} --memory-limit 1.5GiB --no-prefect".split()
        places = [str(folder / "input"), "--out", str(folder / "store")]
        os.sync()  # so that writing the input takes nothing from the job
        usage = watch([sys.executable, "-m", "unsupervised_flows", "run", *places, *job])
        results = uc.open(folder / "store")
        cells = [f"{rows:,}", f"{files:,}", workers, f"{usage.seconds:.0f}"]
        cells += [f"{results.manifest.seconds[stage]:.1f}" for stage in STAGES]
        cells += [usage.client >> 20, usage.worker >> 20, f"{true_recall(results):.3f}"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
