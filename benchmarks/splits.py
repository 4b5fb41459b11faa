"""Label and split every item of a large store: `python -m benchmarks.splits FOLDER [ROWS]`.

The data is that of `benchmarks.scale`. One row in 25 is made the middle of a chain of three near
duplicates, whose ends are not near each other. The second night adds a hundredth more rows.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import unsupervised_core as uc
from benchmarks.scale import DIMS, Usage, watch, write_input
from unsupervised_core.store.arrays import to_column, to_matrix

NEAR, CHAINED = 1.0, 25
WORKERS = ("--workers", "2", "--memory-limit", "1.5GiB")


def command(*arguments: object) -> Usage:
    return watch([sys.executable, "-m", "unsupervised_flows", *map(str, arguments), *WORKERS])


def write_shifted(folder: Path, name: str, every: int, lengths: float) -> None:
    """Copies of some of the rows, moved by so many thresholds."""
    batches = pq.ParquetFile(folder / "part-0.parquet").iter_batches(1_000 * every)
    rows = np.concatenate([to_matrix(pa.table(it)["vector"])[::every].copy() for it in batches])
    rows += lengths * NEAR / DIMS**0.5
    pq.write_table(pa.table({"vector": to_column(rows)}), folder / name)


def broken_chains(store: Path) -> tuple[int, int]:
    """The chains in two splits, and those of them in which neighbour lists lack a step."""
    items, splits, neighbors = (
        f"'{store}/latest/{name}/*.parquet'" for name in ("items", "splits", "neighbors")
    )
    query = f"""
        with broken as (
            select list(key order by source) as keys,
                list(neighbor_keys order by source) as lists
            from {items} join {splits} using (key) join {neighbors} using (key)
            group by if(source like '%part-0.parquet', row, row * {CHAINED})
            having count(distinct split) > 1)
        select count(*), count(*) filter (not (
            (keys[1] in lists[2] or keys[2] in lists[1])
            and (keys[2] in lists[3] or keys[3] in lists[2])))
        from broken
        """
    return duckdb.sql(query).fetchall()[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", type=int, nargs="?", default=1_000_000)
    options = parser.parse_args()
    folder = options.folder / f"splits-{options.rows}"
    data, store, labels = folder / "input", folder / "store", folder / "labels.csv"
    write_input(data, options.rows, 1)
    write_shifted(data, "part-1.parquet", CHAINED, 0.7)
    write_shifted(data, "part-2.parquet", CHAINED, 1.4)
    job = ["--clusters", 1000, "--duplicate-distance", NEAR, "--no-prefect", "--no-report"]
    command("run", data, "--out", store, *job)
    first = uc.open(store).manifest
    duckdb.sql(
        f"copy (select id, cluster as label from '{store}/latest/items/*.parquet') to '{labels}'"
    )

    def show(step: str, usage: Usage) -> None:
        ratio = usage.seconds / first.seconds["neighbors"]
        memory = f"{usage.client >> 20} | {usage.worker >> 20}"
        print(f"| {step} | {usage.seconds:.1f} | {ratio:.2f} | {memory} |", flush=True)

    print("| Step | Seconds | Of the neighbour stage | Client MiB | Worker MiB |")
    print("|---|--:|--:|--:|--:|")
    show("label import", command("label", "import", store, labels))
    show("split", command("split", store))
    broken, unlisted = broken_chains(store)
    write_shifted(data, "second-night.parquet", 100, 30)
    night = command("run", data, "--out", store, *job)
    show("both, a night later", replace(night, seconds=uc.open(store).manifest.seconds["labels"]))
    print(f"\n{first.counts.items:,} items. Chains in two splits: {broken:,}.")
    print(f"Of those, with a step that the neighbour search missed: {unlisted:,}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
