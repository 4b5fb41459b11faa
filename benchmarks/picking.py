"""Time `label pick` beside the store's neighbour stage: `python -m benchmarks.picking FOLDER`.

The data and the job are those of benchmarks.scale. Each time is a whole command's, with the start
of its workers. The second round has the first one's picks labelled by their cluster. It is timed
before and after `label predict`.
"""

import argparse
import csv
import os
import shutil
import sys
from pathlib import Path

import unsupervised_core as uc
from benchmarks.person import Person
from benchmarks.scale import Usage, watch, write_input


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    folder = options.folder / f"picking-{options.rows}"
    store, queue = folder / "store", folder / "queue.csv"

    def command(*words: object) -> Usage:
        limits = ["--workers", options.workers, "--memory-limit", "1.5GiB"]
        os.sync()
        return watch([sys.executable, "-m", "unsupervised_flows", *map(str, [*words, *limits])])

    def pick(name: str, budget: int) -> None:
        usage = command("label", "pick", store, "--budget", budget, "--to", queue)
        cells = f"{usage.seconds:.1f} | {usage.seconds / stage:.2f} | {usage.worker >> 20}"
        print(f"| {name} | {budget:,} | {cells} |", flush=True)

    write_input(folder / "input", options.rows, 1)
    command("run", folder / "input", "--out", store, "--clusters", 1000, "--no-prefect")
    results = uc.open(store)
    stage = results.manifest.seconds["neighbors"]
    print(f"The neighbour stage of {options.rows:,} items took {stage:.1f} seconds.\n")
    print("| Round | Budget | Seconds | Over the stage's | Worker, MiB |\n|---|--:|--:|--:|--:|")
    pick("First", 1000)
    items = results.table("items", ["id", "cluster"]).to_pylist()
    with queue.open(newline="", encoding="utf-8-sig") as stream:
        ids = [row["id"] for row in csv.DictReader(stream)]
    Person({item["id"]: f"class {item['cluster']}" for item in items}).label(store, ids)
    pick("Second, which must predict first", 1000)
    command("label", "predict", store)
    pick("Second, after `label predict`", 1000)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
