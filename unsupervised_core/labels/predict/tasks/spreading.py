"""Spread labels over the graph's parts, which swap the scores along their borders now and then."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.predict.kernels.spreading import Classes, Range, Scores, sweep
from unsupervised_core.labels.predict.tasks.graph import ROW_BITS, Site, lay_out, row_of
from unsupervised_core.labels.predict.tasks.label_counts import Sheet
from unsupervised_core.labels.predict.tasks.training_set import Lessons
from unsupervised_core.labels.predict.tasks.writing import send_guesses
from unsupervised_core.store.shards import from_points, to_points
from unsupervised_core.types import StoredFile

_SWEEPS = 32  # From 20 to 60, the accuracy hardly changes.
# Parts swap scores between rounds, which costs more than a sweep. With 8, up to a point of accuracy
# is lost.
_ROUNDS = 16


@dataclass(frozen=True)
class _State:
    scores: StoredFile
    sent: Any
    mass: NDArray[np.float64]


def spread(
    crew: Crew,
    lessons: Lessons,
    scale: Classes | Range,
    sheets: Sequence[Sheet],
    lists: Sequence[StoredFile],
) -> list[Any]:
    """Return each segment's mail of guesses. It leaves out the items that no label reached."""
    site = Site(lessons.course, len(lists))
    parts = lay_out(crew, site, lessons.book, sheets, lists)
    shared, rounds = (share(site), share(scale)), _ROUNDS if len(parts) > 1 else 1
    states: list[Any] = [None] * len(parts)
    mail: list[Any] = [None] * len(parts)
    for turn in range(rounds):
        crew.progress("Spreading", turn, rounds, "rounds")
        tasks = [
            call(
                _advance,
                *shared,
                at,
                part,
                states[at] and states[at].scores,
                mail[at],
                turn,
                _SWEEPS // rounds,
            )
            for at, part in enumerate(parts)
        ]
        states = crew.fetch(tasks)
        mail = site.post.deliver(crew, [it.sent for it in states], len(parts))
        if turn:
            site.course.files.remove(f"{site.post.folder}/round-{turn - 1}")
    crew.progress("Spreading", rounds, rounds, "rounds")
    mean = share(sum(it.mass for it in states) / sum(file.rows for file in lists))
    tasks = [
        call(_report, *shared, at, part, states[at].scores, mean, len(sheets))
        for at, part in enumerate(parts)
    ]
    return site.post.deliver(crew, crew.fetch(tasks), len(sheets))


def _advance(
    site: Site,
    scale: Classes | Range,
    number: int,
    file: StoredFile,
    last: StoredFile | None,
    mail: Any,
    turn: int,
    sweeps: int,
) -> _State:
    post = site.post
    part = post.recall(file)
    items, is_free = len(part["target"]), np.isnan(part["target"])
    scores = Scores.blank(items + len(part["stand_ins"]))
    if last:
        scores[:items] = Scores(**post.recall(last))
    else:
        scores[np.flatnonzero(~is_free)] = scale.scores(part["target"][~is_free])
    if last and (news := post.open(mail)) is not None:
        places = items + np.searchsorted(part["stand_ins"], news["address"].to_numpy())
        scores[places] = Scores(
            from_points(news["classes"]).view(np.int32), from_points(news["values"])
        )

    shape = items, len(scores.values)
    links = sparse.csr_array((part["weights"], part["others"], part["starts"]), shape)
    scores = sweep(links, np.flatnonzero(is_free), scores, sweeps)[:items]

    wanted = part["wanted"][scores.values[row_of(part["wanted"]), 0] > 0]
    border = scores[row_of(wanted)]
    sent = site.send(
        f"round-{turn}/border-{number}",
        wanted >> ROW_BITS,
        address=(number << ROW_BITS) + row_of(wanted),
        classes=to_points(border.classes.view(np.float32)),  # as blobs, bit for bit
        values=to_points(border.values),
    )
    return _State(
        post.keep(f"round-{turn}/scores-{number}", vars(scores)), sent, scores.mass(len(scale))
    )


def _report(
    site: Site,
    scale: Classes | Range,
    number: int,
    file: StoredFile,
    kept: StoredFile,
    mean: NDArray[np.float64],
    segments: int,
) -> Any:
    part, scores = site.post.recall(file), Scores(**site.post.recall(kept))
    reached = np.flatnonzero(scores.values[:, 0] > 0)
    seats = pa.table({name: part[name][reached] for name in ("segment", "position")})
    guess = scale.read(scores[reached], mean)
    return send_guesses(site.post, f"guesses-{number}", seats, guess, segments)
