"""The clouds' own clients, against a server on loopback and with no credentials to look for."""

import io
import threading

import fsspec.config
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

import unsupervised_core as uc
from tests.sources.clouds import ACCOUNT, Cloud
from unsupervised_core import extras, sources
from unsupervised_core.retries import is_transient

ROOTS = ["gs://data", "az://data", f"abfss://data@{ACCOUNT}.dfs.core.windows.net"]
HUB = "hf://datasets/owner/data"


@pytest.fixture(scope="module")
def server():
    with Cloud() as server, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"BlobEndpoint={server.address}/{ACCOUNT}"
        for name, value in {
            "AZURE_STORAGE_CONNECTION_STRING": f"AccountName={ACCOUNT};AccountKey=AAAA;{endpoint}",
            "STORAGE_EMULATOR_HOST": server.address,
            # Otherwise gcsfs asks Google for a bucket's kind, and for the machine's.
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GCSFS_NO_TELEMETRY": "true",
            "NO_GCE_CHECK": "true",
        }.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        patch.setitem(fsspec.config.conf, "hf", {"endpoint": server.address, "token": False})
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", server.address)
        yield server
        server.shutdown()


@pytest.fixture
def cloud(server):
    server.files = {
        "in/day-1.csv": b"x\n1.5\n2.5\n",
        "in/day-2.parquet": parquet([4.0, 8.0]),
        "in/older/a b.csv": b"x\n0.5\n",
    }
    server.listed.clear()
    return server


def parquet(values):
    pq.write_table(pa.table({"x": values}), stream := io.BytesIO(), row_group_size=50)
    return stream.getvalue()


def numbers(got):
    return list(map(float, got["input.x"]))


@pytest.mark.parametrize("root", [*ROOTS, HUB])
def test_a_folder_a_file_and_a_pattern_are_read(cloud, read, root):
    got = read(f"{root}/in/day-*")
    assert numbers(got) == [1.5, 2.5, 4, 8]
    assert got["source"][0] == f"{root}/in/day-1.csv"
    assert root == HUB or "in/older/a b.csv" not in cloud.listed
    assert numbers(read(f"{root}/in")) == [1.5, 2.5, 4, 8, 0.5]
    assert numbers(read(f"{root}/in/day-2.parquet")) == [4, 8]
    for absent, message in ("in/day-3.csv", "does not exist"), ("in/week-*", "matches no files"):
        with pytest.raises(uc.InputError, match=message):
            read(f"{root}/{absent}")


@pytest.mark.parametrize("root", [*ROOTS[:2], HUB])
def test_a_files_version_follows_its_content(cloud, read, job_for, root, small_tasks):
    def versions():
        return [it.version for it in sources.open_inputs(job_for(f"{root}/in/day-*")).partitions]

    before = versions()
    assert all(before)
    cloud.files["in/day-2.parquet"] = parquet(values := [it**2 / 8 for it in range(100)])
    assert [a == b for a, b in zip(before, versions(), strict=True)] == [True, False]
    got = read(f"{root}/in/day-*")
    assert len(got.tasks) > 2
    assert numbers(got)[2:] == values


def test_a_pattern_lists_s3_by_its_prefix_and_still_sees_a_table_above(read, bucket, monkeypatch):
    import s3fs

    for name in ("day-1.csv", "older/a.csv", "t/_delta_log/0.json", "t/part-0.parquet"):
        with fsspec.open(f"{bucket}/{name}", "wb") as stream:
            stream.write(b"x\n1.5\n2.5\n")
    found, find = [], s3fs.S3FileSystem._lsdir

    async def recording(*arguments, **options):
        found.extend(it["name"] for it in await find(*arguments, **options))
        return await find(*arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_lsdir", recording)
    assert numbers(read(f"{bucket}/day-*.csv")) == [1.5, 2.5]
    assert [it.partition("/")[2] for it in found] == ["day-1.csv"]
    with pytest.raises(uc.InputError, match="is a Delta table"):
        read(f"{bucket}/t/part-*")


def test_the_clients_errors_tell_an_outage_from_a_refusal(server):
    from azure.core.exceptions import HttpResponseError
    from gcsfs.retry import HttpError

    for status, expected in (503, True), (403, False):
        azure = HttpResponseError()
        azure.status_code = status
        assert is_transient(HttpError({"code": status})) == is_transient(azure) == expected


@pytest.mark.parametrize(("root", "extra"), [(ROOTS[0], "gcs"), (ROOTS[1], "azure")])
def test_without_its_client_the_error_gives_the_install_command(read, monkeypatch, root, extra):
    def absent(protocol):
        raise ImportError

    monkeypatch.setattr(fsspec, "get_filesystem_class", absent)
    with pytest.raises(uc.InputError) as caught:
        read(f"{root}/in")
    assert str(caught.value).endswith(extras.install_command(extra))


@pytest.mark.parametrize("root", [*ROOTS, HUB])
def test_a_store_is_refused_where_commits_are_not_known_to_be_atomic(cloud, root):
    with pytest.raises(uc.InputError, match="A store cannot lie at"):
        uc.run(uc.Job(inputs="in.csv", out=f"{root}/store", scheduler="tcp://127.0.0.1:0"))
