"""Forget items, in three commits, so that a kill at any moment leaves a store that opens.

The first records digests of the ids, and keeps every writer that is at work from committing. The
second names a journal that holds each rewritten file. The third says that those are in place.
"""

import os
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.forgetting.targets import Targets, locate, stored_ids
from unsupervised_core.store import erasure
from unsupervised_core.store.blocklist import DIGEST_BYTES, Blocklist, ErasureRecord
from unsupervised_core.store.commits import current, head, try_commit
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import HISTORY
from unsupervised_core.store.workspace import mark_as_store

_SHOWN = 10  # ids in a message


@dataclass(frozen=True)
class Erased:
    """What one call of `forget` did. Each field holds ids."""

    ids: tuple[str, ...] = ()  # those that were given, and are erased now
    before: tuple[str, ...] = ()  # those that were given, and had been erased earlier
    equal_rows: tuple[str, ...] = ()  # erased too, since their ids derive from the same content
    copies: tuple[str, ...] = ()  # other items with the same content, which stay

    def describe(self) -> str:
        lines = []
        if count := len(self.ids) + len(self.equal_rows):
            lines.append(f"Forgot {count:,} item{'s' * (count != 1)}.")
        if self.before:
            lines.append(f"ErasureRecord before: {len(self.before):,} of the ids.")
        if self.equal_rows:
            lines.append(
                f"That includes {len(self.equal_rows):,} with equal content, since ids derive "
                "from the content in this store."
            )
        if self.copies:
            lines.append(
                f"Other items have the same content, and stay: {_listed(self.copies)}. "
                "Forget them too if it must go."
            )
        return "\n".join(lines)


@checked
def forget(store: str | os.PathLike[str], ids: str | Sequence[str]) -> Erased:
    """Erase items for good, from every run and from people's work, and keep them from returning.

    An id that the store has never held is an error, and nothing is erased then.
    """
    files = Files.at(store)
    given = list(dict.fromkeys([ids] if isinstance(ids, str) else map(str, ids)))
    if not given:
        raise InputError("No id was given, so nothing was erased. Name the items to forget.")
    while True:
        finish(files)
        seen = current(files)
        record = seen.forgotten or ErasureRecord(secrets.token_hex(DIGEST_BYTES))
        if record.pending:
            continue
        blocklist = Blocklist.read(files, record)
        known = dict(zip(given, blocklist.contains(given), strict=True))
        new, before = (tuple(it for it in given if known[it] == was) for was in (False, True))
        if not new:
            erasure.sweep(files)
            return Erased(before=before)
        try:
            targets = _checked(files, new)
        except StoreError:
            if current(files) == seen:
                raise
            continue
        mark_as_store(files)
        record = replace(record, pending=tuple(blocklist.digest(it).hex() for it in new))
        if try_commit(files, seen.with_forgotten(record)):
            _finish(files, {record.pending: targets})
            return Erased(new, before, targets.equal_rows, targets.copies)


def finish(files: Files) -> None:
    """Finish an erasure that was killed, or is still at work. Every writer does this first."""
    _finish(files, {})


def _finish(files: Files, located: dict[tuple[str, ...], Targets]) -> None:
    while (seen := erasure.replay(files)) and (record := seen.forgotten) and record.pending:
        from unsupervised_core.forgetting.records import rewrite_store  # It is slow to import.

        journal, is_committed = Journal.begin(files, seen.number), False
        history = files.names(HISTORY)
        try:
            targets = located.get(record.pending) or locate(files, _pending_ids(files, record))
            edited = rewrite_store(files, journal, targets, seen)
            journal.save()
            is_committed = True  # A write may arrive although it fails.
            is_committed = bool(try_commit(files, edited))
        except Exception:
            # Another writer may have finished the same erasure, or a prune have removed a run.
            if (head(files), files.names(HISTORY)) == (seen, history):
                raise
        finally:
            if not is_committed:
                files.remove(journal.folder)


def _pending_ids(files: Files, record: ErasureRecord) -> set[str]:
    pending = Blocklist(bytes.fromhex(record.salt), frozenset(map(bytes.fromhex, record.pending)))
    return {it for ids in stored_ids(files) for it in compress(ids, pending.contains(ids))}


def _checked(files: Files, ids: Collection[str]) -> Targets:
    targets = locate(files, ids)
    if unknown := [it for it in ids if it not in targets.ids]:
        raise InputError(
            f"{files.root} has no item {_listed(unknown)} in any run, so nothing was erased. "
            "Take the ids from the table `items`."
        )
    if not targets.remaining:
        raise InputError(
            f"{files.root} would have no item left, so nothing was erased. Delete it instead."
        )
    return targets


def _listed(ids: Collection[str]) -> str:
    more = len(ids) - _SHOWN
    return ", ".join(f'"{it}"' for it in list(ids)[:_SHOWN]) + f" and {more:,} more" * (more > 0)
