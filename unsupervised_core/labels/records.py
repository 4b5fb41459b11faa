"""What a commit records of people's work: labels, audits, predictions and splits.

The fields' names are stored as JSON keys, but for those in `_STORED_KEYS`. A version is the
`table_version` of a table's files.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from pydantic import with_config

from unsupervised_core.store.blocklist import ErasureRecord
from unsupervised_core.store.manifest import table_version
from unsupervised_core.types import StoredFile

_STORED_KEYS = {
    "keyed": "book",
    "partitions": "pages",
    "absent": "away",
    "model_digest": "lessons",
    "file_digests": "marks",
}


@dataclass(frozen=True)
class KeyedTable:
    """Rows of key, id, hash and value, partitioned by segment. An item may have no row."""

    segments: tuple[str, ...] = ()  # the path of each segment's content file
    partitions: tuple[StoredFile, ...] = ()  # one for each segment
    absent: tuple[StoredFile, ...] = ()  # the rows of items that have left the store
    next_key: int = 0  # An item with this key or a greater one is new to the table.

    def __post_init__(self) -> None:
        assert len(self.segments) == len(self.partitions)


@dataclass(frozen=True)
class Labels:
    history: tuple[StoredFile, ...]  # under work/: every label ever given, oldest first
    live: tuple[StoredFile, ...]  # the table `labels`: id, label, key; a file for each segment
    items: str  # the version of the table `items` that `live` was matched with
    gone: int = 0  # labels whose item has left
    keyed: KeyedTable = field(default_factory=KeyedTable)  # has every origin's label
    column: str | None = None  # the input's label column, whose cells `keyed` has recorded
    # What the last run found in that column, until the next import:
    overridden: int = 0  # imported labels that its cells replaced
    has_look_alikes: bool = False  # labels that differ only in case or spacing

    @property
    def count(self) -> int:
        return sum(file.rows for file in self.live)


@dataclass(frozen=True)
class Audits:
    """Only the newest draw measures the predictions. The counts describe the store at that draw."""

    draws: tuple[StoredFile, ...]  # under work/, oldest first: id, draw, key, in the drawn order
    next_key: int  # Items with this key or a higher one came later.
    items: int
    labelled: int  # These could not be drawn.


Task = Literal["classes", "quantities"]
Model = Literal["spread", "knn", "softmax", "linear"]
Weights = Literal["distance", "uniform"]

# Not 95%: people consult one audit night after night, and for model after model.
CONFIDENCE_LEVEL = 0.99


@dataclass(frozen=True)
class PredictionRequest:
    """What a user asked for. None leaves a setting to the product."""

    model: Model | None = None
    task: Task | None = None
    neighbors: int | None = None
    weights: Weights = "distance"
    decimal: Literal[".", ","] | None = None
    learn_audit: bool = False
    classes: tuple[str, ...] = ()  # to predict from their names, sorted


@dataclass(frozen=True)
class Accuracy:
    """The share of all items whose label in `predictions` is right, taking people's as right."""

    estimate: float
    low: float
    high: float
    audited: int  # labelled items of the audit
    right: int  # those of them that the model predicted
    skipped: int  # They count as wrong for `low` and as right for `high`,
    unseen: int  # and so do the unlabelled items that the draw could not reach.
    level: float = CONFIDENCE_LEVEL


@dataclass(frozen=True)
class MedianError:
    """The median absolute error among the items that had no label when the audit was drawn."""

    estimate: float
    low: float
    high: float
    audited: int
    level: float = CONFIDENCE_LEVEL


@dataclass(frozen=True)
class ModelChoice:
    model: Model
    reason: str  # for people
    neighbors: int  # that vote: under knn for every item, under spread where no label arrives


@dataclass(frozen=True)
class Predictions:
    """If a night could not predict, it has the request, the task and a `problem`, but no files."""

    request: PredictionRequest
    task: Task
    items: str  # the version of the table `items`
    learned_from: str  # the version of the labels' history
    splits: str  # the version of the table `splits`; empty if there is none
    files: tuple[StoredFile, ...] = ()  # id, label, confidence, key; row for row with `items`
    choice: ModelChoice | None = None
    learned: int = 0  # labels
    classes: int = 0  # among them, or named in the request
    name_vectors: StoredFile | None = None  # of the request's classes, while the model uses them
    untaught: int = 0  # classes that only the other labels have
    gaps: int = 0  # labels such as NA among quantities
    second_look: StoredFile | None = None  # id, label, suggestion, score, key; worst first
    audited: StoredFile | None = None  # id, label, predicted, key
    accuracy: Accuracy | None = None
    error: MedianError | None = None
    unmeasured: str = ""  # why there is neither, for people
    problem: str = ""
    model_digest: str = ""  # of all that the model depends on
    file_digests: tuple[str, ...] = ()  # A run keeps each file while its digest matches.
    graph: str = ""  # the version of the table `neighbors` when labels last spread to all items

    @property
    def train_only(self) -> bool:
        """Whether labels outside the split `train` were left out."""
        return bool(self.splits)

    @property
    def named(self) -> int:
        """How many class names the model learned from."""
        return len(self.request.classes) if self.name_vectors else 0

    @property
    def model(self) -> Model | None:
        return self.choice.model if self.choice else None


SPLIT_NAMES = ("train", "validation", "test", "excluded")


@dataclass(frozen=True)
class SetAside:
    """Items that one run or command found to be near duplicates of another split's."""

    count: int = 0
    ids: tuple[str, ...] = ()  # of the first few. The table `split_history` has them all.


@dataclass(frozen=True)
class Splits:
    history: tuple[StoredFile, ...]  # under work/: the split that each item was ever given
    live: tuple[StoredFile, ...]  # id, split, leaks, key; row for row with `items`
    items: str  # the version of that table
    ratios: tuple[float, float, float]  # They add up to 1.
    counts: Mapping[str, int] = field(default_factory=dict)  # by each of SPLIT_NAMES
    leaks: int = 0  # items that keep their split, but have become duplicates of another split's
    run: str = ""  # whose items these are, and which found the next two
    newly_excluded: SetAside = SetAside()
    newly_leaking: SetAside = SetAside()
    keyed: KeyedTable = field(default_factory=KeyedTable)  # what `live` is a view of
    compared: tuple[str, ...] = ()  # the features' files that were searched for links
    threshold: float = 0.0  # of that search


@with_config(alias_generator=lambda name: _STORED_KEYS.get(name, name), serialize_by_alias=True)
@dataclass(frozen=True)
class Work:
    """Each part is None until somebody asks for it."""

    SECTION: ClassVar[str] = "work"

    labels: Labels | None = None
    audits: Audits | None = None
    predictions: Predictions | None = None
    splits: Splits | None = None
    left_out: StoredFile | None = None  # under work/: id and key of the items not to train from
    forgotten: ErasureRecord | None = None

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        """The public tables, by name."""
        tables: dict[str, tuple[StoredFile, ...]] = {}
        if labels := self.labels:
            tables |= {"labels": labels.live, "label_history": labels.history}
        if self.audits:
            tables["audits"] = self.audits.draws
        if (predictions := self.predictions) and predictions.files:
            single = {"second_look": predictions.second_look, "audited": predictions.audited}
            tables["predictions"] = predictions.files
            tables |= {name: (file,) for name, file in single.items() if file}
        if splits := self.splits:
            tables |= {"splits": splits.live, "split_history": splits.history}
        if self.left_out:
            tables["left_out"] = (self.left_out,)
        return tables

    @property
    def label_count(self) -> int:
        return self.labels.count if self.labels else 0

    @property
    def has_labels(self) -> bool:
        """Whether items have a column `label`: from people, or predicted from class names alone."""
        return bool(self.labels or (self.predictions and self.predictions.request.classes))

    @property
    def is_settled(self) -> bool:
        """Whether the predictions were made from the current labels and splits."""
        if not (self.has_labels and self.predictions):
            return True
        return (self.predictions.learned_from, self.predictions.splits) == self.versions

    @property
    def versions(self) -> tuple[str, str]:
        """The versions of the labels' history, and of the splits if there are any."""
        history = table_version(self.labels.history if self.labels else ())
        return history, table_version(self.splits.live) if self.splits else ""
