"""Sample each segment's cells, and make the table `profiles` of the sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.engine.tasks import call, grouped_tasks
from unsupervised_core.modalities.content import read_cells
from unsupervised_core.numerics.hash_sampling import hash_uniform
from unsupervised_core.profiles.kernels import Comparison, compare_categories, compare_numbers
from unsupervised_core.profiles.tables import SCHEMA
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns import cells, numbers
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import Column, Doubles, Integers, StoredFile

_FALSE_ALARMS = 0.01  # a bound on the chance that a cluster of random items has a distinctive row
_MIN_SCORE = 0.05  # Among many items, even a dull difference is significant.
_VALUE_LENGTH = 100  # characters


@dataclass(frozen=True)
class _Sampling:
    files: Files
    columns: Sequence[Column]
    ids: Integers  # (k,) in order
    sizes: Integers  # (k,)
    rates: Doubles  # (k,) a member's chance to be sampled


def profile(
    files: Files,
    columns: Sequence[Column],
    clusters: pa.Table,
    segments: Sequence[Segment],
    items: Sequence[StoredFile],
) -> Delayed:
    """The task that yields the table. `clusters` has their `cluster` and `size`."""
    ids, sizes = (clusters.sort_by("cluster")[it].to_numpy() for it in ("cluster", "size"))
    # Small clusters are sampled at a higher rate, which at most doubles the sample.
    rates = SIZES.profile_cells / len(columns) / np.minimum(sizes.sum(), len(ids) * sizes)
    plan = _Sampling(files, columns, ids, sizes, rates)
    pairs = [(it.content, file) for it, file in zip(segments, items, strict=True)]
    return call(_tabulate, plan, *grouped_tasks(partial(_sample, plan), pairs, pa.concat_tables))


def _sample(plan: _Sampling, segment: tuple[StoredFile, StoredFile]) -> pa.Table:
    """The sampled rows' labels, and then their cells as numbers or texts."""
    content, items = segment
    keys, clusters = (it.to_numpy() for it in plan.files.read_table(items, ["key", "cluster"]))
    labels = np.searchsorted(plan.ids, clusters)
    rows = np.flatnonzero(hash_uniform(keys, 0) <= plan.rates[labels])
    found = read_cells(plan.files, content, [it.name for it in plan.columns])
    parsed = [
        numbers.parse(array.take(rows), it).values
        if it.role == "number"
        else cells.as_text(array.take(rows))
        for it, array in zip(plan.columns, found, strict=True)
    ]
    return pa.table({str(at): it for at, it in enumerate([labels[rows], *parsed])})


def _tabulate(plan: _Sampling, *parts: pa.Table) -> pa.Table:
    first, *arrays = pa.concat_tables(parts).columns
    labels = first.to_numpy()
    weights = plan.sizes / np.maximum(np.bincount(labels, minlength=len(plan.ids)), 1)
    tables = [SCHEMA.empty_table()]
    for column, array in zip(plan.columns, arrays, strict=True):
        found = _compare(labels, array.combine_chunks(), weights)
        is_clear = found["evidence"] >= np.log(len(plan.columns) / _FALSE_ALARMS)
        found |= {
            "cluster": plan.ids[found["label"]],
            "column": np.full(len(is_clear), column.name, object),
            "score": found["score"].round(6),  # so that rounding errors decide no tie
            "distinctive": is_clear & (found["score"] >= _MIN_SCORE),
        }
        tables.append(
            pa.table([found.get(it, [None] * len(is_clear)) for it in SCHEMA.names], SCHEMA)
        )
    order = [("cluster", "ascending"), ("distinctive", "descending"), ("score", "descending")]
    return pa.concat_tables(tables).sort_by(order)


def _compare(labels: Integers, array: pa.Array, weights: Doubles) -> Comparison:
    if pa.types.is_floating(array.type):
        values = array.to_numpy()
        if len(np.unique(values[np.isfinite(values)])) > 2:
            return compare_numbers(labels, values, weights)
        array = cells.as_text(array)  # The median of a flag tells little.
    codes, categories = _encode(array)
    found = compare_categories(labels, codes, weights)
    return found | {"value": np.array(categories, object)[found["code"]]}


def _encode(texts: pa.Array) -> tuple[Integers, list[str]]:
    """Number the categories, each under its commonest spelling. A missing one gets -1."""
    encoded = texts.fill_null("").dictionary_encode()
    indices, spellings = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    codes, counts = np.full(len(spellings), -1), np.bincount(indices).tolist()
    usual: dict[str, tuple[int, str]] = {}
    for at in sorted(range(len(spellings)), key=lambda it: (-counts[it], spellings[it])):
        if plain := cells.plain_category(spellings[at][:_VALUE_LENGTH]):
            codes[at] = usual.setdefault(cells.category_key(plain), (len(usual), plain))[0]
    return codes[indices], [spelling for _, spelling in usual.values()]
