"""Move the rows of Arrow tables between tasks, without gathering them anywhere."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

# No task feeds or joins more tables than this. Wider exchanges take several rounds, so the number
# of tasks grows as n log n and not as inputs times outputs.
FAN = 16


def exchange(tables: Sequence[Delayed], outputs: int, by: str) -> list[Delayed]:
    """Send each row to the output that its integer column `by` names.

    The tables share one schema, and there is at least one. An output holds its rows in the order
    of `tables`, whichever workers ran the tasks.
    """
    return _route(list(tables), 0, outputs, by)


def _route(tables: list[Delayed], first: int, end: int, by: str) -> list[Delayed]:
    if end - first == 1:
        return [delayed(_join)(*tables)]
    ways = min(FAN, end - first)
    edges = [first + (end - first) * way // ways for way in range(ways + 1)]
    cuts = [delayed(_cut)(table, by, tuple(edges)) for table in tables]
    outputs = []
    for way, (low, high) in enumerate(pairwise(edges)):
        shares = [cut[way] for cut in cuts]
        if high - low > 1:
            shares = [delayed(_join)(*shares[at : at + ways]) for at in range(0, len(shares), ways)]
        outputs += _route(shares, low, high, by)
    return outputs


def _cut(table: pa.Table, by: str, edges: tuple[int, ...]) -> list[pa.Table]:
    to = table[by].to_numpy()
    # take() copies. A slice would drag the whole table along when it is sent or spilled.
    return [table.take(np.flatnonzero((to >= low) & (to < high))) for low, high in pairwise(edges)]


def _join(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables).combine_chunks()
