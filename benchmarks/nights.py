"""Time a night with 1% new rows beside the first run: `python -m benchmarks.nights`.

The input is WordNet's glosses as a CSV file of text. Each night is the whole command with default
settings, against a Prefect server that is already running.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from prefect.settings import get_current_settings

import unsupervised_core as uc
from benchmarks import datasets
from unsupervised_flows.server import embedded_server

WARM_ROWS = 8000  # enough to compile every kernel


def night(folder: Path, texts: list[str] | None, flags: list[str]) -> tuple[float, dict]:
    if texts:
        folder.mkdir(exist_ok=True)
        with (folder / "in.csv").open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([["text"], *([text] for text in texts)])
        time.sleep(2.1)  # as for any export, the file has settled before the job starts
    api = get_current_settings().api
    server = {
        "PREFECT_API_URL": api.url,
        "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value(),
    }
    command = [sys.executable, "-m", "unsupervised_flows", "run", "in.csv", "--out", "store"]
    began = time.perf_counter()
    subprocess.run(
        command + flags, cwd=folder, env=os.environ | server, check=True, stdout=sys.stderr
    )
    return time.perf_counter() - began, uc.open(folder / "store").status()


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__).parse_known_args()[1]
    texts = datasets.glosses()
    random.Random(0).shuffle(texts)
    old = len(texts) * 100 // 101
    with tempfile.TemporaryDirectory() as folder, embedded_server():
        for rows in (WARM_ROWS, WARM_ROWS + 80):
            night(Path(folder, "warm"), texts[:rows], flags)
        print("| Night | Embedded | Seconds | Share of the first | Stages |\n|---|--:|--:|--:|---|")
        first = None
        for title, rows in {"First": texts[:old], "1% new": texts, "Unchanged": None}.items():
            took, status = night(Path(folder, "timed"), rows, flags)
            first = first or took
            stages = ", ".join(f"{name} {it:.1f}" for name, it in status["seconds"].items())
            cells = title, f"{status['rows_embedded']:,}", f"{took:.1f}", f"{took / first:.1%}"
            print(f"| {' | '.join(cells)} | {stages} |", flush=True)


if __name__ == "__main__":
    main()
