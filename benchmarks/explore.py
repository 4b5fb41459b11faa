"""The app's speed and memory: `python -m benchmarks.explore STORE`.

It starts `unsupervised explore` on a copy of the store, opens it in Chromium, and then calls it as
the page does. It browses, labels the queue, browses and labels on while predictions are refreshed
in the background, and opens the labelled store again.

Times are on the clock, with the server's CPU time beside them. Memory is the greatest sum of the
resident sets of the server and all its child processes, read 20 times a second. That counts the
libraries' code in each process, so the sum without file-backed pages stands beside it. The browser
is not counted.

Where STORE does not exist, it is built first: WordNet's glosses with a date and a category, and the
vectors of `benchmarks.assigning`, so that no million texts need embedding. The store names MiniLM
as its encoder, and the app embeds each query with that.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.request import urlopen

import numpy as np
import pandas as pd
import psutil
from distributed import Client
from playwright.sync_api import sync_playwright

import unsupervised_core as uc
from benchmarks import assigning, datasets
from unsupervised_core.encoders.objects import ObjectEncoder

REQUESTS, CLASSES, DIMS = 40, 20, 384


def build(store: Path, size: int) -> None:
    glosses, random = _glosses(), np.random.default_rng(0)
    rows = pd.DataFrame({"id": [f"g{it}" for it in range(size)]})
    rows["text"] = [f"{glosses[it % assigning.REAL]} #{it}" for it in range(size)]
    rows["channel"] = random.choice(["chat", "mail", "phone"], size)
    rows["opened"] = np.datetime64("2025-01-01", "s") + random.integers(365 * 86400, size=size)
    job = uc.Job(inputs=rows, out=store, text_column="text", features="minilm", clusters=1000)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    looked_up = ObjectEncoder(assigning.Glosses(DIMS), DIMS)
    with (
        Client(processes=False, n_workers=1, memory_limit=0, **local) as client,
        mock.patch("unsupervised_core.encoders.load", return_value=looked_up),
    ):
        uc.run(job, client=client)


def _glosses() -> Any:
    """The first `assigning.REAL` are those of the store."""
    return np.array(datasets.glosses(), object)[assigning.wordnet()[1]]


class App:
    def __init__(self, server: psutil.Process, address: str) -> None:
        self.server, self.address, self._peak = server, address, (0, 0, 0)
        threading.Thread(target=self._watch_memory, daemon=True).start()

    def _watch_memory(self) -> None:
        while self.server.is_running():
            with suppress(psutil.Error):
                sizes = [it.memory_info() for it in (self.server, *self.server.children(True))]
                total, files = sum(it.rss for it in sizes), sum(it.shared for it in sizes)
                self._peak = tuple(np.maximum(self._peak, (total, total - files, sizes[0].rss)))
            time.sleep(0.05)

    def print_memory(self, phase: str) -> None:
        (total, private, own), self._peak = np.array(self._peak) >> 20, (0, 0, 0)
        print(f"\n{phase}: {total} MiB, {private} without files, {own} in the server.", flush=True)

    def cpu(self) -> float:
        return sum(self.server.cpu_times()[:2])

    def wait_for_children(self) -> None:
        while True:
            children = self.server.children(True)
            before = sum(it.cpu_times().user for it in children)
            time.sleep(3)
            if sum(it.cpu_times().user for it in children) == before:
                return

    def call(self, method: str, **values: Any) -> Any:
        address = self.address.replace("/?", f"/api/{method}?")
        with urlopen(address, json.dumps(values).encode()) as answer:
            return json.load(answer)

    def find(self, start: int = 0, **query: Any) -> Any:
        return self.call("find", query=query, start=start, count=24)

    def save(self, row: dict[str, Any]) -> None:
        given = {"key": row["key"], "label": f"class {row['cluster'] % CLASSES}"}
        assert not self.call("save", labels=[given])["refused"]

    def next_in_queue(self) -> dict[str, Any]:
        return self.call("queue", skipped=[], first=[], audit=False)["row"]

    def time(self, name: str, request: Callable[[Any], Any], values: Iterable[Any]) -> None:
        clock, cpu = [], []
        for value in values:
            began = time.perf_counter(), self.cpu()
            request(value)
            clock.append(time.perf_counter() - began[0])
            cpu.append(self.cpu() - began[1])
        figures = [*np.percentile(clock, [50, 95]), np.percentile(cpu, 95)]
        print(f"| {name} | {' | '.join(f'{1000 * it:.0f}' for it in figures)} |", flush=True)


@contextmanager
def opened(store: Path) -> Iterator[App]:
    command = [Path(sys.executable).with_name("unsupervised"), "explore", store, "--no-browser"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, began = browser.new_page(), time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                app = App(psutil.Process(process.pid), process.stdout.readline().strip())
                page.goto(app.address)
                page.locator("#panel .entry").first.wait_for()
                seconds = time.perf_counter() - began
                print(f"The page showed after {seconds:.1f} s ({app.cpu():.1f} s of the server).")
                if page.locator(".undrawn").count():
                    app.call("draw_map")
                    print(f"Its map followed after {time.perf_counter() - began:.0f} s.")
                browser.close()
                yield app
            finally:
                process.terminate()


def browse(app: App, rows: list[dict[str, Any]], queries: list[str]) -> None:
    """`queries` are for a store of texts."""
    print("| Request | Median, ms | 95th percentile, ms | Its CPU time, ms |\n|---|--:|--:|--:|")

    has_channel = any(it["name"] == "input.channel" for it in app.call("fields"))

    def filtered(row: dict[str, Any]) -> None:
        filters = [{"field": "Outlier score", "low": row["outlier_score"]}]
        filters += [{"field": "input.channel", "values": ["mail"]}] * has_channel
        app.find(filters=filters)

    app.time("Members", lambda it: app.find(24 * (it["key"] % 9), cluster=it["cluster"]), rows)
    app.time("A filter", filtered, rows)
    words = [max(it.split(), key=len) for it in queries] or [it["id"] for it in rows]
    app.time("A search by words", lambda it: app.find(words=it), words)
    if queries:
        app.time("A search by meaning", lambda it: app.find(meaning=it), queries)
    app.time("More like this", lambda it: app.find(like=it["key"]), rows)
    app.time("Saving a label", app.save, rows)


def recall(app: App, results: uc.Results, queries: list[str]) -> float:
    """The share of the exact nearest items that are on a search's first page."""
    vectors = results.embed(queries)
    products = (results.array("features") @ vectors.T).compute(scheduler="synchronous")
    ids = results.table("items", ["id"])["id"].to_numpy()
    found = [{row["id"] for row in app.find(meaning=it)["rows"]} for it in queries]
    exact = ids[np.argsort(-products, axis=0)[:24].T]  # MiniLM's vectors have length 1.
    return float(np.mean([len(a.intersection(b)) for a, b in zip(found, exact, strict=True)]) / 24)


def measure(store: Path) -> None:
    results, random = uc.open(store), np.random.default_rng(0)
    items = results.table("items", ["key", "id", "cluster", "outlier_score"])
    rows = items.take(random.choice(len(items), 2 * REQUESTS, replace=False)).to_pylist()
    has_texts = results.manifest.features.layout.kind == "text"
    queries = _glosses()[assigning.REAL :][: 2 * REQUESTS].tolist() if has_texts else []
    with opened(store) as app:
        app.next_in_queue()
        browse(app, rows[:REQUESTS], queries[:REQUESTS])
        app.print_memory("Picking and browsing")
        if queries:
            print(f"A search by meaning has {recall(app, results, queries[:10]):.0%} recall@24.")

        began = time.perf_counter()
        app.call("task", task="classes")
        print(f"The first predictions took {time.perf_counter() - began:.0f} s.\n")
        app.save(app.next_in_queue())
        app.call("progress")  # This starts the next refresh, beside which the rest is timed.
        browse(app, rows[REQUESTS:], queries[REQUESTS:])
        app.time(
            "Label, progress and the next item",
            lambda _: (app.save(app.next_in_queue()), app.call("progress")),
            range(REQUESTS),
        )
        page = {"label": None, "query": None, "skipped": [], "passed": []}
        app.time("A page to confirm", lambda _: app.call("page", **page), range(REQUESTS // 4))
        app.wait_for_children()
        app.print_memory("Labelling, predicting and picking")
        progress = app.call("progress")
        assert progress["learned"] > REQUESTS, progress["problem"]
    with opened(store):
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000, help="of a store that is built")
    options = parser.parse_args()
    if not options.store.exists():
        build(options.store, options.items)
    with tempfile.TemporaryDirectory(dir=options.store.parent) as folder:
        # Hard links will do, since a store's files are replaced and never changed.
        measure(shutil.copytree(options.store, Path(folder, "store"), True, copy_function=os.link))


if __name__ == "__main__":
    main()
