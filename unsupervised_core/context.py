"""What every stage of a run receives and returns.

A stage is a function `(Context, RunState) -> RunState`. The state is plain data: paths, counts and
small records, and never rows or futures. A stage changes none of the files that its state lists,
so one that has failed half-way can be called again with the same arguments.
"""

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, TypeAlias

from unsupervised_core.job import Job
from unsupervised_core.sources import Dataset
from unsupervised_core.store import rejects
from unsupervised_core.store.blocklist import Blocklist, ErasureRecord
from unsupervised_core.store.commits import Commit
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import (
    Counts,
    Features,
    HasSections,
    Manifest,
    Segment,
    Tables,
)
from unsupervised_core.store.workspace import Workspace, erased_meanwhile
from unsupervised_core.types import Progress, StoredFile

LIBRARIES = ("unsupervised", "dask", "numba", "numpy", "onnxruntime", "pillow", "pyarrow")


@dataclass(frozen=True)
class Plan:
    """What is decided about a job before anything is written."""

    job: Job
    dataset: Dataset  # the input's partitions, and its snapshot
    features: Features
    previous: Manifest | None  # the run to build on
    head: Commit | None = None  # the newest commit at the time of planning
    vocabulary: tuple[str, ...] | None = None  # the words of the job's file, if it names one

    @property
    def forgotten(self) -> ErasureRecord | None:
        return self.head.forgotten if self.head else None

    @cached_property
    def recorded_job(self) -> Mapping[str, Any]:
        """The job's settings as the manifest keeps them."""
        blocklist = Blocklist.read(Files.at(self.job.out), self.forgotten)
        return blocklist.hiding_inputs(self.job.recorded(), self.features.layout)

    @property
    def reuses_vectors(self) -> bool:
        """Whether the encoder is the one that made the stored vectors."""
        last, encoder = self.previous, self.features.encoder
        return last is not None and last.features.encoder.fingerprint == encoder.fingerprint

    @property
    def keeps_segments(self) -> bool:
        """Whether an unchanged row would be stored just as it is."""
        last = self.previous
        return (
            last is not None
            and self.reuses_vectors
            and last.features.layout == self.features.layout
            and last.features.metric == self.features.metric
        )


@dataclass(frozen=True)
class Context:
    """What stays the same through a run. It stays on the client."""

    plan: Plan
    workspace: Workspace
    progress: Progress
    # Tasks that one stage has started early for a later one, which must be able to do without them.
    background: dict[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        if self.plan.forgotten != self.workspace.forgotten:
            raise erased_meanwhile(self.workspace.files)

    def comparable(self, features: Features) -> Manifest | None:
        """The previous run, if its distances are comparable with those of these features."""
        last = self.plan.previous
        same = last and last.features.fingerprint == features.fingerprint
        return last if last and same and last.features.metric == features.metric else None

    def continued(self, features: Features, *settings: str) -> Manifest | None:
        """The previous run, if a stage that depends on these settings can warm-start from it."""
        job, last = self.plan.job, self.comparable(features)
        same = last and all(getattr(job, name) == last.job[name] for name in settings)
        return last if same and not job.refit else None


@dataclass(frozen=True)
class Part:
    """Rows on their way into this run's segments: a batch of the input, or a stored segment."""

    entries: StoredFile  # a batch's source, row, id, hash and digest; a segment's file of `items`
    content: StoredFile
    segment: Segment | None = None
    segment_number: int | None = None  # in the last run
    provenance: StoredFile | None = None  # of a segment that neither loses nor changes an item
    matches: StoredFile | None = None  # the rows that stay, if `match` has joined any
    new_keys: int = 0  # rows that have no key yet
    first_key: int = 0  # the key of the first of them
    to_embed: int = 0  # rows that have no stored vector

    @property
    def rows(self) -> int:
        return (self.matches or self.entries).rows


@dataclass(frozen=True)
class RunState(HasSections):
    """A run so far. Each stage returns a copy with its results, and its section of the manifest."""

    features: Features
    counts: Counts = field(default_factory=Counts)
    seconds: Mapping[str, float] = field(default_factory=dict)  # by stage
    tables: Tables = field(default_factory=dict)
    # From the stage `read`:
    parts: tuple[Part, ...] = ()  # until the stage `features` has made segments of them
    skipped: Mapping[str, int] = field(default_factory=dict)  # unread partitions, and their items
    rejects: tuple[StoredFile, ...] = ()
    benign_rejects: tuple[StoredFile, ...] = ()  # forgotten or repeated rows, which fail no run
    # From `match`:
    rows_changed: int = 0
    next_key: int = 0
    # From `features`:
    segments: tuple[Segment, ...] = ()
    provenance: tuple[StoredFile, ...] = ()  # by segment: key, id, source, row, previous cluster
    # By segment: whether the last run has it too, with the same source and row for every item. Its
    # provenance then is the last run's file of `items` itself.
    unchanged: tuple[bool, ...] = ()
    # From `cluster`:
    assignments: tuple[StoredFile, ...] = ()  # by segment: the table `items` so far, in scratch
    # From `labels`:
    work_base: Commit | None = None  # the commit whose work it brought up to date


Stage: TypeAlias = Callable[[Context, RunState], RunState]


def build_manifest(context: Context, state: RunState) -> Manifest:
    """The run as it would be committed now. It checks that every row is accounted for."""
    plan, workspace, last = context.plan, context.workspace, context.plan.previous
    rejected = state.rejects + state.benign_rejects
    if not rejected:
        path = workspace.run_path("rejects/none.parquet")
        rejected = (workspace.files.write_table(path, rejects.SCHEMA.empty_table()),)
    counts = replace(state.counts, rows_rejected=sum(file.rows for file in rejected))
    items = sum(file.rows for file in state.tables["items"])
    if counts.rows_in != counts.rows_out + counts.rows_rejected or counts.items != items:
        raise AssertionError(f"Rows went missing, so nothing was committed: {counts}")
    return Manifest(
        run=workspace.run,
        builds_on=last.run if last else None,
        started=workspace.started,
        changed=last.changed if last and not counts.items_changed else workspace.started,
        job=plan.recorded_job,
        versions={"python": platform.python_version()} | {it: version(it) for it in LIBRARIES},
        features=state.features,
        segments=state.segments,
        tables={
            **state.tables,
            "features": tuple(segment.features for segment in state.segments),
            "rejects": rejected,
        },
        next_key=state.next_key,
        counts=counts,
        seconds=state.seconds,
        sections=state.sections,
    )
