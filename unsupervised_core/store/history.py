"""A store's past: its runs, pruned or not, and the attempts that failed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import islice
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from unsupervised_core.errors import InputError, NewerFormatError, StoreError, UnsupervisedError
from unsupervised_core.store.commits import Commit, commit_numbers, head, read_commit
from unsupervised_core.store.files import Files, is_missing
from unsupervised_core.store.manifest import Manifest, read_manifest
from unsupervised_core.store.workspace import RUN_ID, is_store, new_id
from unsupervised_core.urls import without_secrets

HISTORY = "history"
FAILURE = re.compile(rf"({RUN_ID.pattern})\.failed\.json")
MESSAGE_CHARS = 2_000  # An error may quote a whole cell.


@dataclass(frozen=True)
class Attempt:
    """One line of the history. What is not known is None."""

    run: str
    status: Literal["committed", "failed"]
    finished: datetime
    seconds: float | None = None
    items: int | None = None
    items_new: int | None = None
    items_removed: int | None = None
    clusters: int | None = None
    pruned: bool = False
    message: str | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"finished": self.finished.isoformat(timespec="seconds")}


_JSON = TypeAdapter(Attempt)


def history(files: Files, limit: int | None = 10) -> list[Attempt]:
    """The last runs and failed attempts, newest first. It reads about three files for each."""
    commits = list(islice(_one_of_each_run(files), limit))
    failed = list(filter(FAILURE.fullmatch, files.names(HISTORY)))[::-1][:limit]
    attempts = [
        *files.each(partial(_committed, files), commits),
        *files.each(partial(_read, files), failed),
    ]
    runs = {commit.run for commit in commits}
    # A run that was interrupted may have committed all the same.
    known = [it for it in attempts if it and (it.status == "committed" or it.run not in runs)]
    return sorted(known, key=lambda it: it.finished, reverse=True)[:limit]


def last_good_age(files: Files) -> timedelta | None:
    """The time since the current run committed. Naming a cluster doesn't renew it."""
    commit = head(files)
    return max(timedelta(), datetime.now(UTC) - commit.finished) if commit else None


def record_failure(
    files: Files, error: BaseException, started: datetime, run: str | None = None
) -> None:
    """Record a failed attempt, if the store exists and can be written."""
    now = datetime.now(UTC)
    seconds = round((now - started).total_seconds(), 3)
    attempt = Attempt(run or new_id(started), "failed", now, seconds, message=message_of(error))
    with suppress(StoreError):
        if is_store(files) and not _is_newer(files):
            _write(files, f"{attempt.run}.failed.json", attempt)


def _is_newer(files: Files) -> bool:
    try:
        head(files)
    except StoreError as error:  # That a commit is damaged is worth recording.
        return isinstance(error, NewerFormatError)
    return False


def message_of(error: BaseException) -> str:
    """Say why a run failed, briefly and with no address's secrets."""
    if not isinstance(error, Exception):
        return "The run was interrupted."
    text = str(error)[: 2 * MESSAGE_CHARS]
    if not isinstance(error, UnsupervisedError):
        text = f"{type(error).__name__}: {text}"
    text = without_url_secrets(text).encode(errors="backslashreplace").decode()
    return text if len(text) <= MESSAGE_CHARS else f"{text[: MESSAGE_CHARS - 1]}…"


def without_url_secrets(text: str) -> str:
    """Take the secrets out of every address in a text."""
    return re.sub(r"://\S+|https?://\S+", lambda it: without_secrets(it[0]), text)


def record_pruned(files: Files, commit: Commit, manifest: Manifest) -> None:
    """Save a run's line of the history, before the manifest that it comes from is deleted."""
    _write(files, f"{commit.run}.json", replace(_attempt(commit, manifest), pruned=True))


def redact_failures(files: Files, redact: Callable[[str], str]) -> None:
    """Rewrite the messages of failed attempts, which may quote an item."""
    for name in filter(FAILURE.fullmatch, files.names(HISTORY)):
        attempt = _read(files, name)
        if attempt and attempt.message and (message := redact(attempt.message)) != attempt.message:
            _write(files, name, replace(attempt, message=message))


def was_pruned(files: Files, run: str) -> bool:
    return files.exists(f"{HISTORY}/{run}.json")


def open_manifest(files: Files, run: str) -> Manifest:
    """Read a committed run's manifest, or say that the run was pruned."""
    try:
        return read_manifest(files, run)
    except StoreError as error:
        if is_missing(error) and (last := head(files)) and last.run != run:
            raise InputError(
                f"Run {run} of {files.root} was pruned, and its tables are gone. "
                "`unsupervised status` lists the runs that are left."
            ) from None
        raise


def _one_of_each_run(files: Files) -> Iterator[Commit]:
    """A commit of each run, newest first. Exponential search skips a run's other commits."""
    numbers = commit_numbers(files)[::-1]
    commit = cache(lambda back: read_commit(files, numbers[back]))
    at = 0
    while at < len(numbers):
        yield commit(at)
        run, step = commit(at).run, 1
        while at + step < len(numbers) and commit(at + step).run == run:
            step *= 2
        among = range(at + step // 2 + 1, min(at + step, len(numbers)))
        at = among.start + bisect_left(among, True, key=lambda back: commit(back).run != run)


def _committed(files: Files, commit: Commit) -> Attempt:
    try:
        return _attempt(commit, read_manifest(files, commit.run))
    except StoreError as error:
        bare = Attempt(commit.run, "committed", commit.finished)
        if is_missing(error):
            return _read(files, f"{commit.run}.json") or replace(bare, pruned=True)
        return replace(bare, message=str(error))


def _attempt(commit: Commit, manifest: Manifest) -> Attempt:
    counts = manifest.counts
    return Attempt(
        run=commit.run,
        status="committed",
        finished=commit.finished,
        seconds=round((commit.finished - manifest.started).total_seconds(), 3),
        items=counts.items,
        items_new=counts.items_new,
        items_removed=counts.items_removed,
        clusters=counts.clusters,
    )


def _write(files: Files, name: str, attempt: Attempt) -> None:
    files.write_bytes(f"{HISTORY}/{name}", _JSON.dump_json(attempt, indent=1))


def _read(files: Files, name: str) -> Attempt | None:
    try:
        return _JSON.validate_json(files.read_if_present(f"{HISTORY}/{name}") or b"")
    except ValidationError:  # A lost line must not hide the others.
        return None
