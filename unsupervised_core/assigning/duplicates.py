"""Find the stored item that a new one duplicates, by the tests of the store's own `Matcher`.

As in a run, equal exact hashes settle the matter, and otherwise the matcher must confirm one of the
neighbours within the threshold. The stored hashes are sorted once, and then stay in the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from unsupervised_core.duplicates.records import RULES, Findings
from unsupervised_core.ingest.id_matching import hash_prefixes
from unsupervised_core.modalities import Matcher, PairTest, modality_of
from unsupervised_core.neighbors.item_search import ItemIndex
from unsupervised_core.neighbors.search import Hits
from unsupervised_core.numerics.threads import spans
from unsupervised_core.sources.columns.cells import name_keys
from unsupervised_core.sources.records import INPUT
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers, StoredFile

_NONE = -1  # in place of a key
_SEGMENTS_PER_LOOKUP = 16  # whose hashes are one sorted array, of at most 16 MB


def find_duplicates(
    index: ItemIndex, findings: Findings, items: pa.Table, hits: Hits
) -> dict[str, pa.Array]:
    """The columns `duplicate_of` and `near_duplicate_of`. `items` have their signatures."""
    modality = modality_of(index.manifest.features.layout)
    # A test set may lack its labels, so a column that the items lack tells nothing apart.
    present = name_keys(it.removeprefix(INPUT) for it in items.column_names)
    compared = tuple(it for it in findings.columns.compared if it in present)
    strict = modality.matcher(index.files, compared=compared, ignored=findings.columns.ignored)
    keys = _Search(index, findings, strict, items).run(hits, np.full(len(items), _NONE))
    copies = near = _ids(index, keys)
    if not strict.same_as_strict:
        loose = replace(strict, strict=False, compared=())
        near = _ids(index, _Search(index, findings, loose, items).run(hits, keys))
    if strict.all_distinct:
        copies = pc.if_else(pc.not_equal(items["id"], copies).fill_null(False), None, copies)
    return {"duplicate_of": copies, "near_duplicate_of": near}


def _ids(index: ItemIndex, keys: Integers) -> pa.Array:
    if not (is_found := keys != _NONE).any():
        return pa.nulls(len(keys), pa.string())
    ids = index.take(index.manifest.tables["items"], keys[is_found], ["id"])["id"]
    return ids.take(pa.array(np.cumsum(is_found) - 1, mask=~is_found))


@dataclass(frozen=True)
class _OneTable(Files):
    """Lets a matcher read rows in memory as if they were each of a segment's files."""

    table: pa.Table = field(compare=False)

    def read_table(self, file: StoredFile, columns: Sequence[str] | None = None) -> pa.Table:
        return self.table if columns is None else self.table.select(columns)

    def schema(self, file: StoredFile) -> pa.Schema:
        return self.table.schema


@dataclass(frozen=True)
class _Search:
    index: ItemIndex
    findings: Findings
    matcher: Matcher
    items: pa.Table

    def run(self, hits: Hits, known: Integers) -> Integers:
        """The key of each item's duplicate, where none is `known` yet."""
        keys = np.where(known == _NONE, self._equal(), known)
        is_near = hits.distances <= self.findings.duplicate_distance
        rows, ranks = np.nonzero(is_near & (keys == _NONE)[:, None])
        if len(rows):
            for row, key in self._confirmed(rows, hits.keys[rows, ranks]).items():
                keys[row] = key
        return keys

    def _stored(self, number: int) -> tuple[Matcher, StoredFile, StoredFile | None]:
        """What reads a segment, and its files of content and of signatures."""
        signatures = self.findings.signatures[number].file if self._has_signatures else None
        return self.matcher, self.index.manifest.segments[number].content, signatures

    def _new(self) -> tuple[Matcher, StoredFile, StoredFile | None]:
        file = StoredFile("", len(self.items), 0)
        matcher = replace(self.matcher, files=_OneTable("", self.items))
        return matcher, file, file if self._has_signatures else None

    @property
    def _has_signatures(self) -> bool:
        return bool(self.findings.signatures) and self.findings.rules == RULES

    def _equal(self) -> Integers:
        """The oldest stored item with each item's exact hash."""
        wanted, found = _exact_hashes(*self._new()), np.full(len(self.items), _NONE)
        for span in spans(len(self.index.manifest.segments), _SEGMENTS_PER_LOOKUP):
            name = "exact hashes", self.matcher.strict, self.matcher.compared, span.start
            hashes, keys = self.index.files.cached(name, partial(self._sorted_hashes, span))
            at = np.searchsorted(hashes, wanted).clip(max=len(hashes) - 1)
            is_older = (hashes[at] == wanted) & ((found == _NONE) | (keys[at] < found))
            found[is_older] = keys[at[is_older]]
        return found

    def _sorted_hashes(self, segments: slice) -> tuple[NDArray[np.uint64], Integers]:
        files, parts = self.index.files.source, []  # What is read here is not needed again.
        for matcher, content, signatures in map(self._stored, range(segments.start, segments.stop)):
            own = _exact_hashes(replace(matcher, files=files), content, signatures)
            parts.append((own, files.read_table(content, ["key"])["key"].to_numpy()))
        hashes, keys = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((keys, hashes))
        return hashes[order], keys[order]

    def _confirmed(self, rows: Integers, keys: Integers) -> dict[int, int]:
        """Of the pairs of an item's row and a stored key, each row's first that passes."""
        (own_rows, new), (own_keys, old) = (
            np.unique(it, return_inverse=True) for it in (rows, keys)
        )
        stored = self.index.gather(own_keys, lambda it, at: _describe(*self._stored(it), at))
        own = _describe(*self._new(), own_rows)
        if "payload" in self.items.column_names:
            own = own.append_column("payload", self.items["payload"].take(own_rows))
        both, new = pa.concat_tables([stored, own], promote_options="default"), new + len(stored)
        blocks = both["block"].to_numpy()
        keep_by = both.select([it for it in self.matcher.keep_by if it in both.column_names])
        rank = [tuple(it.values()) for it in keep_by.to_pylist()] or [()] * len(both)

        def passing(test: PairTest) -> dict[int, int]:
            found: dict[int, int] = {}
            for at in np.flatnonzero(blocks[old] == blocks[new]):
                # A test takes the item to keep first: the larger image, or else the older item.
                pair = sorted((int(old[at]), int(new[at])), key=rank.__getitem__, reverse=True)
                if rows[at] not in found and test(*pair):
                    found[rows[at]] = keys[at]
            return found

        with self.matcher.confirm(both, passing) as test:
            return passing(test)


def _exact_hashes(
    matcher: Matcher, content: StoredFile, signatures: StoredFile | None
) -> NDArray[np.uint64]:
    if (hashes := matcher.exact_hashes(content, signatures)) is None:
        hashes = matcher.files.read_table(content, ["hash"])["hash"]
    return hash_prefixes(pa.table({"hash": hashes})["hash"])


def _describe(
    matcher: Matcher, content: StoredFile, signatures: StoredFile | None, positions: Integers
) -> pa.Table:
    columns = matcher.describe(content, signatures, positions)
    if "content" in columns:  # It is loaded again, and checked against its hash.
        columns["hash"] = matcher.files.read_table(content, ["hash"])["hash"].take(positions)
    return pa.table(columns)
