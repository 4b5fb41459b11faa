"""Forget items in three commits, so that a kill at any moment leaves a store that opens.

1. The first records the digests of the ids as `pending`. That keeps every active writer from
   committing, since a writer commits only if the record of erasures is as it was at its start.
2. The second names a journal that holds each rewritten file. Readers take files from there.
3. The third clears both, once the journal's files have been moved into place.

Every writer calls `finish` first, which takes the steps that a killed `forget` has left.
"""

import os
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.forgetting.locate import Located, locate, locate_pending
from unsupervised_core.store import erasure
from unsupervised_core.store.blocklist import DIGEST_BYTES, Blocklist, ErasureRecord
from unsupervised_core.store.commits import current, head, try_commit
from unsupervised_core.store.eraser import ErasedItems
from unsupervised_core.store.erasure import Journal
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import HISTORY
from unsupervised_core.store.workspace import mark_as_store
from unsupervised_core.wording import counted

_SHOWN = 10  # ids in a message


@dataclass(frozen=True)
class Erased:
    """What one call of `forget` did.

    Attributes:
        ids: The ids that were given, and are erased now.
        before: The ids that were given, and had been erased earlier.
        equal_rows: Other ids that were erased too, since they derive from the same content.
        copies: The ids of other items with the same content, which stay.
    """

    ids: tuple[str, ...] = ()
    before: tuple[str, ...] = ()
    equal_rows: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()

    def describe(self) -> str:
        lines = []
        if count := len(self.ids) + len(self.equal_rows):
            lines.append(f"Forgot {counted(count, 'item')}.")
        if self.before:
            lines.append(f"Forgotten before: {len(self.before):,} of the ids.")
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

    The other items keep their ids, clusters, labels and splits. Their neighbour lists are filled
    up, and a duplicate group that loses its kept member keeps the nearest copy. A cluster or an old
    run with no item left goes. So do the words, categories, boilerplate and predicted labels that
    came from the erased items alone. The next run refreshes examples, scores and predictions.

    Later runs know the items' rows by salted digests, and reject them without failing the run:

    | Ids come from | Later runs reject | Other items with the same content |
    |---|---|---|
    | A column | Any row with the id | Stay |
    | Files' paths | A file with one of its names, or its content unless a copy stays | Stay |
    | The content | Any row with that content | Are erased too |

    A run that is active meanwhile fails and commits nothing, and a label command starts again. If
    `forget` is killed, the items are in all runs or in none, and the next writer finishes the
    erasure; until then, don't read the store through `latest`. It runs in one process, and needs
    room for a second copy of each file that it rewrites.

    Args:
        store: The store's folder or URL.
        ids: One id or several. Repeating an id that was forgotten before is harmless.

    Raises:
        InputError: The store has never held one of the ids, or no item would be left. Nothing is
            erased then.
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
            located = _locate_or_refuse(files, new)
        except StoreError:
            if current(files) == seen:
                raise
            continue
        mark_as_store(files)
        record = replace(record, pending=tuple(blocklist.digest(it).hex() for it in new))
        if try_commit(files, seen.with_forgotten(record)):
            finish(files, {record.pending: located.items})
            return Erased(new, before, located.equal_rows, located.copies)


def finish(files: Files, known: Mapping[tuple[str, ...], ErasedItems] | None = None) -> None:
    """Finish an erasure that was killed or is under way, if there is one.

    `known` spares the writer that began it from locating the items again, by their pending digests.
    """
    while (seen := erasure.replay(files)) and (record := seen.forgotten) and record.pending:
        from unsupervised_core.forgetting.rewrite import rewrite_store  # It is slow to import.

        journal, is_committed = Journal.begin(files, seen.number), False
        history = files.names(HISTORY)
        try:
            items = (known or {}).get(record.pending) or locate_pending(files, record)
            edited = rewrite_store(files, journal, items, seen)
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


def _locate_or_refuse(files: Files, ids: Collection[str]) -> Located:
    located = locate(files, ids)
    if unknown := [it for it in ids if it not in located.items.ids]:
        raise InputError(
            f"{files.root} has no item {_listed(unknown)} in any run, so nothing was erased. "
            "Take the ids from the table `items`."
        )
    if not located.remaining:
        raise InputError(
            f"{files.root} would have no item left, so nothing was erased. Delete it instead."
        )
    return located


def _listed(ids: Collection[str]) -> str:
    more = len(ids) - _SHOWN
    return ", ".join(f'"{it}"' for it in list(ids)[:_SHOWN]) + f" and {more:,} more" * (more > 0)
