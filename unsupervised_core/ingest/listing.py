"""Record each partition of the input, and find those that the next run need not read.

A partition's stamp covers its version and all that decides how it is parsed, so an equal stamp
promises equal rows. It is skipped if the last run's `items` and `rejects` also hold just as many of
its rows as reading it gave: those tables then stand for it. They don't where a row was rejected
later, as a repeat or by the encoder, where an item was forgotten since, or where --append has kept
a row that the partition no longer has.
"""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

import pyarrow as pa
from pydantic_core import to_json

from unsupervised_core.context import Context, Plan
from unsupervised_core.engine.tasks import map_grouped
from unsupervised_core.ingest.parts import by_source, count_values
from unsupervised_core.ingest.records import Listing
from unsupervised_core.sources import ReadOptions
from unsupervised_core.sources.files.selection import with_item_ids
from unsupervised_core.sources.records import HASH, hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.store.rejects import write_rejects
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile


class RowCounts(NamedTuple):
    """What reading made of one partition's rows."""

    items: int
    rejects: int
    forgotten: int


def stamp_partitions(plan: Plan) -> dict[str, bytes]:
    """By name. A row knows only its partition's name, so there are none if names repeat."""
    layout = plan.features.layout
    partitions = with_item_ids(plan.dataset.partitions, layout)
    if len({it.name for it in plan.dataset.partitions}) < len(plan.dataset.partitions):
        return {}
    options = vars(ReadOptions.of(plan.job, layout))
    options = options | {"columns": sorted(options["columns"])}
    parsed = replace(layout, notes=(), prefixes=(), time_column=None, profiled=())
    parsing = version("unsupervised"), parsed, options
    seed = hash_of(to_json(parsing))
    return {
        it.name: hash_of(seed + ascii((it.name, it.version, it.url, it.root, it.item_id)).encode())
        for it in partitions
        if it.version is not None
    }


def write_partitions(workspace: Workspace, counts: Mapping[bytes, RowCounts]) -> StoredFile | None:
    """Write the counts by stamp, in the order of the input."""
    if not counts:
        return None
    columns = [pa.array(list(counts), HASH), *map(pa.array, zip(*counts.values(), strict=True))]
    table = pa.table(columns, ["stamp", *RowCounts._fields])
    return workspace.files.write_table(workspace.run_path("partitions.parquet"), table)


def find_unchanged(context: Context, stamps: Mapping[str, bytes]) -> dict[str, RowCounts]:
    """The partitions to skip, by name."""
    plan, files, last = context.plan, context.workspace.files, context.plan.previous
    file = last.section(Listing).partitions if last else None
    if not (last and file and plan.keeps_segments):
        return {}
    if plan.features.preparation != last.features.preparation:  # Any text may be embedded again.
        return {}
    recorded = {row.pop("stamp"): RowCounts(**row) for row in files.read_table(file).to_pylist()}
    names = {stamp: name for name, stamp in stamps.items() if stamp in recorded}
    # The order of the partitions decides how equal rows are numbered.
    if not names or list(names) != [it for it in recorded if it in names]:
        return {}
    count = partial(_count_stored, files, frozenset(names.values()))
    items, rejects = Counter[str](), Counter[str]()
    for total, table in (items, "items"), (rejects, "rejects"):
        for found in map_grouped(count, [it for it in last.tables[table] if it.rows]):
            total.update(found)
    return {
        name: recorded[stamp]
        for stamp, name in names.items()
        if recorded[stamp][:2] == (items[name], rejects[name])
    }


def carry_rejects(context: Context, skipped: Mapping[str, RowCounts]) -> list[StoredFile]:
    """The last run's rejects of the skipped partitions."""
    sources = {name: it.rejects for name, it in skipped.items() if it.rejects}
    stored = context.plan.previous.tables["rejects"] if context.plan.previous and sources else ()
    kept = map_grouped(partial(_rejects_of, context.workspace, sources), stored)
    return [file for files in kept for file in files]


def _count_stored(files: Files, names: Container[str], file: StoredFile) -> dict[str, int]:
    counts = count_values(files.read_table(file, ["source"])["source"])
    return {name: count for name, count in counts.items() if name in names}


def _rejects_of(
    workspace: Workspace, sources: Mapping[str, int], file: StoredFile
) -> tuple[StoredFile, ...]:
    rows = workspace.files.read_table(file)
    if (is_kept := by_source(rows, sources) >= 0).all():
        return (file,)
    path = workspace.run_path(f"rejects/kept-{hash_of(file.path.encode()).hex()}.parquet")
    return write_rejects(workspace.files, path, rows.filter(is_kept))
