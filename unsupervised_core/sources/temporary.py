"""TEMPORARY: the old names."""

# ruff: noqa
# mypy: ignore-errors
from dataclasses import dataclass, replace
from importlib import import_module

from unsupervised_core.sizes import SIZES
from unsupervised_core.sources import dataset, detection
from unsupervised_core.sources.files.listing import list_files as list_inputs
from unsupervised_core.sources.files.opening import InputFile
from unsupervised_core.sources.files.partitions import FilePartition
from unsupervised_core.sources.protocol import CHUNK_BYTES, ReadOptions
from unsupervised_core.sources.protocol import BrokenRow as Broken
from unsupervised_core.sources.protocol import RowBatch as Rows
from unsupervised_core.sources.protocol import UnterminatedRow as Ending
from unsupervised_core.sources.records import Unreadable

BATCH_ROWS = SIZES.batch_rows
Part = FilePartition.of
FilePartition.source = property(lambda self: self.name)


@dataclass(frozen=True)
class Piece:
    parts: tuple
    size: int

    def __iter__(self):
        return iter(self.parts)


def Expected(names, id, label):
    return ReadOptions(columns=names, id_column=id, label_column=label)


def _dataset(files):
    if isinstance(files, dataset.Dataset):
        return files
    return dataset.Dataset(tuple(map(Part, files)), None)


def _known(files):
    return (
        {} if isinstance(files, dataset.Dataset) else {f.version: f.hash for f in files if f.hash}
    )


def detect(files, *arguments, **more):
    return detection.detect(_dataset(files), *arguments, **more)


def split(files, layout, job, known_hashes=None):
    tasks = dataset.split(_dataset(files), layout, job, known_hashes or _known(files))
    if isinstance(files, dataset.Dataset):
        return tasks
    return [Piece(it, sum(part.size for part in it)) for it in tasks]


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    module = "items" if name == "read" else "loading"
    return getattr(import_module(f"unsupervised_core.sources.{module}"), name)
