import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import unsupervised_core as uc
from tests.samples import blobs

X = blobs(3000)[0]
COLUMNS = {"id": [f"r{it}" for it in range(3000)], "x": X[:, 0], "shop": ["a", "b", None] * 1000}


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda it: pd.DataFrame(it).astype({"shop": "category"}).set_index("id"),
        lambda it: pd.DataFrame(it, index=np.arange(3000)[::-1]),
        lambda it: pl.DataFrame(it).cast({"shop": pl.Categorical}),
        pl.LazyFrame,
        pa.record_batch,
        lambda it: duckdb.from_arrow(pa.table(it)),
        lambda it: dd.from_pandas(pd.DataFrame(it), npartitions=2),
    ],
)
def test_a_frame_gives_the_items_of_its_table(read, make):
    got, expected = read(make(COLUMNS)), read(pa.table(COLUMNS))
    assert got["id"] == COLUMNS["id"]
    assert (got.layout, got["digest"]) == (expected.layout, expected["digest"])


@pytest.mark.parametrize(
    "array", [X, np.asfortranarray(X, ">f8"), X.reshape(-1, 2, 4), da.from_array(X, (2000, 3))]
)
def test_an_array_gives_its_rows(read, array):
    assert read(array)["content"] == X.tolist()


def test_cells_of_several_types_become_text_and_frames_are_told_apart(read):
    frame = pd.DataFrame({"x": [1.5, 2.5, 4.0], 7: [1, "b", np.nan]})
    got = read([frame, frame[:1]], columns="x")
    assert got["input.7"] == ["1", "b", None, "1"]
    assert got["source"] == ["<DataFrame 1>"] * 3 + ["<DataFrame 2>"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([["a"]]), "dense array"),
        (sparse.eye_array(3), "dense array"),
        (np.empty((0, 3)), "no data rows"),
        (pd.DataFrame({"x": []}), "no data rows"),
    ],
)
def test_data_without_rows_of_numbers_is_refused(read, data, message):
    with pytest.raises(uc.InputError, match=message):
        read(data)


def test_the_job_that_tasks_carry_holds_no_data():
    job = uc.Job(inputs=X, out="store")
    assert len(pickle.dumps(job.for_workers())) < X.nbytes / 10
    assert job.recorded()["inputs"] == job.for_workers().recorded()["inputs"] == ["<ndarray>"]


def test_the_client_computes_only_a_sample_of_a_dask_collection(run, tmp_path):
    def chunk(number):
        (tmp_path / f"{os.getpid()}-{number}").touch()
        return X[number * 10 : number * 10 + 10]

    chunks = [da.from_delayed(dask.delayed(chunk)(it), (10, 8), X.dtype) for it in range(20)]
    results = run(da.concatenate(chunks), neighbors=0)
    assert results.table("features")["vector"].to_pylist() == X[:200].tolist()
    assert len(list(tmp_path.glob(f"{os.getpid()}-*"))) < 10
