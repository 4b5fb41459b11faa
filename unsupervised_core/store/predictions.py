"""Predicted labels, as a commit records them."""

from dataclasses import dataclass
from typing import Literal

from unsupervised_core.types import StoredFile

Task = Literal["classes", "quantities"]
Model = Literal["spread", "knn", "softmax", "linear"]
Weights = Literal["distance", "uniform"]

# Not 95%: people consult one audit night after night, and for model after model.
LEVEL = 0.99


@dataclass(frozen=True)
class Request:
    """What a user asked for. None leaves a setting to the product."""

    model: Model | None = None
    task: Task | None = None
    neighbors: int | None = None
    weights: Weights = "distance"
    decimal: Literal[".", ","] | None = None
    learn_audit: bool = False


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
    level: float = LEVEL


@dataclass(frozen=True)
class TypicalError:
    """The median absolute error among the items that had no label when the audit was drawn."""

    estimate: float
    low: float
    high: float
    audited: int
    level: float = LEVEL


@dataclass(frozen=True)
class Choice:
    model: Model
    reason: str  # for people
    neighbors: int  # that vote: under knn for every item, under spread where no label reaches


@dataclass(frozen=True)
class Predictions:
    """If a night could not predict, it has the request, the task and a `problem`, but no files."""

    request: Request
    task: Task
    items: str  # the stamp of the table `items`
    learned_from: str  # the stamp of the labels' history
    splits: str  # the stamp of the table `splits`; empty if there is none
    files: tuple[StoredFile, ...] = ()  # id, label, confidence, key; row for row with `items`
    choice: Choice | None = None
    learned: int = 0  # labels
    classes: int = 0  # among them
    untaught: int = 0  # classes that only the other labels have
    gaps: int = 0  # labels such as NA among quantities
    second_look: StoredFile | None = None  # id, label, suggestion, score, key; worst first
    audited: StoredFile | None = None  # id, label, predicted, key
    accuracy: Accuracy | None = None
    error: TypicalError | None = None
    unmeasured: str = ""  # why there is neither, for people
    problem: str = ""
    # Digests of all that the model, and each file, follows from. A night keeps what they match.
    lessons: str = ""
    marks: tuple[str, ...] = ()

    @property
    def train_only(self) -> bool:
        """Whether labels outside the split `train` were left out."""
        return bool(self.splits)

    @property
    def model(self) -> Model | None:
        return self.choice.model if self.choice else None

    @property
    def tables(self) -> dict[str, tuple[StoredFile, ...]]:
        single = {"second_look": self.second_look, "audited": self.audited}
        tables = {"predictions": self.files} if self.files else {}
        return tables | {name: (file,) for name, file in single.items() if file}
