"""What a store assumes of an S3 server, and what it does where that fails."""

import os

import pytest

from tests import stores
from tests.faults import faulty_s3
from tests.stores import Night
from unsupervised_core.clustering.names.rename import set_name
from unsupervised_core.errors import InputError
from unsupervised_core.store.commits import head
from unsupervised_core.store.files import Files


@pytest.fixture
def files(once, scheduler, bucket):
    return stores.copy(stores.first_run(once, scheduler), f"{bucket}/store")


@pytest.fixture
def s3(s3_server):
    with faulty_s3(os.environ["AWS_ENDPOINT_URL"]) as server:
        yield server


def test_a_listing_of_several_pages_is_whole_and_never_stale(bucket, s3_requests, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    files, names = Files.at(bucket), list("abcde")
    assert files.names("x") == []
    for name in names:
        files.write_bytes(f"x/{name}/file", b"")
    s3_requests.clear()
    assert files.names("x") == names
    assert len(s3_requests) == 3
    assert [it.path for it in files.walk("x")] == [f"x/{name}/file" for name in names]
    files.remove("x")
    assert files.walk("x") == []


@pytest.mark.parametrize("prefix", ["a*", "[a]b"])
def test_a_prefix_is_no_pattern(bucket, prefix):
    own, other = Files.at(f"{bucket}/{prefix}"), Files.at(f"{bucket}/ab")
    for files in (own, other):
        files.write_bytes("history/file", b"")
    own.remove("history")
    assert (own.names("history"), other.names("history")) == ([], ["file"])


def test_a_commit_outlasts_a_conflict_with_a_write_that_then_fails(files, s3):
    s3.fail([409, 409], "PUT", "/commits/")
    assert Night(files).commit().run == head(files).run
    assert s3.count("PUT", "/commits/") == 3


def test_a_bare_412_means_that_the_file_exists(bucket, s3):
    s3.fail([412], "PUT")
    with pytest.raises(FileExistsError):
        Files.at(bucket).write_bytes("file", b"", exclusive=True)


@pytest.mark.parametrize("rejects", [False, True])
def test_a_server_without_conditional_writes_is_refused_before_any_work(files, s3, rejects):
    before, relay = stores.contents(files.root), s3.answer

    def ignore(request):
        headers = {k: v for k, v in request.headers.items() if k != "If-None-Match"}
        return relay(request._replace(headers=headers))

    s3.answer = ignore
    s3.fault = lambda it: 501 if rejects and "If-None-Match" in it.headers else None
    for write in (lambda: Night(files), lambda: set_name(files, 0, "Mine")):
        with pytest.raises(InputError, match="If-None-Match"):
            write()
    assert stores.contents(files.root) == before
