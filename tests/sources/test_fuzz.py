"""Damaged input may raise InputError and nothing else."""

import json
import math
import os
import tomllib
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests import mutants
from tests.mutants import ROUNDS
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.modalities import modality_of
from unsupervised_core.sources import addresses
from unsupervised_core.sources.columns import dates, numbers, vectors
from unsupervised_core.sources.files.listing import list_files
from unsupervised_core.types import Column

SOUND = mutants.sound_files()


def check_file(read, path):
    """Whether the file is read. Then each row must be in one place, and each item must load."""
    try:
        got = read(path)
    except InputError:
        return False
    rows = sorted(
        row
        for it in got.batches
        for table in (it.items, it.rejects)
        for row in table["row"].to_pylist()
    )
    if got.layout.ids != "path":
        assert rows == list(range(len(rows)))
    if path.suffix == ".jsonl":
        lines = path.read_bytes().decode("utf-8-sig").replace("\r", "\n").split("\n")
        assert len(rows) == sum(bool(line.strip()) for line in lines) or lines[0].count("{") != 1
    for batch in got.batches:
        assert all(batch.rejects["reason"].to_pylist())
        assert len(list(modality_of(got.layout).load(batch.items))) == len(batch.items)
    return True


@pytest.mark.parametrize("name", SOUND)
def test_a_damaged_file_is_refused_or_accounted_for(read, write, name):
    write("a.png", SOUND["a.png"])
    assert check_file(read, write(name, SOUND[name]))
    for data in mutants.mutants(SOUND[name], 15 * ROUNDS):
        check_file(read, write(name, data))
    if name.endswith(".json"):
        for data in mutants.retyped(json.loads(SOUND[name]), 15 * ROUNDS):
            check_file(read, write(name, data))


@pytest.mark.parametrize("name", ["table.csv", "texts.csv", "table.jsonl"])
def test_cutting_a_damaged_file_into_ranges_changes_nothing(read, write, set_sizes, name):
    for data in mutants.mutants(SOUND[name], 10 * ROUNDS):
        outcomes = []
        for size in (1 << 20, 90):
            set_sizes(read_task_bytes=size)
            with suppress(InputError):
                got = read(write(name, data))
                outcomes.append((got["row"], got["hash"], got.reasons))
        assert outcomes[:1] == outcomes[1:], data


def test_any_cell_is_a_number_a_date_a_vector_missing_or_a_fault():
    phrases = mutants.phrases(2000 * ROUNDS)
    for parse, role in ((numbers.parse, "number"), (dates.parse, "date")):
        parsed = parse(pa.array(phrases), Column("x", role))
        for row, (cell, value) in enumerate(zip(phrases, parsed.values, strict=True)):
            assert math.isnan(value) == (row in parsed.faults or numbers.is_missing(cell)), cell
    matrix, faults = vectors.parse(pa.array([f"[1, {it}]" for it in phrases]), 2)
    good = np.delete(matrix, list(faults), axis=0)
    assert np.isfinite(good).all()
    assert set(good[:, 0]) == {1}


def test_a_plain_number_is_read_as_python_reads_it():
    for cell in mutants.phrases(2000 * ROUNDS, seed=1):
        with suppress(ValueError):
            expected = float(cell)
            if cell.isascii() and "_" not in cell and not math.isnan(expected):
                parsed = numbers.parse(pa.array([cell, "a word"]), Column("x", "number", "."))
                assert parsed.values[0] == expected, cell


def test_no_cell_of_an_unnamed_column_leads_out_of_a_remote_input(job_for, write):
    [table] = list_files(job_for(write("in/a.csv", "x")))
    table = replace(table, url="s3://bucket/in/a.csv", root="s3://bucket/in")
    for cell in mutants.phrases(1000 * ROUNDS):
        with suppress(OSError):
            place = addresses.locate(cell, table, is_named=False)
            assert os.path.normpath(place).startswith("s3:/bucket/in/")


def test_any_path_or_pattern_is_listed_or_refused(job_for, write, tmp_path):
    write("in/a/b.csv", "x")
    for phrase in mutants.phrases(300 * ROUNDS):
        if ".." not in phrase and "://" not in phrase:
            with suppress(InputError):
                files = list_files(job_for(f"{tmp_path}/in/{phrase}"))
                assert [file.url for file in files] == [f"{tmp_path}/in/a/b.csv"]


def test_a_damaged_job_file_is_refused_or_says_what_it_holds(write):
    sound = b'inputs = ["a.csv", "b/*"]\nout = "s"\nclusters = 5\nrecall = 0.5\nfeatures = "m/n"\n'
    for data in mutants.mutants(sound, 300 * ROUNDS):
        with suppress(InputError):
            job = Job.from_file(write("job.toml", data))
            written = tomllib.loads(data.decode("utf-8-sig"))
            assert job.recorded()["recall"] == float(written.get("recall", 0.95))
