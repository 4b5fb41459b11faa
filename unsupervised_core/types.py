"""The array types, records and protocols that every layer shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = "NDArray[np.float32]"
Doubles: TypeAlias = "NDArray[np.float64]"
Reals: TypeAlias = "NDArray[Any]"  # float32, or float64 where an estimator was given that
Integers: TypeAlias = "NDArray[np.int64]"
Arrays: TypeAlias = "Mapping[str, NDArray[Any]]"

Metric = Literal["euclidean", "cosine"]
DeviceName = Literal["auto", "cpu", "cuda", "mps", "torch-cpu"]
Kind: TypeAlias = str  # the name of a modality: text, image, table, vector, or a registered one


@dataclass(frozen=True)
class Column:
    """An input column that is parsed: for the features, the profiles or the trends."""

    name: str
    role: str  # number, date or category in a table; else the name of the modality that it holds
    # How the cells are written. An item's hash covers the values that result.
    decimal: Literal[".", ","] | None = field(default=None, compare=False)  # settles 1,234
    unit: str = field(default="", compare=False)  # beside each number, such as kg or $
    date_order: Literal["dmy", "mdy"] | None = field(default=None, compare=False)
    spellings: tuple[str, ...] = field(default=(), compare=False)  # of categories that have several
    # A job has named this column of images, which lets its cells point to any URL.
    named: bool = field(default=False, compare=False)
    is_conversation: bool = False  # Its cells are lists of messages, and their transcript the text.


@dataclass(frozen=True)
class Layout:
    """What the items of an input are, and which columns hold them. The next run keeps it."""

    kind: Kind
    ids: Literal["column", "path", "content"]
    id_column: str | None = None
    columns: tuple[Column, ...] = ()  # empty where an item is a whole file or an array's row
    dims: int | None = None  # of a given vector
    origin: tuple[float, ...] = ()  # subtracted from each given vector, or float32 would blur it
    # The id column counts 1, 2, 3, so it may be a database key or merely a row number.
    ids_count_rows: bool = field(default=False, compare=False)
    label_column: str | None = field(default=None, compare=False)  # It changes no item.
    # When each item happened: dates, or numbers that are Unix times.
    time_column: Column | None = field(default=None, compare=False)
    profiled: tuple[Column, ...] = field(default=(), compare=False)  # numbers and categories
    # Each input folder, and what the ids of its files start with.
    prefixes: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    excluded: tuple[str, ...] = field(default=(), compare=False)  # columns, by any job so far
    notes: tuple[str, ...] = field(default=(), compare=False)  # what was found, for people


@runtime_checkable
class Encoder(Protocol):
    """Anything that turns a batch of items into vectors. Pass one as `Job(features=...)`.

    The object is pickled and sent to every worker, so load a large model lazily, in a cached
    function of an importable module. Only `encode` is required. These attributes are optional.

    Attributes:
        modalities: The names of the modalities that it takes, such as `("text",)`. A job with
            another kind of item is refused. By default it is tried on any.
        batch_size: The most items in one call of `encode`. The default is 32.
        fingerprint: A string, or a method that returns one, which changes whenever the vectors
            would. Without it the object is recognised on a later night by the vectors that it
            gives to fixed inputs and to a few stored items.
        raw_text: If true, texts keep their markup and boilerplate.
    """

    def encode(self, batch: Sequence[Any], /) -> ArrayLike:
        """Return an array of the shape (len(batch), dimensions).

        An item is a string, an RGB Pillow image, a table row as a dict, a vector as a NumPy
        array, or whatever a registered modality loads.
        """


@dataclass(frozen=True)
class EncoderSpec:
    """All that a worker needs to load an encoder, and that a manifest records about it."""

    name: str
    description: str  # for people: "all-MiniLM-L6-v2 in 8 bits"
    metric: Metric  # the one that suits its vectors
    fingerprint: str  # covers everything that changes a vector, fitted arrays included
    dims: int | None = None  # None until an encoder that learns from the data is fitted
    task_rows: int = 65_536  # items that take one core about a second
    revision: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # JSON values


@dataclass(frozen=True)
class StoredFile:
    """One immutable file of a store."""

    path: str  # below the store's root
    rows: int
    size: int  # bytes


class Progress(Protocol):
    """A callback by which a long step reports how far it is."""

    def __call__(self, step: str, done: int, total: int | None, unit: str = "rows") -> None:
        """Report that `done` of `total` units of the step are finished."""


def no_progress(step: str, done: int, total: int | None, unit: str = "rows") -> None:
    """Discard a progress report."""
