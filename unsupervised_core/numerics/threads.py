"""Map a function over threads. The pieces are fixed first, so no result depends on how many."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from math import inf
from typing import Any, TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use this many threads, the caller's included. By default it uses one."""
    with ThreadPoolExecutor(max(count - 1, 1), thread_name_prefix="unsupervised") as pool:
        token = _pool.set((pool, count))
        try:
            yield
        finally:
            _pool.reset(token)


def parallel_map(step: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Run a step on every piece, and return the results in the pieces' order."""
    current = _pool.get()
    if current is None or len(pieces) < 2:
        return [step(piece) for piece in pieces]
    pool, count = current
    results: list[Any] = [None] * len(pieces)
    waiting = iter(range(len(pieces)))

    def work() -> None:
        for index in waiting:
            results[index] = step(pieces[index])

    token = _pool.set(None)  # A nested `parallel_map` would wait for these busy threads.
    others = [pool.submit(copy_context().run, work) for _ in range(min(count, len(pieces)) - 1)]
    try:
        work()
    finally:
        _pool.reset(token)
        list(waiting)  # after an error or Ctrl-C, leave the others nothing to start
    for other in others:
        if not other.cancel():
            other.result()
    return results


def spans(length: int, size: int) -> list[slice]:
    """Cut `length` rows into consecutive slices of `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def batches_by_size(
    pieces: Iterable[Piece], size: Callable[[Piece], int], limit: int, count: float = inf
) -> list[list[Piece]]:
    """Group consecutive pieces, at most `count` of them, while their sizes fit the limit."""
    batches: list[list[Piece]] = []
    total = 0
    for piece in pieces:
        total += size(piece)
        if not batches or total > limit or len(batches[-1]) >= count:
            batches.append([])
            total = size(piece)
        batches[-1].append(piece)
    return batches
