"""What a stage receives, and what it hands to the next: paths and counts, never rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any, TypeAlias

from unsupervised_core.job import Job
from unsupervised_core.sources import InputFile
from unsupervised_core.store.clustering import Clustering
from unsupervised_core.store.files import Files
from unsupervised_core.store.findings import Findings
from unsupervised_core.store.forgotten import Blocklist
from unsupervised_core.store.listing import Listing
from unsupervised_core.store.manifest import Counts, Features, Manifest, Segment
from unsupervised_core.store.page import Page
from unsupervised_core.store.shards import StoredIndex
from unsupervised_core.store.work import Work
from unsupervised_core.store.workspace import Workspace, erased_meanwhile
from unsupervised_core.types import Progress, StoredFile


@dataclass(frozen=True)
class Plan:
    """All that is settled before anything is written."""

    job: Job
    inputs: tuple[InputFile, ...]
    features: Features
    previous: Manifest | None
    work: Work = field(default_factory=Work)

    @cached_property
    def digest(self) -> str | None:
        """Stands for the input's files, if each has a stamp."""
        stamps = [file.stamp for file in self.inputs if file.stamp]
        whole = len(stamps) == len(self.inputs)
        return blake2b(b"".join(stamps), digest_size=16).hexdigest() if whole else None

    @cached_property
    def recorded_job(self) -> Mapping[str, Any]:
        blocklist = Blocklist.read(Files.at(self.job.out), self.work.forgotten)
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
    """What stays the same through a run."""

    plan: Plan
    space: Workspace
    progress: Progress

    def __post_init__(self) -> None:
        if self.plan.work.forgotten != self.space.forgotten:
            raise erased_meanwhile(self.space.files)

    def comparable(self, features: Features) -> Manifest | None:
        """The last run, if it measured the same distances as these features give."""
        last = self.plan.previous
        same = last and last.features.fingerprint == features.fingerprint
        return last if last and same and last.features.metric == features.metric else None

    def continued(self, features: Features, *settings: str) -> Manifest | None:
        """The last run, if a step that depends on the distances and these settings can go on."""
        job, last = self.plan.job, self.comparable(features)
        same = last and all(getattr(job, name) == last.job[name] for name in settings)
        return last if same and not job.refit else None


@dataclass(frozen=True)
class StagedBatch:
    """Rows of the input in scratch, in two files: matching needs only a little of each row."""

    entries: StoredFile  # source, row, id, hash, digest
    content: StoredFile  # hash, digest, and the other columns


@dataclass(frozen=True)
class Part:
    """A file of rows, and what becomes of them: a batch of the input, or an old segment."""

    content: StoredFile
    fates: StoredFile  # the rows that go on: position, key, id, source, row, cluster, donor
    new_keys: int  # rows that have no key yet
    first_key: int  # the key of the first of them
    to_embed: int  # rows that have no stored vector
    segment: Segment | None = None


@dataclass(frozen=True)
class Draft:
    """A run so far. Each stage returns a copy with its own results filled in."""

    features: Features
    counts: Counts = field(default_factory=Counts)
    seconds: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, tuple[StoredFile, ...]] = field(default_factory=dict)
    # read
    listing: Listing = field(default_factory=Listing)
    batches: tuple[StagedBatch, ...] = ()
    rejects: tuple[StoredFile, ...] = ()
    repeats: tuple[StoredFile, ...] = ()  # harmless rejects: of forgotten items, and from match
    # match
    parts: tuple[Part, ...] = ()
    rows_changed: int = 0
    next_key: int = 0
    # features
    segments: tuple[Segment, ...] = ()
    places: tuple[StoredFile, ...] = ()  # of each segment: key, id, source, row, last cluster
    # cluster
    clustering: Clustering | None = None
    assigned: tuple[StoredFile, ...] = ()  # of each segment: `items` so far, in scratch
    # sketch
    sketch: Any = None  # the map's tasks, which go on beside the stages that follow
    # neighbors
    index: StoredIndex | None = None
    # inspect
    findings: Findings = field(default_factory=Findings)
    # labels
    work_seen: Work = field(default_factory=Work)  # in the newest commit
    work: Work = field(default_factory=Work)  # the same, for this run's items
    # report
    page: Page | None = None


Stage: TypeAlias = Callable[[Context, Draft], Draft]
