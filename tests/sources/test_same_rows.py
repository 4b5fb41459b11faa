"""The same rows give the same tables, from whichever source and in however many partitions."""

import json
import sqlite3
from contextlib import closing

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq

from tests.samples import blobs
from tests.sources.lakehouse.tables import FORMATS

VECTORS = pa.array(list(blobs(90)[0]), pa.list_(pa.float32()))
ROWS = pa.table({"id": [f"t{it}" for it in range(90)], "shop": ["a", None] * 45, "vector": VECTORS})


def test_every_source_gives_the_features_and_items_of_a_parquet_file(run, tmp_path):
    pq.write_table(ROWS, tmp_path / "rows.parquet")
    feather.write_feather(ROWS, tmp_path / "rows.arrow", chunksize=7)
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database, database:
        database.execute("create table t (id, shop, vector)")
        rows = [(it["id"], it["shop"], json.dumps(it["vector"])) for it in ROWS.to_pylist()]
        database.executemany("insert into t values (?, ?, ?)", rows)
    tables = [form(tmp_path, ROWS[:50]) for form in FORMATS]
    for table in tables:
        table.append(ROWS[50:])
    frame = ROWS.to_pandas(types_mapper=pd.ArrowDtype)
    jobs = [
        *({"inputs": it} for it in (tmp_path / "rows.parquet", tmp_path / "rows.arrow")),
        *({"inputs": it.path} for it in tables),
        {"inputs": f"sqlite:///{tmp_path}/rows.db", "query": "select * from t"},
        *({"inputs": it} for it in (pl.from_arrow(ROWS), dd.from_pandas(frame, npartitions=4))),
    ]

    def tables_of(number, job):
        results = run(**job, out=tmp_path / f"store-{number}", clusters=5)
        return results.table("features"), results.table("items").drop_columns(["source", "row"])

    expected, *others = map(tables_of, range(len(jobs)), jobs)
    assert expected[0]["vector"].to_pylist() == VECTORS.to_pylist()
    for job, got in zip(jobs[1:], others, strict=True):
        assert got == expected, job
