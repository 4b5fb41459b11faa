"""How quickly the app answers: `python -m benchmarks.explore STORE`.

It starts `unsupervised explore` on the store, opens it in Chromium, and then calls it as the page
does. It gives the store labels, so use a copy. Times are on the clock, and the server's CPU time
stands beside them.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import unsupervised_core as uc

REQUESTS = 40


def peak_mib(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) >> 10


def measure(server: psutil.Process, address: str, store: str) -> None:
    def call(method: str, **values: Any) -> Any:
        with urlopen(address.replace("/?", f"/api/{method}?"), json.dumps(values).encode()) as it:
            return json.load(it)

    def find(start: int = 0, **query: Any) -> Any:
        return call("find", query=query, start=start, count=24)

    def timed(name: str, request: Callable[[Any], Any], values: Iterable[Any]) -> None:
        clock, cpu = [], []
        for value in values:
            began = time.perf_counter(), sum(server.cpu_times()[:2])
            request(value)
            clock.append(time.perf_counter() - began[0])
            cpu.append(sum(server.cpu_times()[:2]) - began[1])
        figures = [*np.percentile(clock, [50, 95]), np.percentile(cpu, 95)]
        print(f"| {name} | {' | '.join(f'{1000 * it:.0f}' for it in figures)} |", flush=True)

    random = np.random.default_rng(0)
    items = uc.open(store).table("items", ["key", "id", "cluster", "outlier_score"])
    drawn = items.take(random.choice(len(items), REQUESTS, replace=False)).to_pylist()
    print("| Request | Median, ms | 95th percentile, ms | Its CPU time, ms |\n|---|--:|--:|--:|")
    timed("A page of members", lambda it: find(24 * (it["key"] % 9), cluster=it["cluster"]), drawn)
    timed(
        "A filter",
        lambda it: find(filters=[{"field": "Outlier score", "low": it["outlier_score"]}]),
        drawn,
    )
    timed("A search by words", lambda it: find(words=it["id"]), drawn)
    timed("A search by meaning", lambda it: find(like=it["key"]), drawn)
    timed(
        "Saving a label",
        lambda it: call("save", labels=[{"key": it["key"], "label": f"class {it['key'] % 5}"}]),
        drawn,
    )
    print(f"\nThe server peaked at {peak_mib(server)} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    store = parser.parse_args().store
    command = [Path(sys.executable).with_name("unsupervised"), "explore", store, "--no-browser"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, began = browser.new_page(), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                server, address = psutil.Process(process.pid), process.stdout.readline().strip()
                printed = time.perf_counter() - began
                page.goto(address)
                page.locator("#panel .entry").first.wait_for()
                opened, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2])
                print(
                    f"The address took {printed:.1f} s, and the page showed after {opened:.1f} s,"
                )
                print(f"of which {cpu:.1f} s were the server's CPU time.\n")
                browser.close()
                measure(server, address, store)
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
