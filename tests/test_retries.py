import errno
import os
import pickle
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from distributed.core import error_message

import unsupervised_core as uc
from tests.faults import faulty_s3, serve
from tests.samples import by_id, write_csv, write_pictures
from unsupervised_core.errors import StoreError
from unsupervised_core.sources import addresses, streams
from unsupervised_core.sources.files.listing import list_files
from unsupervised_core.sources.streams import OutageError
from unsupervised_core.store.files import Files

pytestmark = pytest.mark.slow

DATA = np.random.default_rng(0).bytes(300_000)
TABLE = pa.table({"number": np.frombuffer(DATA, np.int64)})  # too large to come with its footer


@pytest.fixture(autouse=True)
def _short_waits(set_sizes):
    set_sizes(storage_retry_seconds=0.001)


@pytest.fixture
def s3(bucket):
    with faulty_s3(os.environ["AWS_ENDPOINT_URL"]) as server:
        yield server


@pytest.fixture
def web():
    with serve(lambda request: (200, {}, DATA)) as server:
        yield server


def from_a_worker(error):
    """Dask sends an error that it cannot pickle as a bare Exception."""
    return pickle.loads(error_message(error)["exception"].data)


def test_the_store_outlasts_more_faults_than_the_s3_client_would(s3, bucket):
    files = Files.at(f"{bucket}/store")
    s3.fail([500, 503, "drop", "lose"], "PUT")
    written = files.write_table("table.parquet", TABLE)
    assert not s3.left
    s3.fail([503, "drop", "cut"], "GET")
    assert files.names("") == ["table.parquet"]
    assert not s3.left
    # The first request is for the footer, so these hit the rows.
    s3.fail([None, "cut", 500, 503, 500, "drop"], "GET", "table.parquet")
    assert files.read_table(written).equals(TABLE)
    assert not s3.left
    s3.fail(["cut", 500], "GET", "table.parquet")
    assert len(files.read_bytes("table.parquet")) == written.size


def test_an_s3_input_outlasts_faults_and_is_not_asked_twice_when_denied(s3, bucket):
    Files.at(bucket).write_bytes("picture.png", DATA)
    s3.fail([500, 503, 500, "drop", "cut"], "GET", "picture.png")
    assert addresses.read_file(f"{bucket}/picture.png") == DATA
    assert not s3.left

    s3.fail([403, 403], "GET", "picture.png")
    with pytest.raises(OSError, match="No"):
        addresses.read_file(f"{bucket}/picture.png")
    assert s3.left == [403]


@pytest.mark.parametrize("fault", [503, "cut", "drop"])
def test_a_lasting_fault_in_a_parquet_file_is_named_as_one(bucket, fault, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    files = Files.at(bucket)
    written = files.write_table("table.parquet", TABLE)
    with faulty_s3(os.environ["AWS_ENDPOINT_URL"], attempts=1) as s3:
        s3.fail([None] + [fault] * 99, "GET", "table.parquet")
        with pytest.raises(
            StoreError, match=r"table\.parquet cannot be read.*storage answers"
        ) as caught:
            files.read_table(written)
        assert type(from_a_worker(caught.value)) is StoreError
        with (
            pytest.raises(OutageError, match=r"table\.parquet cannot be read after several"),
            streams.open_raw(f"{bucket}/table.parquet") as stream,
        ):
            pq.ParquetFile(stream).read()


def test_a_download_goes_on_where_it_was_cut_off(web):
    web.fail([503, "cut", "drop", 429, "cut"])
    assert addresses.read_file(f"{web.url}/picture.png") == DATA
    assert not web.left


def test_two_versions_of_a_download_are_never_joined(web):
    versions = [DATA * 40, DATA[::-1] * 40]  # so long that a part is read before the cut arrives
    web.answer = lambda request: (200, {}, versions.pop(0))
    web.fail(["cut"])
    with pytest.raises(OSError, match="changed while it was read"):
        addresses.read_file(f"{web.url}/picture.png")


def test_a_web_input_is_listed_despite_a_busy_server(web):
    faults = [503] * 5
    web.fault = lambda request: faults.pop() if faults else None
    [file] = list_files(uc.Job(inputs=f"{web.url}/rows.csv", out="store"))
    assert file.size == len(DATA)


@pytest.mark.parametrize("status", [403, 404, 410])
def test_a_missing_or_denied_download_is_tried_once(web, status):
    web.fault = lambda request: status
    with pytest.raises(streams.READ_ERRORS) as caught:
        addresses.read_file(f"{web.url}/picture.png")
    assert isinstance(from_a_worker(caught.value), OSError)
    assert len(web.seen) == 1


@pytest.mark.parametrize("fault", [500, "drop"])
def test_a_lasting_outage_is_no_read_error_and_shows_no_signature(web, fault):
    web.fault = lambda request: fault
    url = f"{web.url}/picture.png?signature=secret"
    for read in (addresses.read_file, lambda it: list_files(uc.Job(inputs=it, out="o"))):
        with pytest.raises(OutageError, match="after several tries") as caught:
            read(url)
        assert "secret" not in str(caught.value)
        assert not isinstance(caught.value, streams.READ_ERRORS)
        assert type(from_a_worker(caught.value)) is OutageError


@pytest.mark.parametrize(
    ("number", "failures", "tries", "succeeds"),
    [(errno.ESTALE, 2, 3, True), (errno.EIO, 9, 5, False), (errno.ENOSPC, 9, 1, False)],
)
def test_a_disk_is_tried_again_only_if_its_fault_is_transient(
    tmp_path, monkeypatch, number, failures, tries, succeeds
):
    calls = []

    def fsync(descriptor):
        calls.append(descriptor)
        if len(calls) <= failures:
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)
    if succeeds:
        Files.at(tmp_path).write_bytes("file", b"whole")
    else:
        with pytest.raises(StoreError, match=os.strerror(number)):
            Files.at(tmp_path).write_bytes("file", b"whole")
    assert len(calls) == tries
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"whole"] * succeeds


def test_an_image_on_a_failing_network_disk_is_no_reject(tmp_path, monkeypatch):
    def stale(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    (tmp_path / "a.png").write_bytes(DATA)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", stale)
        with pytest.raises(OutageError, match="Stale file handle"):
            addresses.read_file(str(tmp_path / "a.png"))


def test_an_image_whose_server_fails_keeps_its_item_and_a_new_or_deleted_one_is_rejected(
    run, scheduler, tmp_path
):
    def shorten_waits(dask_worker):
        from unsupervised_core.sizes import SIZES  # the worker's own, and not a pickled copy

        dask_worker.overrides = ExitStack()
        dask_worker.overrides.enter_context(SIZES.override(storage_retry_seconds=0.001))

    folder = write_pictures(tmp_path / "pictures", 7)
    with (
        serve(lambda it: (200, {}, (folder / it.path[1:]).read_bytes())) as web,
        Client(scheduler, set_as_default=False) as client,
    ):
        urls = [f"{web.url}/{number}.png" for number in range(6)]
        table = write_csv(tmp_path / "in.csv", picture=urls)
        job = {"image_column": "picture", "features": "pixels", "neighbors": 0}
        first = run(table, **job)
        write_csv(table, picture=[f"{web.url}/6.png", *urls[::-1]])

        client.run(shorten_waits)
        try:
            web.fault = lambda it: 503 if it.path in ("/3.png", "/6.png") else None
            second = run(table, **job)
        finally:
            client.run(lambda dask_worker: dask_worker.overrides.close())
        assert by_id(second, "features", "vector") == by_id(first, "features", "vector")
        [reject] = second.table("rejects").to_pylist()
        assert (reject["row"], "server is down" in reject["reason"]) == (0, True)

        web.fault = lambda it: 404 if it.path == "/3.png" else None
        assert run(table, **job).status()["rows_rejected"] == 1
