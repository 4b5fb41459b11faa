"""Stores made by hand, far quicker than by runs, and an account of what they list."""

import json
import re
from dataclasses import replace
from pathlib import Path

import fsspec
import pyarrow as pa

import unsupervised_core as uc
from tests.samples import blobs, write_vectors
from unsupervised_core.pipeline.commit import publish_run
from unsupervised_core.store import checksums
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import read_manifest
from unsupervised_core.store.workspace import Workspace

ROW = pa.table({"x": [1]})


def first_run(once, scheduler):
    """A real store of one run, to be copied."""

    def fill(folder):
        file = write_vectors(folder / "in.parquet", blobs(30)[0])
        job = {"clusters": 2, "neighbors": 0, "report": False, "scheduler": scheduler}
        uc.run(uc.Job(inputs=file, out=folder / "store", **job))

    return once("first-run", fill) / "store"


def copy(store, to):
    files = Files.at(to)
    for path in store.rglob("*"):
        if path.is_file() and not path.is_symlink():
            files.write_bytes(str(path.relative_to(store)), path.read_bytes())
    return files


class Night:
    """A run that keeps the last one's files, but for a table of the segments that it uses."""

    def __init__(self, files):
        self.files, self.last = files, read_manifest(files, head(files).run)
        self.workspace, self.used = Workspace.begin(files), []
        self.run = self.workspace.run
        self.own = files.write_table(self.workspace.run_path("own/00000.parquet"), ROW)
        files.write_bytes(self.workspace.scratch_path("batch.parquet"), b"scratch")

    def use(self, number):
        """Write a segment, or take up the one that is there."""
        path = (
            f"{self.workspace.content_addressed_path(f'segments/{number:024x}')}/vectors-0.parquet"
        )
        self.used.append(self.files.describe_if_intact(path) or self.files.write_table(path, ROW))
        return self

    def commit(self, *sections, **changes):
        tables = {**self.last.tables, "own": (self.own,), "used": tuple(self.used)}
        changes = {"run": self.run, "started": self.workspace.started, "tables": tables} | changes
        try:
            self.workspace.prepare_commit(self.last.run)
            publish_run(
                self.files, replace(self.last, **changes).with_sections(*sections), self.last.run
            )
        finally:
            self.workspace.end(keep_segments=True)
        return self


def write_commit(files, fields):
    """Make a commit by hand."""
    path = f"commits/{fields['number']:06d}.json"
    text = json.dumps(fields | {"seal": checksums.PLACEHOLDER})
    checksums.fill_in(path, data := bytearray(text.encode()))
    Path(files.url(path)).write_bytes(data)


def contents(root):
    """The path of every file that is not a link."""
    fs, start = fsspec.url_to_fs(str(root), use_listings_cache=False)
    found = fs.find(start, detail=True)
    return {name[len(start) + 1 :] for name, it in found.items() if not it.get("islink")}


def listed(root, run):
    """A run's manifest and every path in its text."""
    manifest = f"runs/{run}/manifest.json"
    text = json.dumps(json.loads(Files.at(root).read_bytes(manifest)))
    return {manifest, *re.findall(r'"path": "((?:runs|segments)/[^"]+)"', text)}


def bulk(root):
    return {it for it in contents(root) if it.startswith(("runs/", "segments/", "scratch/"))}
