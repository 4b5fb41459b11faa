"""The store that the campaign breaks, its commands, and what they give undisturbed."""

import shutil

import numpy as np
from click.testing import CliRunner

from tests.campaign.checks import tables_of
from tests.samples import blobs, write_csv, write_vectors
from unsupervised_flows.cli import cli

NAMES = {0: "Given before"}
LABELS = {f"v{n}": "abc"[n % 3] for n in range(10, 22)}
MORE_LABELS = {f"v{n}": "abc"[n % 3] for n in range(22, 31)}
NIGHTS = {"one": (0, 70), "two": (1, 80), "run": (3, 95), "other run": (5, 88)}


class Story:
    """A history is a tuple of commands. One that starts with `WORKED` has people's work to lose."""

    WORKED = "worked"

    def __init__(self, folder, scheduler):
        self.folder, self.scheduler = folder, scheduler
        self._stores = {}
        vectors = blobs(95)[0]
        for night, (start, stop) in NIGHTS.items():
            ids = [f"v{n}" for n in range(start, stop)]
            write_vectors(folder / f"{night}.parquet", np.array(vectors[start:stop]), ids)
        for name, labels in {"labels": LABELS, "import": MORE_LABELS}.items():
            write_csv(folder / f"{name}.csv", id=list(labels), label=list(labels.values()))

    def arguments(self, command, store, workers=None, prefect=False):
        """With `workers`, it starts a cluster of its own."""
        where = ["--workers", workers] if workers else []
        if command in NIGHTS:
            job = [self.folder / f"{command}.parquet", "--out", store, "--clusters", 3]
            where = where or ["--scheduler", self.scheduler]
            return ["run", *job, *where, *["--no-prefect"] * (not prefect)]
        return {
            "labels": ["label", "import", store, self.folder / "labels.csv"],
            "import": ["label", "import", store, self.folder / "import.csv", *where],
            "first predict": ["label", "predict", store, "--model", "knn"],
            "predict": ["label", "predict", store, "--model", "spread", *where],
            "split": ["split", store, *where],
            "first name": ["name", store, 0, NAMES[0]],
            "name": ["name", store, 1, "Given now"],
            "prune": ["prune", store, "--keep", 1],
        }[command]

    def do(self, command, store):
        """Give a command in this process."""
        arguments = list(map(str, self.arguments(command, store)))
        done = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert done.exit_code == 0, done.output

    def copy(self, history, to):
        if history:
            shutil.copytree(self.store(history), to, symlinks=True)

    def store(self, history):
        if history not in self._stores:
            self._stores[history] = self.folder / "-".join(history) / "calm"
            self._make(history, self._stores[history])
        return self._stores[history]

    def tables(self, history):
        return tables_of(self.store(history)) if history else None

    def _make(self, history, store):
        if history != (self.WORKED,):
            self.copy(history[:-1], store)
            return self.do(history[-1], store)
        self.do("one", store)
        # One of these lies in a run that a prune frees.
        for place in (store, store / "latest"):
            (place / "mine.json").write_text("mine")
        for command in ("two", "labels", "first name", "first predict"):
            self.do(command, store)
        return None
