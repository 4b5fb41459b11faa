"""TEMPORARY."""

# ruff: noqa
# mypy: ignore-errors
from dataclasses import replace

from unsupervised_core.sources.files.names import hive_columns
from unsupervised_core.sources.protocol import ReadOptions
from unsupervised_core.sources.readers import TABLES

READERS = {*TABLES, "document"} - {"npy"}
expected_by = ReadOptions.of


def partitions(file):
    return hive_columns(file.name)


def scan(part, job, expected):
    named = {key: getattr(expected, key) for key in ("columns", "id_column", "label_column")}
    more = {"dims": expected.dims, "file_is_item": expected.file_is_item}
    return part.read(replace(ReadOptions.of(job), **named, **more))
