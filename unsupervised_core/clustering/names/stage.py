"""The stage `names`: add `name`, `auto_name` and `terms` to the table `clusters`.

A run that keeps the centroids and only adds items keeps the terms too, and reads no item.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from unsupervised_core.clustering.names.given import given_names, with_names
from unsupervised_core.clustering.names.kernels import choose_distinct_terms, spell_names
from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.modalities import Modality, modality_of
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers, StoredFile

# The fewest and the most members that are sampled of a cluster. To give very many clusters the
# fewest, the whole sample may be so many times what the modality asks for.
_MEMBERS, _MAX_OVERSAMPLING = (4, 400), 4
_GOLDEN = 0.6180339887498949  # Its multiples spread evenly, whatever the pattern of the keys.


@dataclass(frozen=True)
class _NamingPlan:
    files: Files
    modality: Modality
    ids: Integers  # (k,) in order
    sizes: Integers  # (k,)
    clean_beginning: Callable[[str, int], str] | None  # of texts that were cleaned for the encoder


def names(context: Context, state: RunState) -> RunState:
    files, last = context.workspace.files, context.plan.previous
    [file] = state.tables["clusters"]
    clusters = files.read_table(file).sort_by("cluster")
    ids, sizes = clusters["cluster"].to_numpy(), clusters["size"].to_numpy()
    terms: list[list[str]] = [[] for _ in ids]
    last_terms: dict[int, list[str]] = {}
    for old in last.tables["clusters"] if last else ():
        rows = files.read_table(old, ["cluster", "terms"]).to_pylist()
        last_terms |= {row["cluster"]: row["terms"] for row in rows}
    if last and set(last.tables["items"]) <= set(state.assignments):
        terms = [last_terms[it] for it in ids.tolist()]
    elif column := (modality := modality_of(state.features.layout)).naming_column:
        cleaner = cleaner_of(files, state.features)
        plan = share(
            _NamingPlan(files, modality, ids, sizes, cleaner.beginning if cleaner else None)
        )
        samples = [
            call(_sample_members, plan, segment.content, column, assignments)
            for segment, assignments in zip(state.segments, state.assignments, strict=True)
        ]
        terms = call(_find_terms, plan, last_terms, *samples).compute()

    automatic = pa.array(spell_names(ids.tolist(), terms), pa.string())
    clusters = clusters.add_column(1, "name", automatic).append_column("auto_name", automatic)
    clusters = clusters.append_column("terms", pa.array(terms, pa.list_(pa.string())))
    # The commit shows the names that people have given by then. The report needs them now.
    newest = head(files)
    clusters = with_names(clusters, given_names(files, newest.tables if newest else {}))
    written = files.write_table(context.workspace.run_path("clusters/00000.parquet"), clusters)
    themes = files.read_table(state.tables["themes"][0])
    titles = pa.array([f"Theme {it}" for it in themes["theme"].to_pylist()], pa.string())
    path = context.workspace.run_path("themes/00000.parquet")
    named = {
        "clusters": written,
        "themes": files.write_table(path, themes.add_column(1, "name", titles)),
    }
    return replace(state, tables={**state.tables, **{name: (it,) for name, it in named.items()}})


def _sample_members(
    plan: _NamingPlan, content: StoredFile, column: str, assignments: StoredFile
) -> pa.Table | None:
    """A segment's sampled rows. An item's key decides, so the sample lasts from run to run."""
    each = plan.modality.naming_rows / len(plan.ids)
    quota = min(float(np.clip(each, *_MEMBERS)), _MAX_OVERSAMPLING * each)
    items = plan.files.read_table(assignments, ["key", "cluster"])
    labels = np.searchsorted(plan.ids, items["cluster"].to_numpy())
    draws = items["key"].to_numpy() * _GOLDEN % 1
    if not len(rows := np.flatnonzero(draws * plan.sizes[labels] < quota)):
        return None
    cells = plan.files.read_table(content, [column])[column].take(rows)
    cells = plan.modality.naming_excerpts(cells, plan.clean_beginning)
    return pa.table({"label": labels[rows], "key": items["key"].take(rows), "cells": cells})


def _find_terms(
    plan: _NamingPlan, last_terms: Mapping[int, list[str]], *samples: pa.Table | None
) -> list[list[str]]:
    if not (tables := [it for it in samples if it is not None]):
        return [[] for _ in plan.ids]
    rows = pa.concat_tables(tables).sort_by([("label", "ascending"), ("key", "ascending")])
    starts = np.searchsorted(rows["label"].to_numpy(), np.arange(len(plan.ids) + 1))
    cells = rows["cells"].combine_chunks()
    traits = plan.modality.traits([cells[start:stop] for start, stop in pairwise(starts)])
    return choose_distinct_terms(traits, [last_terms.get(it, []) for it in plan.ids.tolist()])
