"""Time the reading of the same vectors from each format: `python -m benchmarks.sources FOLDER`.

Each library writes its table with its defaults. A job on two workers then stops after the stage
`read`. Its plan, which imports the library and samples the rows, is timed apart.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import unsupervised_core as uc
from benchmarks import datasets
from unsupervised_core.pipeline.run import Run
from unsupervised_core.store.arrays import to_column

INPUTS = {"Parquet": "a.parquet", "Delta": "delta", "Iceberg": "lake/a", "Lance": "a.lance"}


class Stopped(Exception):
    pass


def write_inputs(folder: Path, rows: int) -> None:
    import deltalake
    import lance
    from pyiceberg.catalog.sql import SqlCatalog

    folder.mkdir(parents=True)
    vectors = to_column(datasets.mixture(rows))
    table = pa.table({"id": pa.arange(10**6, 10**6 + rows), "vector": vectors})
    lance.write_dataset(table, folder / INPUTS["Lance"])
    table = table.set_column(1, "vector", vectors.cast(pa.list_(pa.float32())))
    pq.write_table(table, folder / INPUTS["Parquet"])
    deltalake.write_deltalake(folder / INPUTS["Delta"], table)
    catalog = SqlCatalog("a", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("lake")
    catalog.create_table("lake.a", table.schema).append(table)


def cpu_seconds() -> float:
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(it.cpu_times()[:2]) for it in processes)


def time_reading(folder: Path, name: str) -> None:
    def timed(stage, context, state):
        began, cpu = time.perf_counter(), cpu_seconds()
        rows = stage(context, state).counts.rows_in
        seconds, cpu = time.perf_counter() - began, cpu_seconds() - cpu
        print(f"| {name} | {rows:,} | {planning:.2f} | {seconds:.2f} | {cpu:.2f} |")
        raise Stopped

    job = uc.Job(inputs=folder / INPUTS[name], out=folder / f"store-{name}", workers=2)
    with suppress(Stopped), Run(job) as run:
        began = time.process_time()
        _ = run.plan
        planning = time.process_time() - began
        run.execute(timed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda it: Path(it).absolute())
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--only", choices=INPUTS)
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_inputs(arguments.folder, arguments.rows)
    if arguments.only:
        time_reading(arguments.folder, arguments.only)
        return
    print("| Format | Rows | Plan, CPU seconds | Read, seconds | Read, CPU seconds |", flush=True)
    for name in INPUTS:  # in a process each, which has imported no format's library
        subprocess.run([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--only", name])


if __name__ == "__main__":
    main()
