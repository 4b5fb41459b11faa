"""Find identical rows, so that a flood of them costs the search no more than one row does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.neighbors.kernels.quantization import Rows
from unsupervised_core.neighbors.kernels.topk import EMPTY, Lists, insert
from unsupervised_core.numerics.compiled import kernel
from unsupervised_core.numerics.hash_sampling import hash_keys
from unsupervised_core.numerics.threads import parallel_map, spans
from unsupervised_core.types import Floats


@dataclass(frozen=True)
class Copies:
    first: Rows  # (n,) the first row that is identical with each, which may be the row itself
    following: Rows  # (n,) the next identical row, or EMPTY
    ranks: Rows  # (n,) how many identical rows come before each

    @classmethod
    def find(cls, vectors: Floats) -> Copies:
        count, words = len(vectors), vectors.view(np.uint32)
        factors = hash_keys(np.arange(vectors.shape[1]), 0) | np.uint64(1)
        digests = np.empty(count, np.uint64)
        parallel_map(lambda part: _digest(words[part], factors, digests[part]), spans(count, 8192))
        first, ranks = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
        following = np.full(count, EMPTY, np.int32)
        _link(words, digests, first, following, ranks)
        return cls(first, following, ranks)

    def add_to(self, lists: Lists) -> None:
        """Offer each list the copies of the rows that it holds."""
        if self.ranks.any():
            _add_copies(lists, self.following)


@kernel
def _digest(
    words: NDArray[np.uint32], factors: NDArray[np.uint64], out: NDArray[np.uint64]
) -> None:
    for i in range(words.shape[0]):
        total = np.uint64(0)
        for j in range(words.shape[1]):
            total += np.uint64(words[i, j]) * factors[j]
        out[i] = total


@kernel
def _link(
    words: NDArray[np.uint32],
    digests: NDArray[np.uint64],
    first: Rows,
    following: Rows,
    ranks: Rows,
) -> None:
    latest = np.full(2 * len(digests) + 1, EMPTY, np.int32)  # a hash table, with linear probing
    for row in range(len(digests)):
        slot = np.int64((digests[row] >> np.uint64(32)) * np.uint64(len(latest)) >> np.uint64(32))
        while latest[slot] != EMPTY:
            other = latest[slot]
            same = digests[other] == digests[row]
            for j in range(words.shape[1] if same else 0):
                same &= words[other, j] == words[row, j]
            if same:
                first[row], following[other], ranks[row] = first[other], row, ranks[other] + 1
                break
            slot = (slot + 1) % len(latest)
        latest[slot] = row


@kernel
def _add_copies(lists: Lists, following: Rows) -> None:
    for query in range(len(lists)):
        for entry in lists[query].copy():
            row, found = np.int32(entry), np.int32(entry >> 32).view(np.float32)
            for _ in range(lists.shape[1]):
                if row == EMPTY or following[row] == EMPTY:
                    break
                row = following[row]
                insert(lists, query, found, row)
