"""A job: inputs and settings. The fields are the keys of a job file and the flags of `run`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from unsupervised_core.arguments import checked
from unsupervised_core.errors import InputError
from unsupervised_core.job.fields import (
    NO_CREDENTIALS,
    NO_URL,
    ColumnNames,
    EncoderChoice,
    InMemory,
    Inputs,
    Location,
    OptionalPath,
    Share,
)
from unsupervised_core.job.messages import explain
from unsupervised_core.job.toml_file import read_settings
from unsupervised_core.limits import MAX_CLUSTERS, MAX_DIMS, MAX_NEIGHBORS, MAX_WORKERS
from unsupervised_core.types import DeviceName, Metric
from unsupervised_core.urls import without_secrets

# Where, when and with what checks a job runs. None of these changes its tables.
OPERATING = (
    *("out", "workers", "memory_limit", "scheduler", "cron", "timezone", "webhook", "keep"),
    *("max_rejected", "max_lost", "max_unchanged_days", "max_stalled_hours", "share_items"),
    *("dashboard", "device"),
)
# How to read a file. Commands that read one take these settings too.
READING = ("encoding", "separator", "header", "decimal", "date_order", "sheet")

# A query's strings may be passwords, or the ids of items that are later forgotten.
_SQL_STRING = re.compile(r"(?<!\w)[eE]'(?:[^'\\]|\\.|'')*+'|'(?:[^']|'')*+'|(\$\w*\$).*?\1", re.S)


class Job(BaseModel):
    """What to read, where to store it, and how to organise it.

    Give each setting by name, as in `Job(inputs="tickets.csv", out="store", clusters=50)`. A wrong
    or unknown one raises an `InputError`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    inputs: Inputs = Field(json_schema_extra=NO_CREDENTIALS)
    """Files, folders, globs, URLs, lakehouse tables or databases to read; in Python also data
    frames and arrays."""
    out: Location = Field(json_schema_extra=NO_CREDENTIALS)
    """The store: a folder or an s3:// prefix."""

    clusters: Annotated[int, Field(ge=1, le=MAX_CLUSTERS)] | Literal["auto"] = "auto"
    """The number of clusters, or auto to choose it from the data."""
    themes: Annotated[int, Field(ge=0, le=MAX_CLUSTERS)] | Literal["auto"] = "auto"
    """The number of themes that group the clusters, or 0 for none. auto makes 5 to 20 where there
    are more than 24 clusters."""
    vocabulary: OptionalPath = None
    """A text file with a word or phrase on each line, from which a joint model such as siglip names
    the clusters. Later runs keep it, until "" brings the built-in words back."""
    method: Literal["kmeans", "competitive"] = "kmeans"
    """The clustering method. kmeans gives the least inertia, and competitive gives clusters of even
    size."""
    vote: bool | None = None
    """Move each item to the cluster that most of its neighbours have. By default this is done only
    with --clusters auto."""
    metric: Metric | None = None
    """The distance between vectors. The default is cosine for a model's embeddings, and euclidean
    otherwise."""
    neighbors: int = Field(default=10, ge=0, le=MAX_NEIGHBORS)
    """The number of nearest neighbours to list for each item. 0 skips that table and the outlier
    scores; search still works."""
    recall: float = Field(default=0.95, gt=0, le=1)
    """The share of the true neighbours to find. 1 makes the search exact."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The seed of every random choice."""
    refit: bool = False
    """Fit transforms, clusters, index and map from scratch instead of continuing from the last
    run."""

    duplicate_distance: float | None = Field(default=None, ge=0)
    """Items within this distance are checked for being duplicates. The default depends on the kind
    of item and the metric."""
    report: bool = True
    """Draw the map and write the HTML report."""
    map_dims: int = Field(default=2, ge=2, le=3)
    """The dimensions of the map, 2 or 3. With 3, the table map gets a column z."""

    features: EncoderChoice = "auto"
    """The encoder: auto, none, table, minilm, word2vec, dinov2, resnet, siglip, pixels, a Hugging
    Face name, a model folder or an .onnx file. For many texts, distilled or distilled:MODEL is far
    faster. Later runs keep the store's encoder unless you name another."""
    precision: Literal["auto", "float32"] = "auto"
    """auto runs a model in 8 bits where its quality holds, and float32 runs it exactly as
    published."""
    reduce: Literal["none", "autoencoder", "rbm", "pca"] = "none"
    """Learn a code on top of the features, and cluster and search that instead."""
    dims: int | None = Field(default=None, ge=1, le=MAX_DIMS)
    """The dimensions of the learned code. The default is 128 for rbm, and otherwise 32 or half of
    the features' dimensions, whichever is less."""

    id_column: str | None = None
    """The column of item ids; "" derives the ids from the content."""
    text_column: ColumnNames = ()
    """The column of text. Several are joined."""
    image_column: str | None = None
    """The column of image paths, URLs or bytes. Its URLs are fetched with your access rights."""
    vector_column: str | None = None
    """The column of vectors."""
    columns: ColumnNames = ()
    """Use only these columns as features. Separate them with commas, or repeat the flag."""
    exclude: ColumnNames = ()
    """Keep these columns out of the features, the report and the queues."""
    label_column: str | None = None
    """A column whose filled cells are labels. It is never a feature, and later runs remember it
    until it is given as ""."""
    time_column: str | None = None
    """The column that says when each item happened, for the trends. By default it is found from the
    data; without one, or with "", trends go by night."""
    na_label: bool | None = None
    """Whether NA in the label column is a label or a missing value, where that is unclear."""

    query: str | None = None
    """The SQL that gives the rows, where the input is a database such as sqlite:///tickets.db or
    postgresql://host/name."""
    encoding: str | None = None
    """The encoding of text files that are not UTF-8."""
    separator: str | None = None
    """The separator of a CSV file."""
    header: bool | None = None
    """Whether a CSV file or sheet has a row of column names."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the numbers leave it open."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read 01/02/2024, where the dates leave it open."""
    sheet: str | None = None
    """The sheet of a workbook, where several hold a table."""

    append: bool = False
    """Keep stored items that the input lacks. Without it, the input is the whole dataset."""
    on_repeat: Literal["error", "last"] = "error"
    """Whether one id with two contents is an error, or the last row is kept."""
    max_rejected: Share = 0.05
    """Fail if more than 10 rows, and more than this share of the new or changed rows, are newly
    rejected."""
    max_lost: Share = 0.1
    """Fail if the input lacks more than 10 stored items, and more than this share of them."""

    max_unchanged_days: float | None = Field(default=None, gt=0)
    """Fail if no item has changed for more days than this."""
    keep: int | None = Field(default=None, ge=1)
    """After each commit, prune all but this many runs. By default every run is kept."""
    webhook: str | None = Field(default=None, json_schema_extra=NO_URL)
    """A URL to which each run's outcome is posted, or env:NAME for a variable that holds one."""
    share_items: bool = False
    """Let Prefect and the webhook show items: examples, and what an error quotes."""
    cron: str | None = None
    """When `unsupervised schedule` runs the job. "0 2 * * *" is every night at 02:00."""
    timezone: str | None = None
    """The IANA time zone of the cron. The default is the machine's."""
    max_stalled_hours: float = Field(default=6, gt=0)
    """Fail a run in which one task takes this long, and stop a scheduled run that makes no progress
    for this long."""

    device: DeviceName = "auto"
    """Where models, k-means and the graph run. auto takes a GPU if the extra gpu is installed and
    one is present. torch-cpu runs the code for GPUs on the CPU, to test it."""
    workers: int | None = Field(default=None, ge=1, le=MAX_WORKERS)
    """The number of local worker processes. The default is one for each core, but few enough that
    each has 1.5 GiB."""
    memory_limit: str | None = None
    """The memory of each local worker, such as 4GiB; at least 768MiB. By default the workers share
    the machine's memory."""
    dashboard: bool = False
    """Serve Dask's dashboard for the local workers, on loopback and without a password."""
    scheduler: str | None = None
    """The address of a Dask scheduler to use instead of local workers."""

    def __init__(self, /, *unnamed: Any, **settings: Any) -> None:
        if unnamed:
            raise InputError('Name a job\'s settings, as in Job(inputs="data.csv", out="store").')
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(explain(error, Job.model_fields)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _check_flag(cls, value: Any, info: ValidationInfo) -> Any:
        """Pydantic reads the command line's "5" as 5, but it would also read True as 1."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise ValueError("It is not a setting to switch on or off")
        return value

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.dims and self.reduce == "none":
            raise ValueError("--dims is the size of a learned code, so it needs --reduce.")
        if "auto" not in (self.themes, self.clusters) and int(self.themes) > int(self.clusters):
            raise ValueError("--themes groups the clusters, so it cannot exceed --clusters.")
        if self.vote and not self.neighbors:
            raise ValueError("--vote is a vote of the neighbours, so it needs --neighbors above 0.")
        if self.scheduler and (self.workers or self.memory_limit or self.dashboard):
            raise ValueError(
                "--workers, --memory-limit and --dashboard are for a local cluster. Drop them with "
                "--scheduler."
            )
        return self

    def for_workers(self) -> Self:
        """The job as tasks may carry it: its inputs only by name, with no data or password."""
        names = (
            InMemory(it) if isinstance(it, InMemory) else without_secrets(it) for it in self.inputs
        )
        return self.model_copy(update={"inputs": tuple(names)})

    @property
    def chooses_workers(self) -> bool:
        """Whether it names a scheduler or describes a local cluster."""
        return bool(self.scheduler or self.workers or self.memory_limit or self.dashboard)

    @property
    def votes(self) -> bool:
        """Whether the neighbours vote on each item's cluster."""
        return bool(
            self.neighbors and (self.clusters == "auto" if self.vote is None else self.vote)
        )

    def recorded(self) -> dict[str, Any]:
        """The settings as a manifest or a Prefect server may keep them: JSON, with no secret."""
        settings = self.model_dump(mode="json")
        settings["inputs"] = [
            str(without_secrets(it))
            if "://" in it or isinstance(it, InMemory)
            else str(Path(it).expanduser().absolute())
            for it in self.inputs
        ]
        settings["query"] = self.query and _SQL_STRING.sub("'…'", self.query)
        # Whoever knows a webhook's path can post to it.
        shown = re.match(r"env:\w+$|https?://[^/?#]*", without_secrets(self.webhook or ""))
        hook = self.webhook and (shown[0] if shown else "…")
        addresses = {key: settings[key] for key in ("out", "scheduler", "features")}
        addresses = {key: it and without_secrets(it) for key, it in addresses.items()}
        return settings | addresses | {"webhook": hook}

    @classmethod
    @checked
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Read a job from a TOML file, whose keys are the settings, spelled with `_` or `-`.

        Args:
            path: The file. Relative paths in it start at its own folder.
            **overrides: Settings that replace the file's.
        """
        return cls(**read_settings(Path(path)) | overrides)
