"""Narrow a search to the new items, and to the old groups that these may join.

Those are the groups of the old items that lie near a new item or have its hash. An old item
without a copy counts as a group of one. Of the other old items, only the hashes are read.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.tasks.candidates import near_pairs
from unsupervised_core.duplicates.tasks.exact import read_hashes
from unsupervised_core.duplicates.tasks.search import (
    DuplicateSearch,
    OlderItems,
    SearchInput,
    SearchRunner,
)
from unsupervised_core.engine.sql import find_rows
from unsupervised_core.types import Integers, StoredFile


def narrow(runner: SearchRunner) -> SearchRunner:
    """Add those groups to the scope, and keep just the segments whose tables may change."""
    assert runner.search.scope
    if runner.search.finds_nothing or all(it.stored for it in runner.segments):
        return replace(runner, segments=[it for it in runner.segments if not it.has_old_items])
    hashes = runner.map(_new_hashes, [it for it in runner.segments if not it.stored])
    keys = np.concatenate(
        [runner.search.scope.groups, *runner.map(_near_keys, runner.graph, shared=[runner.older])]
    )
    found = runner.map(_groups_of, runner.segments, shared=[keys, pa.concat_tables(hashes)])
    scope = runner.search.scope._replace(groups=np.unique(np.concatenate(found)))
    runner = replace(runner, search=replace(runner.search, scope=scope))
    kept = [it for it in runner.segments if it.has_old_items]
    idle = set(compress(kept, runner.map(_is_idle, kept)) if len(scope.groups) else kept)
    return replace(runner, segments=[it for it in runner.segments if it not in idle])


def _keys_and_hashes(search: DuplicateSearch, segment: SearchInput) -> pa.Table:
    """A `hash` that exact copies share. The content's own serves in place of a costly one."""
    if search.matcher.hashes_cells and not search.matcher.vectors_vary:
        return search.files.read_table(segment.content, ["key", "hash"])
    rows = read_hashes(search, segment)
    return pa.table({"key": rows["key"], "hash": rows["exact_hash"]})


def _new_hashes(search: DuplicateSearch, segment: SearchInput) -> pa.Table:
    return _keys_and_hashes(search, segment).filter(search.in_scope(segment))


def _near_keys(search: DuplicateSearch, file: StoredFile, older: OlderItems | None) -> Integers:
    return np.unique(near_pairs(search, search.read_lists(file), older)[1])


def _groups_of(
    search: DuplicateSearch, segment: SearchInput, keys: Integers, hashes: pa.Table
) -> Integers:
    rows = _keys_and_hashes(search, segment)
    is_hit = np.isin(rows["key"], keys) | (find_rows(hashes, "hash", rows["hash"]) >= 0)
    groups = search.last_groups(segment)[is_hit] if is_hit.any() else keys[:0]
    return np.unique(groups[groups >= 0])


def _is_idle(search: DuplicateSearch, segment: SearchInput) -> bool:
    return not search.in_scope(segment).any()
