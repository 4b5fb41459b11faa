"""An index of the labelled items, whose neighbours come with their targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.executor import Crew
from unsupervised_core.engine.shuffle import ScratchPost
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.labels.predict.encoding import Codebook
from unsupervised_core.labels.predict.kernels.prediction import Guess
from unsupervised_core.labels.predict.kernels.voting import JURY, Poll
from unsupervised_core.labels.predict.tasks.label_counts import Course, Sheet
from unsupervised_core.labels.predict.tasks.training_set import Lessons
from unsupervised_core.labels.predict.tasks.writing import open_rows, send_guesses
from unsupervised_core.neighbors.kernels.calibration import Reach
from unsupervised_core.neighbors.kernels.probe_radius import AMPLE, Plan
from unsupervised_core.neighbors.tasks import build
from unsupervised_core.neighbors.tasks import shards as homes
from unsupervised_core.neighbors.tasks.graph import Found, answer
from unsupervised_core.neighbors.tasks.queries import answer_guests
from unsupervised_core.neighbors.tasks.stored import Settings
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.files import Files
from unsupervised_core.store.shards import write_shard
from unsupervised_core.store.vectors import read_vectors, to_matrix
from unsupervised_core.types import Floats, StoredFile

_NEIGHBORS_AT_ONCE = 1 << 20
_NAMES = pa.schema({"key": pa.int64(), "id": pa.string(), "target": pa.float64()})


@dataclass(frozen=True)
class Voters:
    course: Course
    book: Codebook
    index: build.Index
    reach: Reach
    recall: float
    k: int

    @classmethod
    def of(cls, crew: Crew, lessons: Lessons, neighbors: int, recall: float) -> Voters:
        course, k = lessons.course, min(max(neighbors, JURY), len(lessons))
        request = Settings(course.dims, course.metric, k, recall, course.seed).request(len(lessons))
        folder, quiet = f"{course.scratch}/voters", Crew(crew.scheduler)
        shelve = partial(homes.file, course.files, folder, schema=_NAMES)
        read, post = partial(_read, course.files), ScratchPost(course.files, folder)
        crew = crew if request.shards > 1 else quiet
        index = build.build(crew, post, lessons.files, read, shelve, request)
        reach = build.measure_reach(crew, index, request.neighbors, recall)
        return cls(course, lessons.book, index, reach, recall, k)

    @property
    def is_compact(self) -> bool:
        """Whether any task can load all of them."""
        return len(self.index.shards) == 1

    def among_themselves(self, crew: Crew, finish: Callable[[int, Found], Any]) -> list[Any]:
        """What `finish` makes of each labelled item's nearest others, shard by shard."""
        post, shards = self._post("own"), self.index.shards
        plan = self._plan(self.index.request.neighbors, self.reach.rows)
        return answer(
            Crew(crew.scheduler) if self.is_compact else crew, post, shards, shards, plan, finish
        )

    def guesser(self, crew: Crew, poll: Poll) -> Callable[[Floats], Guess]:
        """For a compact index, which goes to the queries."""
        plan = self._plan(self.k, self.reach.guests)
        return partial(_guess_here, crew.fetch(self.index.shards), plan, self.recall, poll)

    def visit(
        self, crew: Crew, poll: Poll, pending: Sequence[tuple[Sheet, Any]], segments: int
    ) -> list[Any]:
        """Send the segments' open rows to the shards, and return each segment's mail of guesses."""
        shards, layout, post = self.index.shards, self.index.shared_layout, self._post("queries")
        read = share(partial(_read_open, self.course, self.book))
        tasks = [call(build.send, post, read, part, part[0].number, layout) for part in pending]
        mail = post.deliver(crew, crew.run(tasks, "Sorting into shards", "parts"), len(shards))
        # Unlabelled items may outnumber a shard's rows many times over, so they come in rounds.
        rounds = ceil(max(it.rows for it in mail) / self.index.request.shard_rows)
        plan = self._plan(self.k, self.reach.guests * AMPLE**0.5)
        sent: list[Any] = []
        for turn in range(rounds):
            here = self._post(f"round-{turn}")
            tasks = [
                call(_receive, here, post.portion(it, turn, rounds), at)
                for at, it in enumerate(mail)
            ]
            groups = crew.fetch(tasks)
            finish = partial(_send_back, here, groups, poll, segments)
            sent += filter(None, crew.fetch(answer(crew, here, shards, groups, plan, finish)))
        return post.deliver(crew, sent, segments)

    def _plan(self, k: int, reach: float) -> Plan:
        return Plan(self.index.layout.space, self.index.layout.districts, k, reach)

    def _post(self, name: str) -> ScratchPost:
        return ScratchPost(self.course.files, f"{self.course.scratch}/voters/{name}")


def targets_of(neighbors: pa.Table, distances: Floats) -> NDArray[np.float64]:
    """(q, k), like the distances."""
    return np.asarray(neighbors["target"].to_numpy().reshape(distances.shape))


def _read(files: Files, file: StoredFile) -> build.Rows:
    table = files.read_table(file)
    return build.Rows(table.select(_NAMES.names), to_matrix(table["vector"]))


def _guess_here(
    shards: Sequence[Any], plan: Plan, recall: float, poll: Poll, rows: Floats
) -> Guess:
    parts = []
    for tile in spans(len(rows), _NEIGHBORS_AT_ONCE // plan.k):
        neighbors, distances = answer_guests(Crew("sync"), shards, plan, rows[tile], recall)
        parts.append(poll.guess(targets_of(neighbors, distances), distances))
    targets = np.concatenate([it.targets for it in parts])
    return Guess(targets, np.concatenate([it.confidence for it in parts]))


def _read_open(course: Course, book: Codebook, part: tuple[Sheet, Any]) -> build.Rows:
    sheet, mail = part
    keys, positions = open_rows(course, book, sheet, mail)
    names = {"key": keys, "segment": np.full(len(keys), sheet.number), "position": positions}
    return build.Rows(pa.table(names), read_vectors(course.files, sheet.features)[positions])


def _receive(post: ScratchPost, mail: Any, number: int) -> homes.FiledGuests:
    path = f"{post.folder}/guests-{number}.parquet"
    table = post.open(mail)
    file = StoredFile(path, 0, 0) if table is None else write_shard(post.files, path, table)
    return homes.FiledGuests(post.files, file)


def _send_back(
    post: ScratchPost,
    groups: Sequence[homes.FiledGuests],
    poll: Poll,
    segments: int,
    number: int,
    found: Found,
) -> Any:
    seats = post.files.read_table(groups[number].file, ["segment", "position"])
    guess = poll.guess(targets_of(found.neighbors, found.distances), found.distances)
    return send_guesses(post, f"guesses-{number}", seats, guess, segments)
