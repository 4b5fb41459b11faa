import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.samples import blobs, write_csv, write_vectors
from unsupervised_core import sources
from unsupervised_core.errors import InputError

X = blobs(120, dims=16)[0]
IDS = [f"r{it}" for it in range(120)]


@pytest.fixture
def shards(tmp_path):
    for folder in ("img_emb", "metadata"):
        (tmp_path / "in" / folder).mkdir(parents=True)
    for number, rows in (2, slice(50)), (10, slice(50, None)):
        np.save(tmp_path / f"in/img_emb/img_emb_{number}.npy", X[rows])
        pq.write_table(pa.table({"id": IDS[rows]}), tmp_path / f"in/metadata/part-{number:03}.pq")
    return tmp_path / "in"


@pytest.mark.parametrize("task_bytes", [500, 10**6])
def test_each_vector_gets_the_row_of_its_shards_table(read, shards, set_sizes, task_bytes):
    set_sizes(read_task_bytes=task_bytes, batch_rows=16)
    got = read(shards)
    assert (got["id"], got["content"]) == (IDS, X.tolist())
    assert got["row"] == [*range(50), *range(70)]


def test_of_two_series_of_arrays_the_job_chooses_one(read, shards):
    for number, rows in (2, X[:50]), (10, X[50:]):
        np.save(shards / f"text_emb_{number}.npy", -rows)
    with pytest.raises(InputError, match='two vector columns, "img_emb" and "text_emb"'):
        read(shards)
    assert read(shards, vector_column="text_emb")["content"] == (-X).tolist()


def test_a_broken_line_moves_no_vector(read, write, tmp_path, small_tasks):
    np.save(tmp_path / "vectors.npy", X)
    lines = [f"{id},a{',too,many' * (id == 'r7')}\n" for id in IDS]
    got = read([write("rows.csv", "".join(["id,shop\n", *lines])), tmp_path / "vectors.npy"])
    expected = {id: vector for id, vector in zip(IDS, X.tolist(), strict=True) if id != "r7"}
    assert dict(zip(got["id"], got["content"], strict=True)) == expected
    assert list(got.reasons) == [7]


@pytest.mark.parametrize("rows", [49, 51])
def test_files_of_different_lengths_fail(read, shards, rows, small_tasks):
    np.save(shards / "img_emb/img_emb_2.npy", X[:rows])
    with pytest.raises(InputError, match=f"has {rows} rows and .* has 50, so they cannot be"):
        read(shards)


def test_a_shard_without_its_partner_fails(read, shards):
    (shards / "metadata/part-010.pq").unlink()
    with pytest.raises(InputError, match=r"img_emb_10\.npy has no partner"):
        read(shards)


def test_the_version_covers_the_array_too(job_for, shards, set_sizes):
    set_sizes(file_settle_seconds=-1)
    before = sources.open_inputs(job_for(shards)).partitions
    np.save(shards / "other.npy", -X[:50])
    (shards / "other.npy").rename(shards / "img_emb/img_emb_2.npy")
    after = sources.open_inputs(job_for(shards)).partitions
    assert [a.version == b.version for a, b in zip(before, after, strict=True)] == [False, True]


def test_a_table_with_vectors_of_its_own_is_not_joined(job_for, tmp_path):
    np.save(tmp_path / "a.npy", X)
    write_vectors(tmp_path / "b.parquet", X)
    assert len(sources.open_inputs(job_for(tmp_path)).partitions) == 2
    write_csv(tmp_path / "b.csv", id=IDS)
    (tmp_path / "b.parquet").unlink()
    assert len(sources.open_inputs(job_for(tmp_path)).partitions) == 1
