"""Detect target leakage: find the input columns that repeat or encode the labels.

A training table must leave such columns out, whatever their names. Each column is compared
with a sample of the current labels and a sample of each import, so neither later corrections nor
labels from another file hide it. A column leaks if it matches with a high balanced accuracy, and if
the matches would be too improbable, in bits, for cells drawn at random from that column.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.sql import query
from unsupervised_core.labels.importing.spelling import canonical_form
from unsupervised_core.labels.records import Labels
from unsupervised_core.sources.columns.cells import name_key, name_keys
from unsupervised_core.sources.columns.labels import texts_of
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Segment

MATCHING = 0.9  # Balanced accuracy. It allows for cells that were edited since the import.
MATCHING_FEATURE = 0.98  # An honest yes-or-no feature may well agree with nine labels in ten.
CHANCE = 0.01  # that a few labels equal the cells of some feature, which is then lost
EVIDENCE = 20  # bits: chance gives such a match once in a million columns and imports
SAMPLE_ROWS = 512  # of each import, taken from its classes in turn, four at a time
BACKGROUND_ROWS = 512  # of all items, which show how common each cell is
_COMPARED_CHARS = 200

Pairs = list[tuple[Hashable, Hashable]]  # a label and the same item's cell


@dataclass(frozen=True)
class _LabelSample:
    labels: list[tuple[int, Hashable]]  # key and label
    is_most: bool  # whether the import gave at least half as many labels as the store has


def leaking_columns(
    files: Files,
    manifest: Manifest,
    labels: Labels,
    names: Sequence[str],
    read_inputs: Callable[[Segment], pa.Table],
) -> list[str]:
    """The columns among `names` that repeat the labels or, unless they are features, encode them.

    A feature that merely predicts the label well is what a model is meant to find.
    `read_inputs` returns a segment's input columns, under the same schema for every segment.
    """
    if not (names and (samples := _samples(files, labels))):
        return []
    keys, rows, is_background = _rows(files, manifest, samples, names, read_inputs)
    features = name_keys(column.name for column in manifest.features.layout.columns)
    found = []
    for name in names:
        texts = texts_of(rows[INPUT + name].combine_chunks())
        coded = pc.utf8_slice_codeunits(texts, 0, _COMPARED_CHARS).dictionary_encode()
        values = list(map(_plain, coded.dictionary.to_pylist()))
        cells = ["" if at is None else values[at] for at in coded.indices.to_pylist()]
        background = Counter(it for it, chosen in zip(cells, is_background, strict=True) if chosen)
        cell_of = {key: cell for key, cell in zip(keys, cells, strict=True) if cell != ""}
        for sample in samples:
            pairs = [(label, cell_of[key]) for key, label in sample.labels if key in cell_of]
            # Where they are most of the labels, even a few matches are too many to keep.
            is_enough = sample.is_most and 2 * len(pairs) >= len(sample.labels)
            if name_key(name) in features:
                needed = math.log2(len(features) / CHANCE) if is_enough else EVIDENCE
                leaks = _repeats(pairs, background, needed, MATCHING_FEATURE)
            else:
                leaks = _repeats(pairs, background, 0 if is_enough else EVIDENCE, MATCHING)
                leaks = leaks or _encodes(pairs, background)
            if leaks:
                found.append(name)
                break
    return found


def _plain(text: str) -> Hashable:
    """Without what an import may have changed: case, spacing, a decimal comma, an apostrophe."""
    return canonical_form(text[:_COMPARED_CHARS].lstrip("'").replace(",", "."))


def _repeats(pairs: Pairs, background: Counter[Hashable], needed: float, least: float) -> bool:
    hits = [label == cell for label, cell in pairs]
    return _balanced_accuracy(pairs, hits) >= least and _bits(pairs, hits, background) >= needed


def _encodes(pairs: Pairs, background: Counter[Hashable]) -> bool:
    """Whether each class has a value of its own, as a `team_id` has for each `team`."""
    counts = Counter(pairs)
    codes = {label: cell for (label, cell), _ in reversed(counts.most_common())}
    if not 1 < len(codes) == len(set(codes.values())):
        return False
    # A value that occurs once is a code for anything, and so is the first of several.
    hits = [codes[label] == cell and counts[label, cell] > 1 for label, cell in pairs]
    firsts = [it for it in codes.items() if counts[it] > 1]
    bits = _bits(pairs, hits, background) - _bits(firsts, [True] * len(firsts), background)
    return sum(hits) >= MATCHING * len(pairs) and bits >= EVIDENCE


def _balanced_accuracy(pairs: Pairs, hits: Sequence[bool]) -> float:
    by_label = defaultdict(list)
    for (label, _), hit in zip(pairs, hits, strict=True):
        by_label[label].append(hit)
    return fmean(map(fmean, by_label.values())) if pairs else 0


def _bits(pairs: Pairs, hits: Sequence[bool], background: Counter[Hashable]) -> float:
    """How unlikely the hits are, were the cells drawn at random from their column."""
    total = background.total() + 1
    matched = (cell for (_, cell), hit in zip(pairs, hits, strict=True) if hit)
    return sum(math.log2(total / (background[cell] + 1)) for cell in matched)


def _samples(files: Files, labels: Labels) -> list[_LabelSample]:
    kept: dict[Hashable, pa.Table] = {}
    sizes: Counter[Hashable] = Counter()
    for group, rows in _imports(files, labels):
        sizes[group] += len(rows)
        kept[group] = query(
            """
            select key, label from rows
            order by (row_number() over (partition by label order by hash(key)) - 1) // 4,
                hash(label), key
            limit $size
            """,
            {"size": SAMPLE_ROWS},
            rows=pa.concat_tables([kept.get(group, rows.slice(0, 0)), rows]),
        )
    return [
        _LabelSample(
            [(it["key"], _plain(it["label"])) for it in rows.to_pylist()],
            is_most=2 * sizes[group] >= labels.count,
        )
        for group, rows in kept.items()
    ]


def _imports(files: Files, labels: Labels) -> Iterator[tuple[Hashable, pa.Table]]:
    """Keys and labels, a file at a time: the current ones, and those of each import by its time."""
    for file in labels.live:
        if file.rows:
            yield None, files.read_table(file, ["key", "label"])
    for file in labels.history:
        rows = files.read_table(file, ["key", "label", "time"]).drop_null()
        for time in rows["time"].unique():
            yield time.value, rows.filter(pc.field("time") == time).select(["key", "label"])


def _rows(
    files: Files,
    manifest: Manifest,
    samples: Sequence[_LabelSample],
    names: Sequence[str],
    read_inputs: Callable[[Segment], pa.Table],
) -> tuple[list[int], pa.Table, list[bool]]:
    """The keys and cells of the sampled items and of the background, and which are the latter."""
    wanted = np.unique([key for sample in samples for key, _ in sample.labels])
    step = max(1, manifest.counts.items // BACKGROUND_ROWS)
    random, keys, parts, is_background = np.random.default_rng(0), [], [], []
    for segment in manifest.segments:
        own = files.read_table(segment.content, ["key"])["key"].to_numpy()
        drawn = random.integers(step, size=len(own)) == 0
        taken = drawn | np.isin(own, wanted)
        parts.append(read_inputs(segment).select([INPUT + it for it in names]).filter(taken))
        keys += own[taken].tolist()
        is_background += drawn[taken].tolist()
    return keys, pa.concat_tables(parts), is_background
