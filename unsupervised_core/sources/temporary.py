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

Part = FilePartition.of


def Expected(names, id, label):
    return ReadOptions(columns=names, id_column=id, label_column=label)


def _dataset(files):
    if isinstance(files, dataset.Dataset):
        return files
    return dataset.Dataset(tuple(map(Part, files)), None)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    module = "items" if name == "read" else "loading"
    return getattr(import_module(f"unsupervised_core.sources.{module}"), name)
