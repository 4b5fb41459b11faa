"""What a run records about itself, as `runs/<run>/manifest.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from unsupervised_core.store.clustering import Clustering
from unsupervised_core.store.findings import Findings
from unsupervised_core.store.listing import Listing
from unsupervised_core.store.page import Page
from unsupervised_core.store.shards import StoredIndex
from unsupervised_core.store.work import Work
from unsupervised_core.types import EncoderSpec, Layout, Metric, StoredFile

FORMAT = 2


@dataclass(frozen=True)
class Segment:
    """Up to 65,536 items. Row i of each file is the same item, and runs share the files."""

    content: StoredFile  # key, id, hash, digest, content, input.*
    encoded: StoredFile  # key, id, vector: the encoder's output
    features: StoredFile  # the same file, or the learned codes of those vectors
    keys: tuple[int, int]  # the least and the greatest


@dataclass(frozen=True)
class Reduction:
    """A learned map from the encoder's vectors to shorter codes."""

    method: str
    dims: int
    fingerprint: str  # covers that of the encoded vectors too
    arrays: StoredFile


@dataclass(frozen=True)
class Preparation:
    """Texts lose their markup and these passages before they are embedded."""

    fingerprint: str  # empty where the encoder alone gave the same vectors when this was fitted
    boilerplate: StoredFile | None = None  # passage, share


@dataclass(frozen=True)
class Features:
    """How items become features. Vectors of two fingerprints never meet."""

    layout: Layout
    encoder: EncoderSpec
    metric: Metric
    encoder_arrays: StoredFile | None = None  # of an encoder that is fitted to the data
    reduction: Reduction | None = None
    preparation: Preparation | None = None  # without one, texts are embedded as they are

    @property
    def is_unprepared(self) -> bool:
        """Whether a run has yet to look for the boilerplate of these texts."""
        is_raw = self.encoder.settings.get("raw_text", False)
        return self.layout.kind == "text" and not (self.preparation or is_raw)

    @property
    def encoded_fingerprint(self) -> str:
        return self.encoder.fingerprint + (self.preparation.fingerprint if self.preparation else "")

    @property
    def fingerprint(self) -> str:
        return self.reduction.fingerprint if self.reduction else self.encoded_fingerprint

    @property
    def encoded_dims(self) -> int:
        assert self.encoder.dims is not None, "the encoder has not been fitted"
        return self.encoder.dims

    @property
    def dims(self) -> int:
        return self.reduction.dims if self.reduction else self.encoded_dims


@dataclass(frozen=True)
class Counts:
    """The account of a run: `rows_in = rows_out + rows_rejected`."""

    rows_in: int = 0
    rows_out: int = 0
    rows_rejected: int = 0
    rows_embedded: int = 0
    rows_reused: int = 0
    items: int = 0  # rows_out, and those that --append kept
    items_new: int = 0
    items_edited: int = 0  # in any column, or renamed
    items_removed: int = 0
    clusters: int = 0
    inertia: float = 0.0
    recall: float | None = None
    remarks: Mapping[str, int] = field(default_factory=dict)  # {"gaps filled": 12}

    @property
    def items_changed(self) -> int:
        return self.items_new + self.items_edited + self.items_removed


@dataclass(frozen=True)
class Manifest:
    """One committed run."""

    run: str
    started: datetime
    changed: datetime  # the start of the last run in which an item came, went or was edited
    job: Mapping[str, Any]
    versions: Mapping[str, str]
    listing: Listing
    features: Features
    segments: tuple[Segment, ...]
    clustering: Clustering
    index: StoredIndex
    findings: Findings
    page: Page | None
    tables: Mapping[str, tuple[StoredFile, ...]]  # `items` has one file a segment, row for row
    next_key: int
    counts: Counts
    seconds: Mapping[str, float]
    work: Work = field(default_factory=Work)  # as the page shows it; commits have the newest
    builds_on: str | None = None  # the run before
    format: int = FORMAT
