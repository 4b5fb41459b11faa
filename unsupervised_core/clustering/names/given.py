"""Show people's names for clusters, the table `names`, in the table `clusters`."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from unsupervised_core.store.commits import Commit, current, try_commit
from unsupervised_core.store.files import WORK, Files
from unsupervised_core.store.manifest import Tables
from unsupervised_core.store.workspace import mark_as_store
from unsupervised_core.types import StoredFile


def given_names(files: Files, tables: Tables) -> dict[int, str]:
    """People's names by cluster id, those of retired clusters included."""
    rows = [row for file in tables.get("names", ()) for row in files.read_table(file).to_pylist()]
    return {row["cluster"]: row["name"] for row in rows}


def with_names(clusters: pa.Table, given: Mapping[int, str]) -> pa.Table:
    """Fill the column `name`: with a person's, or else from `auto_name`."""
    rows = zip(clusters["cluster"].to_pylist(), clusters["auto_name"].to_pylist(), strict=True)
    names = pa.array([given.get(cluster, auto) for cluster, auto in rows], pa.string())
    return clusters.set_column(clusters.column_names.index("name"), "name", names)


def show_names(files: Files, run: str, tables: Tables) -> Tables:
    """A commit's tables, with a new copy of `clusters` if its names are out of date."""
    if "names" not in tables:
        return tables
    given = given_names(files, tables)

    def up_to_date(file: StoredFile) -> StoredFile:
        shown = files.read_table(file, ["cluster", "name", "auto_name"])
        if with_names(shown, given).equals(shown):
            return file
        path = f"segments/{run}/named/{secrets.token_hex(6)}.parquet"
        return files.write_table(path, with_names(files.read_table(file), given))

    return {**tables, "clusters": tuple(map(up_to_date, tables["clusters"]))}


def commit_names(files: Files, edit: Callable[[Commit], pa.Table]) -> Commit:
    """Replace the table `names`, in a commit of its own that keeps the run.

    `edit` makes the whole table from the newest commit. It is called again whenever another writer
    commits first, so nobody's name is lost.
    """
    current(files)  # A place that holds no run must not be marked as a store.
    mark_as_store(files)
    while True:
        parent = current(files)
        path = f"{WORK}/names/{parent.number + 1:06d}-{secrets.token_hex(4)}.parquet"
        tables: Tables = {**parent.tables, "names": (files.write_table(path, edit(parent)),)}
        tables = show_names(files, parent.run, tables)
        if commit := try_commit(files, replace(parent, tables=tables)):
            return commit
        files.remove(path)
        for copy in set(tables["clusters"]) - set(parent.tables["clusters"]):
            files.remove(copy.path)  # It shows items, which the other writer may have erased.
