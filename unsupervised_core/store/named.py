"""Show people's names for clusters, the table `names`, in the table `clusters`."""

import secrets
from collections.abc import Mapping
from typing import TypeAlias

import pyarrow as pa

from unsupervised_core.store.files import Files
from unsupervised_core.types import StoredFile

Tables: TypeAlias = Mapping[str, tuple[StoredFile, ...]]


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

    def current(file: StoredFile) -> StoredFile:
        shown = files.read_table(file, ["cluster", "name", "auto_name"])
        if with_names(shown, given).equals(shown):
            return file
        path = f"segments/{run}/named/{secrets.token_hex(6)}.parquet"
        return files.write_table(path, with_names(files.read_table(file), given))

    return {**tables, "clusters": tuple(map(current, tables["clusters"]))}
