"""The stage `names`: add `name` and `terms` to the tables `clusters` and `themes`.

A run that keeps the centroids and only adds items keeps the terms too, and reads no item.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.names.given import given_names, with_names
from unsupervised_core.clustering.names.kernels import (
    borrow_terms,
    choose_distinct_terms,
    spell_names,
    word_traits,
)
from unsupervised_core.clustering.names.vocabulary import current_vocabulary, nearest_words
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor, call, grouped_tasks
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.features.words import is_joint
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.modalities.traits import Trait
from unsupervised_core.store.arrays import read_vectors
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment, Tables
from unsupervised_core.types import Integers, StoredFile

# The fewest and the most members that are sampled of a cluster or a theme. To give very many
# the fewest, the whole sample may be so many times what the modality asks for.
_MEMBERS, _MAX_OVERSAMPLING = (8, 400), 4
_GOLDEN = 0.6180339887498949  # Its multiples spread evenly, whatever the pattern of the keys.


@dataclass(frozen=True)
class _Groups:
    """The clusters or the themes."""

    column: str  # of their ids, in their own table and in `items`
    ids: Integers  # in order
    sizes: Integers
    last_terms: list[list[str] | None]  # None if the last run has none on record

    @classmethod
    def of(cls, column: str, table: pa.Table, files: Files, last: Tables) -> Self:
        terms: dict[int, list[str] | None] = {}
        for file in last.get(f"{column}s", ()):
            rows = files.read_table(file, [column, "terms"]).to_pylist()
            terms |= {row[column]: row["terms"] for row in rows}
        ids = table[column].to_numpy()
        return cls(column, ids, table["size"].to_numpy(), list(map(terms.get, ids.tolist())))


@dataclass(frozen=True)
class _NamingPlan:
    files: Files
    modality: Modality
    levels: Sequence[_Groups]
    clean_beginning: Callable[[str, int], str] | None  # of texts that were cleaned for the encoder
    vocabulary: StoredFile | None  # If there is one, a member counts as its nearest word.


def names(context: Context, state: RunState) -> RunState:
    files, last = context.workspace.files, context.plan.previous
    clusters = files.read_table(state.tables["clusters"][0]).sort_by("cluster")
    themes = files.read_table(state.tables["themes"][0])
    levels = [
        _Groups.of(column, table, files, last.tables if last else {})
        for column, table in {"cluster": clusters, "theme": themes}.items()
    ]
    if is_joint(state.features):
        vocabulary = (current_vocabulary(context, state.features),)
        state = replace(state, tables={**state.tables, "vocabulary": vocabulary})
    terms, theme_terms = _terms(context, state, levels)
    by_cluster = dict(zip(clusters["cluster"].to_pylist(), terms, strict=True))
    for own, members in zip(theme_terms, themes["clusters"].to_pylist(), strict=True):
        own += [] if own else borrow_terms([by_cluster[it] for it in members])

    clusters = _with_terms(clusters, "cluster", terms)
    clusters = clusters.add_column(clusters.num_columns - 1, "auto_name", clusters["name"])
    # The commit shows the names that people have given by then. The report needs them now.
    newest = head(files)
    clusters = with_names(clusters, given_names(files, newest.tables if newest else {}))
    written = {
        name: (files.write_table(context.workspace.run_path(f"{name}/00000.parquet"), table),)
        for name, table in {
            "clusters": clusters,
            "themes": _with_terms(themes, "theme", theme_terms),
        }.items()
    }
    return replace(state, tables={**state.tables, **written})


def _with_terms(table: pa.Table, column: str, terms: list[list[str]]) -> pa.Table:
    spelled = spell_names(table[column].to_pylist(), terms, column.title())
    table = table.add_column(1, "name", pa.array(spelled, pa.string()))
    return table.append_column("terms", pa.array(terms, pa.list_(pa.string())))


def _terms(context: Context, state: RunState, levels: list[_Groups]) -> list[list[list[str]]]:
    files, last = context.workspace.files, context.plan.previous
    modality = modality_of(state.features.layout)
    [vocabulary] = state.tables.get("vocabulary", [None])
    if not (vocabulary or modality.naming_column):
        return [[[] for _ in level.ids] for level in levels]
    is_known = all(None not in level.last_terms for level in levels)
    is_known &= bool(last and last.tables.get("vocabulary") == state.tables.get("vocabulary"))
    if last and is_known and set(last.tables["items"]) <= set(state.assignments):
        return [[it or [] for it in level.last_terms] for level in levels]
    cleaner = cleaner_of(files, state.features)
    plan = _NamingPlan(files, modality, levels, cleaner.beginning if cleaner else None, vocabulary)
    pairs = list(zip(state.segments, state.assignments, strict=True))
    samples = grouped_tasks(partial(_sample_members, plan), pairs)
    return Executor().compute([call(_find_terms, plan, at, *samples) for at in range(len(levels))])


def _sample_members(plan: _NamingPlan, pair: tuple[Segment, StoredFile]) -> pa.Table | None:
    """A segment's sampled rows. An item's key decides, so the sample lasts from run to run.

    For each level, a column has the position of a row's group, or -1 if it is not in that sample.
    """
    segment, assignments = pair
    items = plan.files.read_table(assignments, ["key", *(it.column for it in plan.levels)])
    draws = items["key"].to_numpy() * _GOLDEN % 1
    labels = np.full((len(plan.levels), len(items)), -1)
    for found, level in zip(labels, plan.levels, strict=True):
        if len(level.ids):
            each = plan.modality.naming_rows / len(level.ids)
            quota = min(float(np.clip(each, *_MEMBERS)), _MAX_OVERSAMPLING * each)
            at = np.searchsorted(level.ids, items[level.column].to_numpy())
            found[:] = np.where(draws * level.sizes[at] < quota, at, -1)
    if not len(rows := np.flatnonzero((labels >= 0).any(axis=0))):
        return None
    if plan.vocabulary:
        vectors = read_vectors(plan.files, segment.encoded, rows)
        cells = nearest_words(plan.files, plan.vocabulary, vectors)
    else:
        cells = plan.files.read_table(segment.content, [plan.modality.naming_column or ""])[0]
        cells = plan.modality.naming_excerpts(cells.take(rows), plan.clean_beginning)
    columns = {level.column: it[rows] for level, it in zip(plan.levels, labels, strict=True)}
    return pa.table({**columns, "key": items["key"].take(rows), "cells": cells})


def _find_terms(plan: _NamingPlan, number: int, *samples: list[pa.Table | None]) -> list[list[str]]:
    level, tables = plan.levels[number], [it for it in chain(*samples) if it is not None]
    if not (tables and len(level.ids)):
        return [[] for _ in level.ids]
    rows = pa.concat_tables(tables).sort_by([(level.column, "ascending"), ("key", "ascending")])
    starts = np.searchsorted(rows[level.column].to_numpy(), np.arange(len(level.ids) + 1))
    cells = rows["cells"].combine_chunks()
    members = [cells[start:stop] for start, stop in pairwise(starts)]

    def traits_of(groups: Sequence[Sequence[int]]) -> list[list[Trait]]:
        joined = [pa.concat_arrays([members[at] for at in it]) for it in groups]
        if plan.vocabulary:
            return word_traits([it.to_pylist() for it in joined])
        return plan.modality.traits(joined)

    return choose_distinct_terms(traits_of, [it or [] for it in level.last_terms])
