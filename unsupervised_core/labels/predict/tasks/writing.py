"""Write a segment's file of the table `predictions`.

Guesses reach it by post, as `position`, `target` and `confidence`, or are made on the spot.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.labels.predict.encoding import Codebook, Names
from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet, read_labels
from unsupervised_core.store.vectors import read_vectors
from unsupervised_core.types import Floats, Integers, StoredFile


@dataclass(frozen=True)
class Pen:
    """The same for every segment."""

    course: Course
    book: Codebook
    folder: str
    guesser: Callable[[Floats], Guess] | None  # for the rows that the post leaves open
    trust: float  # in the guesses that come after the first mail


@dataclass(frozen=True)
class Written:
    file: StoredFile
    audited: pa.Table  # id, label, predicted, key: the audit's labelled items


def send_guesses(post: ScratchPost, name: str, seats: pa.Table, guess: Guess, segments: int) -> Any:
    """`seats` has each row's `segment` and `position`."""
    columns = {"to": seats["segment"], "position": seats["position"]}
    table = pa.table({**columns, "target": guess.targets, "confidence": guess.confidence})
    return post.send(name, table, segments)


def open_rows(course: Course, book: Codebook, sheet: Sheet, mail: Any) -> tuple[Integers, Integers]:
    """The keys and positions of the rows that need a guess, and have none in the mail."""
    rows = read_labels(course, sheet)
    is_open = np.asarray(_given(book, rows).is_null()) | np.asarray(rows["held"])
    is_open[_open(course, mail)["position"]] = False
    return rows["key"].to_numpy()[is_open], np.flatnonzero(is_open)


def write(pen: Pen, sheet: Sheet, mails: Sequence[Any]) -> Written:
    course, book = pen.course, pen.book
    rows = read_labels(course, sheet)
    given, held = _given(book, rows), np.asarray(rows["held"])
    is_given = np.asarray(given.is_valid())
    guess = _guess(pen, sheet, mails, wanted=~is_given | held)
    guessed = book.labels(np.nan_to_num(guess.targets))
    confidence = np.where(is_given & isinstance(book, Names), np.float32(1), guess.confidence)
    ids = course.files.read_table(sheet.features, ["id"])["id"]
    table = pa.table(
        {
            "id": ids,
            "label": pc.coalesce(given, guessed),
            "confidence": pa.array(confidence, from_pandas=True),
            "key": rows["key"],
        }
    )
    audited = pa.table({"id": ids, "label": given, "predicted": guessed, "key": rows["key"]})
    file = course.files.write_table(f"{pen.folder}/{sheet.number:05d}.parquet", table)
    return Written(file, audited.filter(held & is_given))


def _guess(pen: Pen, sheet: Sheet, mails: Sequence[Any], wanted: Any) -> Guess:
    guess = Guess.of_quantities(np.full(len(wanted), np.nan))
    for turn, mail in enumerate(mails):
        table = _open(pen.course, mail)
        guess.targets[table["position"]] = table["target"]
        guess.confidence[table["position"]] = table["confidence"] * (pen.trust if turn else 1)
    if len(missing := np.flatnonzero(wanted & np.isnan(guess.targets))):
        assert pen.guesser, "the post had a guess for every row"
        made = pen.guesser(read_vectors(pen.course.files, sheet.features)[missing])
        guess.targets[missing] = made.targets
        guess.confidence[missing] = made.confidence * pen.trust
    return guess


def _open(course: Course, mail: Any) -> dict[str, Any]:
    table = None if mail is None else ScratchPost(course.files, course.scratch).open(mail)
    names = "position", "target", "confidence"
    return {it: np.empty(0, np.int64) if table is None else table[it].to_numpy() for it in names}


def _given(book: Codebook, rows: pa.Table) -> pa.Array:
    """People's labels as the table has them. A gap such as NA is no quantity."""
    labels = rows["label"].combine_chunks()
    return labels if isinstance(book, Names) else pa.array(book.targets(labels), from_pandas=True)
