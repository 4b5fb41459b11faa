"""Confirms that two items which lie close together are duplicates.

Vectors only propose pairs. As in record linkage, each candidate then gets a *blocking key*, which
two duplicates must share, and pairs within a block are compared by their *detail*.

A strict matcher looks for copies, of which one can be dropped without loss. Any other looks for
near duplicates, which must share a split. Every copy is a near duplicate.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.sources.records import hash_of
from unsupervised_core.store.files import Files
from unsupervised_core.types import Integers, StoredFile

if TYPE_CHECKING:
    from unsupervised_core.modalities.base import Modality

PairTest: TypeAlias = Callable[[int, int], bool]  # of two rows: the one to keep, and another
DryRun: TypeAlias = Callable[[PairTest], object]


@dataclass(frozen=True)
class Matcher:
    """The duplicate tests of one modality. By default it asks `Modality.are_copies`.

    The methods take a segment's `content` file, and its `signatures` file if it has one. A
    signature is something costly to compute about an item, which later runs reuse.
    """

    modality: Modality
    files: Files
    strict: bool = True
    compared: Sequence[str] = ()  # input columns that feed no feature, but are equal in two copies
    ignored: Sequence[str] = ()  # row numbers and load times, even among the features

    # The cosine distance within which a model puts copies. Set it only if near duplicates too are
    # confirmed on the content, since under some models it takes in most of an item's neighbours.
    copy_distance: ClassVar[float | None] = None
    # If this column of the content is unchanged, the last run's comparisons of an item still hold.
    change_column: ClassVar[str] = "hash"
    # Columns of `describe` that say which copy to keep, the largest first. Then the oldest stays.
    keep_by: ClassVar[tuple[str, ...]] = ()
    # The progress message while signatures are made; None if the modality has none.
    signature_step: ClassVar[str | None] = None
    # Set if the signatures come from `signature_of`, and not from `content_signatures`.
    signature_type: ClassVar[pa.DataType | None] = None

    @property
    def all_distinct(self) -> bool:
        """Whether it is known in advance that no item is a copy of another."""
        return False

    @property
    def vectors_vary(self) -> bool:
        """Whether items of one exact hash may have different vectors."""
        return False

    @property
    def same_as_strict(self) -> bool:
        """Whether the near duplicates are just the copies that this strict matcher has found."""
        return False

    @property
    def compares_columns(self) -> bool:
        """Whether `vote` and `choose_columns` must find the `compared` and `ignored` columns."""
        return False

    @property
    def hashes_cells(self) -> bool:
        """Whether `exact_hashes` reads and hashes cells, so that its result is worth keeping."""
        return False

    def vote(self, content: StoredFile, items: int) -> Counter[str]:
        """A segment's evidence for ignoring each input column. `items` counts all segments."""
        return Counter()

    def choose_columns(
        self, votes: Iterable[Counter[str]]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The `compared` and the `ignored` columns, from the votes of all segments."""
        return (), ()

    def continuous_dims(self, dims: int) -> int:
        """In how many of the features' dimensions distinct items can come near by chance."""
        return dims

    def content_signatures(self, rows: pa.Table) -> dict[str, pa.Array]:
        """The columns of the signatures file, from the column `content`."""
        raise NotImplementedError

    def signature_of(self, value: Any) -> bytes:
        """The signature of one loaded item."""
        raise NotImplementedError

    def exact_hashes(self, content: StoredFile, signatures: StoredFile | None) -> pa.Array | None:
        """Hashes whose equality makes items duplicates outright; None to use the content's own."""
        return None

    def is_tiny(self, signatures: StoredFile) -> NDArray[np.bool_]:
        """The items with so little detail that a copy must lie much nearer than usual."""
        return np.zeros(signatures.rows, bool)

    def defects(self, signatures: StoredFile) -> pa.ListArray | None:
        """The column `defects` of `items`, if the signatures tell of any."""
        return None

    def count_defects(self, signatures: StoredFile) -> dict[str, int]:
        found = self.defects(signatures)
        return {} if found is None else dict(sorted(Counter(found.flatten().to_pylist()).items()))

    def describe(
        self, content: StoredFile, signatures: StoredFile | None, positions: Integers
    ) -> dict[str, pa.Array]:
        """The columns `block` and `detail` of some rows, and any others that `confirm` needs."""
        details = self.read_content(content, positions) if self.strict else None
        return candidate_columns(len(positions), details=details)

    @contextmanager
    def confirm(self, rows: pa.Table, dry_run: DryRun | None = None) -> Iterator[PairTest]:
        """Give a test for two of these described rows that share a block.

        `dry_run` does the caller's work with any test. A matcher that must fetch files can call it
        with a cheaper one first, to learn which files will be needed.
        """
        yield self.pair_test(rows["detail"]) or (lambda kept, other: True)

    def pair_test(self, details: pa.ChunkedArray) -> PairTest | None:
        """The test of two rows by their details; None if vectors and blocks settle the matter."""

        def are_copies(*pair: int) -> bool:
            return self.modality.are_copies(*(details[it].as_py().decode() for it in pair))

        return are_copies if self.strict else None

    def read_content(self, content: StoredFile, positions: Integers) -> pa.Array:
        column = self.files.read_table(content, ["content"])["content"]
        return column.take(positions).combine_chunks()


def candidate_columns(
    count: int, keys: Iterable[object] | None = None, details: pa.Array | None = None
) -> dict[str, pa.Array]:
    """The result of `Matcher.describe`. Without blocking keys, all rows share one block."""
    blocks = np.zeros(count, np.int64)
    if keys is not None:
        blocks = np.frombuffer(b"".join(hash_of(repr(it).encode())[:8] for it in keys), np.int64)
    details = pa.nulls(count) if details is None else details
    return {"block": pa.array(blocks), "detail": details.cast(pa.large_binary())}
