"""Run whole vector jobs larger than memory: `python -m benchmarks.scale FOLDER`.

Each case is ROWS:FILES:WORKERS. The data is `datasets.mixture`, as float32 in Parquet. A night of
1,000 more rows follows. Ten million rows need about 25 GB of disk in FOLDER.
"""

import argparse
import os
import shutil
import subprocess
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
from benchmarks import datasets
from unsupervised_core.store.arrays import to_column, to_matrix

DIMS = 128
ROW_GROUP = 1 << 20  # Arrow's default: 512 MB here
CHECKED_ROWS = 1000
STAGES = ("read", "match", "features", "cluster", "neighbors", "inspect", "report")


@dataclass(frozen=True)
class Usage:
    seconds: float
    client: int  # peak resident bytes
    worker: int
    disk: int  # the store's peak bytes


def write_input(folder: Path, rows: int, files: int) -> None:
    schema = pa.schema({"vector": pa.list_(pa.float32(), DIMS)})
    folder.mkdir(parents=True)
    for number, (start, stop) in enumerate(pairwise(rows * n // files for n in range(files + 1))):
        file = folder / f"part-{number}.parquet"
        with pq.ParquetWriter(file, schema, use_dictionary=False) as out:
            for at in range(start, stop, ROW_GROUP):
                X = datasets.mixture(min(ROW_GROUP, stop - at), draw=at)
                out.write_table(pa.table([to_column(X)], schema=schema))


def add_rows(folder: Path, rows: int, night: int) -> None:
    X = datasets.mixture(rows, draw=2**40 + night)
    pq.write_table(pa.table({"vector": to_column(X)}), folder / f"night-{night}.parquet")


def size_of(folder: Path) -> int:
    total = 0
    for root, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{root}/{name}").st_size
    return total


def run_job(folder: Path, *flags: str) -> Usage:
    """Run the command on `folder`'s input and store."""
    job = ["--clusters", "1000", "--memory-limit", "1.5GiB", "--no-prefect", *flags]
    places = [str(folder / "input"), "--out", str(folder / "store")]
    os.sync()  # so that writing the input takes nothing from the job
    time.sleep(2.1)  # as for any export, the files have settled before the job starts
    command = [sys.executable, "-m", "unsupervised_flows", "run", *places, *job]
    return watch(command, folder / "store")


def watch(command: list[str], store: Path | None = None) -> Usage:
    began, peaks, disk = time.perf_counter(), {}, 0
    client = subprocess.Popen(command, stdout=sys.stderr)
    while client.poll() is None:
        with suppress(psutil.Error):
            parent = psutil.Process(client.pid)
            for process in (parent, *parent.children(recursive=True)):
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
        disk = max(disk, size_of(store) if store else 0)
        with suppress(subprocess.TimeoutExpired):
            client.wait(0.5)
    if client.returncode:
        sys.exit(client.returncode)
    seconds = time.perf_counter() - began
    return Usage(seconds, peaks.pop(client.pid), max(peaks.values(), default=0), disk)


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
    default = ["1000000:1:2", "10000000:1:2"]
    parser.add_argument("cases", nargs="*", default=default)
    options = parser.parse_args()

    columns = ["Rows", "Files", "Workers", "Seconds", *STAGES, "Client MiB", "Worker MiB", "Recall"]
    columns += ["Disk / input", "Night, seconds"]
    print(f"| {' | '.join(columns)} |\n{'|--:' * len(columns)}|")
    for case in options.cases:
        rows, files, workers = map(int, case.split(":"))
        folder = options.folder / f"scale-{rows}-{files}-{workers}"
        write_input(folder / "input", rows, files)
        usage = run_job(folder, "--workers", str(workers))
        results = uc.open(folder / "store")
        cells = [f"{rows:,}", f"{files:,}", workers, f"{usage.seconds:.0f}"]
        cells += [f"{results.manifest.seconds[stage]:.1f}" for stage in STAGES]
        cells += [usage.client >> 20, usage.worker >> 20, f"{true_recall(results):.3f}"]
        cells.append(f"{usage.disk / size_of(folder / 'input'):.1f}")
        add_rows(folder / "input", 1000, night=0)
        cells.append(f"{run_job(folder, '--workers', str(workers)).seconds:.1f}")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
