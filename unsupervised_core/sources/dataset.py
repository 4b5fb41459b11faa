"""Opens a job's inputs as sources, and divides their partitions among the tasks that read them."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from unsupervised_core.job import Job
from unsupervised_core.numerics.threads import batches_by_size
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.columns.profiles import evenly_spaced
from unsupervised_core.sources.databases import open_database
from unsupervised_core.sources.files import selection
from unsupervised_core.sources.files.joined_arrays import join_arrays
from unsupervised_core.sources.files.listing import FileSource
from unsupervised_core.sources.files.partitions import files_of
from unsupervised_core.sources.frames import open_frame
from unsupervised_core.sources.lakehouse.tables import open_lakehouse
from unsupervised_core.sources.protocol import Listed, Partition, ReadOptions, Source
from unsupervised_core.sources.records import hash_of
from unsupervised_core.types import Layout

TASK_PARTITIONS = 256
_SAMPLED_PARTITIONS = 4

Opener = Callable[[str, Job], Source | None]
_openers: list[Opener] = [open_frame, open_database, open_lakehouse]


def register_source(opener: Opener) -> Opener:
    """Let jobs in this process read another kind of input. It also works as a decorator.

    Args:
        opener: Is called with each of a job's inputs and the job. It returns a `Source`, or None
            for an input that is not its own. The last one to be registered is asked first, and
            the inputs that none takes are read as files.
    """
    _openers.insert(0, opener)
    return opener


@dataclass(frozen=True)
class Dataset:
    """All of a job's inputs at one moment. Its files include those that are no data."""

    partitions: tuple[Partition, ...]
    snapshot: str | None  # If there is one, an equal snapshot proves equal rows.
    notes: tuple[str, ...] = ()  # for people


def open_inputs(job: Job) -> Dataset:
    """List the inputs, in order. All files are one source, in the place of the first of them."""
    sources: list[Source] = []
    paths: list[str] = []
    position = 0
    for location in job.inputs:
        opened = (opener(location, job) for opener in _openers)
        if (source := next((it for it in opened if it is not None), None)) is not None:
            sources.append(source)
        else:
            position = position if paths else len(sources)
            paths.append(location)
    if paths:
        sources.insert(position, FileSource(job.model_copy(update={"inputs": tuple(paths)})))
    partitions: list[Partition] = []
    snapshots = []
    for source in sources:
        own = source.partitions()
        partitions += (isinstance(source, FileSource) and join_arrays(own, job)) or own  # type: ignore[arg-type]
        snapshots.append(source.snapshot() or _combined([(it.name, it.version) for it in own]))
    snapshot = snapshots[0] if len(sources) == 1 else _combined([("", it) for it in snapshots])
    notes = (it.note for it in sources if isinstance(it, Listed) and it.note)
    return Dataset(tuple(partitions), snapshot, tuple(notes))


def _combined(versions: Sequence[tuple[str, str | None]]) -> str | None:
    """One version for several named things, if each has one."""
    are_known = all(version is not None for _, version in versions)
    return hash_of(ascii(versions).encode()).hex() if are_known else None


def split(
    dataset: Dataset, layout: Layout, job: Job, skipped: Container[str] = ()
) -> list[tuple[Partition, ...]]:
    """What each task reads: large partitions cut and small ones grouped, by the data alone.

    The partitions whose names are `skipped` are left out, and not even opened.
    """
    options = ReadOptions.of(job, layout)
    wholes = selection.with_item_ids(dataset.partitions, layout)
    parts = (part for it in wholes if it.name not in skipped for part in it.split(options))
    tasks = batches_by_size(parts, lambda it: it.size, SIZES.read_task_bytes, TASK_PARTITIONS)
    return list(map(tuple, tasks))


def estimate_rows(dataset: Dataset, layout: Layout, job: Job) -> int:
    """The input's rows, judging by a few partitions. Zero stands for unknown."""
    data = selection.data_partitions(dataset.partitions, selection.family_of(layout))
    if layout.ids == "path":
        return len(data)
    some, options = sample_partitions(dataset, layout, 0), ReadOptions.of(job, layout)
    rows = sum(it.estimate_rows(options) for it in some)
    return rows * sum(it.size for it in data) // max(1, sum(it.size for it in some))


def sample_partitions(dataset: Dataset, layout: Layout, rows: int) -> list[Partition]:
    """Partitions from all over the input, whose first batches can give about so many items."""
    data = selection.data_partitions(dataset.partitions, selection.family_of(layout))
    is_each_one = layout.ids == "path" and all(it.format != "archive" for it in files_of(data))
    filled = [partition for partition in data if partition.size] or data
    return evenly_spaced(filled, rows if is_each_one else _SAMPLED_PARTITIONS)
