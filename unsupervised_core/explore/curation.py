"""What the page changes beside labels, and its exports. Each calls what the command line calls."""

import secrets
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

import unsupervised_core as uc
from unsupervised_core.clustering.names.given import given_names
from unsupervised_core.clustering.names.rename import set_name
from unsupervised_core.clustering.records import Clustering
from unsupervised_core.errors import ConflictError, InputError
from unsupervised_core.explore.labelling import predict_again
from unsupervised_core.explore.selection import Query, Selection
from unsupervised_core.explore.snapshot import OpenStore
from unsupervised_core.explore.worker import Worker
from unsupervised_core.export import ExportRequest

Format = Literal["parquet", "csv", "jsonl", "xlsx", "zip"]  # A ZIP file holds folders of images.


class Curation:
    """Its public methods answer `page/curation.js`. Each returns what an undo needs."""

    def __init__(self, store: OpenStore, worker: Worker, downloads: "Downloads") -> None:
        self._store, self._worker, self._downloads = store, worker, downloads
        self._root = store.files.root

    def rename(self, cluster: int, name: str) -> str:
        """Return the name that a person had given, or the empty one."""
        snapshot = self._store.newest()
        before = given_names(snapshot.files, snapshot.commit.tables).get(cluster, "")
        set_name(self._store.files, cluster, name)
        return before

    def merge(self, clusters: list[int]) -> Any:
        return self._worker.run(uc.merge_clusters, self._root, clusters)

    def split(self, cluster: int, into: int) -> Any:
        return self._worker.run(uc.split_cluster, self._root, cluster, into)

    def undo(self, edits: int) -> Any:
        """Undo the last merge or split, which must be the one that the page knows of."""
        if len(self._store.newest().manifest.section(Clustering).edits) != edits:
            raise ConflictError("Clusters have been merged or split since. Reload the page.")
        return self._worker.run(uc.undo_reshape, self._root)

    def leave_out(self, query: Query, restore: bool) -> list[int]:
        """Return the keys of the items that this has changed."""
        snapshot = self._store.newest()
        marks = snapshot.values(Selection(snapshot, query).keys(), snapshot.is_left_out)
        keys = [key for key, is_marked in marks.items() if is_marked == restore]
        if ids := snapshot.values(keys, lambda it: snapshot.items(it)["id"]):
            uc.leave_out(self._root, list(ids.values()), restore=restore)
        return keys

    def export(self, query: Query, format: Format) -> dict[str, Any]:
        """Write the selected items, with their input columns and labels."""
        keys = Selection(self._store.newest(), query).keys()
        return self._write("selection", ExportRequest("items", with_input=True, keys=keys), format)

    def export_training(
        self, format: Format, split: bool, min_confidence: Annotated[float, Field(ge=0, le=1)]
    ) -> dict[str, Any]:
        """Write the training table, after splitting if asked, and with fresh predictions."""
        if split:
            self._worker.run(uc.split, self._root)
        work = self._store.newest().work
        if not (work.has_labels or work.splits):
            raise InputError("A training table needs labels or splits. Label some items.")
        if work.label_count and not (work.predictions and work.is_settled):
            self._worker.run(predict_again, self._root)
        table = "splits" if work.splits else "predictions"
        request = ExportRequest(table, with_input=True, min_confidence=min_confidence or None)
        return self._write("training", request, format)

    def _write(self, name: str, request: ExportRequest, format: Format) -> dict[str, Any]:
        target = self._downloads.new_folder() / f"{name}.{format}"
        try:
            rows, notes = self._worker.run(_export, self._root, request, target)
        except BaseException:
            shutil.rmtree(target.parent)
            raise
        return {
            "handle": self._downloads.add(target),
            "name": target.name,
            "rows": rows,
            "notes": notes,
        }


class Downloads:
    """Exports that wait to be fetched. The server knows them by handles, and never by a path."""

    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="unsupervised-")
        self._files: dict[str, Path] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._root.name))

    def add(self, file: Path) -> str:
        self._files[handle := secrets.token_hex(16)] = file
        return handle

    def take(self, handle: str) -> Path | None:
        return self._files.pop(handle, None)

    def close(self) -> None:
        self._root.cleanup()


def _export(store: str, request: ExportRequest, target: Path) -> tuple[int, list[str]]:
    from unsupervised_core.export.command import export

    results, written = uc.open(store), target
    results.files_of(request.table)
    if target.suffix == ".zip":
        request, written = replace(request, layout="imagefolder"), target.with_suffix("")
    done = export(results.files, results.manifest, results.commit, request, str(written))
    if len(list(target.parent.iterdir())) > 1:
        raise InputError("These images lie inside other files. Choose Parquet or a ZIP file.")
    if written != target:
        shutil.make_archive(str(written), "zip", target.parent, written.name)
    return done
