"""Spread a step over threads. The pieces are fixed beforehand, so no result depends on how many."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_team: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("team", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let `each` use this many threads, the caller's included. Outside, it uses only that one."""
    with ThreadPoolExecutor(max(count - 1, 1), thread_name_prefix="unsupervised") as pool:
        token = _team.set((pool, count))
        try:
            yield
        finally:
            _team.reset(token)


def each(step: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Run a step on every piece, and return the results in the pieces' order."""
    team = _team.get()
    if team is None or len(pieces) < 2:
        return [step(piece) for piece in pieces]
    pool, count = team
    results: list[Any] = [None] * len(pieces)
    waiting = iter(range(len(pieces)))

    def work() -> None:
        for index in waiting:
            results[index] = step(pieces[index])

    others = [pool.submit(work) for _ in range(min(count, len(pieces)) - 1)]
    token = _team.set(None)  # a step that calls `each` itself would wait for these busy threads
    try:
        work()
    finally:
        _team.reset(token)
        list(waiting)  # after an error or Ctrl-C, leave the others nothing to start
    for other in others:
        if not other.cancel():
            other.result()
    return results


def spans(length: int, size: int) -> list[slice]:
    """Cut `length` rows into runs of `size`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
