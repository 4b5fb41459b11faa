"""Run whole vector jobs larger than memory: `python -m benchmarks.scale FOLDER`.

Each case is ROWS:FILES:WORKERS. The data is `datasets.mixture`, as float32 in Parquet. A night of
1,000 more rows follows. Ten million rows need about 20 GB of disk in FOLDER.

"Serial" is the time that more workers would not shorten, as a share of all the tasks' time: that of
steps with a single task, and that between the first task and the last in which none runs.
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
from pyarrow import csv

import unsupervised_core as uc
from benchmarks import datasets
from unsupervised_core.store.arrays import to_column, to_matrix

DIMS = 128
ROW_GROUP = 1 << 20  # Arrow's default: 512 MB here
CHECKED_ROWS = 500
STAGES = ("read", "match", "features", "cluster", "neighbors", "inspect", "report")


@dataclass(frozen=True)
class Usage:
    seconds: float
    client: int  # peak resident bytes
    scheduler: int
    worker: int
    disk: int  # the store's peak bytes


def write_input(folder: Path, rows: int, files: int, dims: int = DIMS) -> None:
    schema = pa.schema({"vector": pa.list_(pa.float32(), dims)})
    folder.mkdir(parents=True)
    for number, (start, stop) in enumerate(pairwise(rows * n // files for n in range(files + 1))):
        file = folder / f"part-{number}.parquet"
        with pq.ParquetWriter(file, schema, use_dictionary=False) as out:
            for at in range(start, stop, ROW_GROUP):
                X = datasets.mixture(min(ROW_GROUP, stop - at), at, dims)
                out.write_table(pa.table([to_column(X)], schema=schema))


def add_rows(folder: Path, rows: int, night: int, dims: int = DIMS) -> None:
    X = datasets.mixture(rows, 2**40 + night, dims)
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
    own, scheduler, *workers = *peaks.values(), 0  # in the order in which they started
    return Usage(seconds, own, scheduler, max(workers, default=0), disk)


def serial_share(tasks: pa.Table) -> float:
    names, starts, stops = (it.to_numpy() for it in tasks.sort_by("start").columns)
    idle = (starts[1:] - np.maximum.accumulate(stops)[:-1]).clip(0).sum()
    _, step, counts = np.unique(names, return_inverse=True, return_counts=True)
    return float((idle + (stops - starts)[counts[step] == 1].sum()) / (stops - starts).sum())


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
    parser.add_argument("--dims", type=int, default=DIMS)
    parser.add_argument("--memory-limit", default="1.5GiB")
    options = parser.parse_args()
    log = options.folder / "tasks.csv"
    os.environ["TASK_LOG"] = str(log)
    os.environ["DASK_DISTRIBUTED__SCHEDULER__PRELOAD"] = "['benchmarks.task_log']"

    columns = ["Rows", "Files", "Workers", "Seconds", *STAGES, "Client MiB", "Scheduler MiB"]
    columns += ["Worker MiB", "Disk / input", "Tasks", "Serial", "Recall", "Night, seconds"]
    print(f"| {' | '.join(columns)} |\n{'|--:' * len(columns)}|")
    for case in options.cases:
        rows, files, workers = map(int, case.split(":"))
        folder = options.folder / f"scale-{rows}-{files}-{workers}"
        flags = "--workers", str(workers), "--memory-limit", options.memory_limit
        write_input(folder / "input", rows, files, options.dims)
        log.write_text("name,start,stop\n")
        size, usage = size_of(folder / "input"), run_job(folder, *flags)
        results, tasks = uc.open(folder / "store"), csv.read_csv(log)
        cells = [f"{rows:,}", f"{files:,}", workers, f"{usage.seconds:.0f}"]
        cells += [f"{results.manifest.seconds[stage]:.1f}" for stage in STAGES]
        cells += [usage.client >> 20, usage.scheduler >> 20, usage.worker >> 20]
        cells += [f"{usage.disk / size:.2f}", len(tasks), f"{serial_share(tasks):.1%}"]
        cells.append(f"{true_recall(results):.3f}")
        add_rows(folder / "input", 1000, 0, options.dims)
        cells.append(f"{run_job(folder, *flags).seconds:.1f}")
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
