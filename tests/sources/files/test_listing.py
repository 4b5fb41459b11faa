import functools
import http.server
import os
import threading

import pytest

from tests.faults import serve
from unsupervised_core.errors import InputError
from unsupervised_core.sources.files.listing import list_files

CSV = "text\nwhere is my card today\n"


@pytest.fixture
def names(job_for):
    return lambda inputs, **more: [f.name for f in list_files(job_for(inputs, **more))]


def test_files_come_once_and_in_natural_order(names, write, tmp_path):
    for name in ("part-10.csv", "part-2.csv", "Part-3.csv", "sub/part-1.csv"):
        write(f"in/{name}", CSV)
    inputs = [tmp_path / "in", tmp_path / "in/part-2.csv", f"{tmp_path}/in/*.csv"]
    assert names(inputs) == ["part-2.csv", "Part-3.csv", "part-10.csv", "sub/part-1.csv"]


def test_junk_and_stores_are_not_input(names, write, tmp_path):
    junk = "_SUCCESS .a.crc b.crc .DS_Store ._x.jpg Thumbs.db ~$a.xlsx .git/a.csv __MACOSX/a.csv"
    stores = "out/runs/a.parquet old/commits/1.json old/runs/a.parquet"
    for name in [*junk.split(), *stores.split(), "_DSC1.jpg", "runs/a.csv"]:
        write(f"in/{name}", CSV)
    assert names(tmp_path / "in", out=tmp_path / "in/out") == ["_DSC1.jpg", "runs/a.csv"]
    starred = sorted(path for path in (tmp_path / "in").glob("[!.]*"))
    assert names(starred, out=tmp_path / "in/out") == ["_DSC1.jpg", "a.csv"]


def test_links_are_followed_but_no_file_comes_twice(names, write, tmp_path):
    write("in/z/a.txt", "a")
    write("outside/b.txt", "b")
    write("beside.txt", "not below the input")
    for link, target in {"z/loop": "in", "alias": "in/z", "more": "outside", "up": "."}.items():
        (tmp_path / "in" / link).symlink_to(tmp_path / target)
    (tmp_path / "in/copy.txt").symlink_to(tmp_path / "in/z/a.txt")
    (tmp_path / "in/self").symlink_to("self")
    os.mkfifo(tmp_path / "in/pipe.txt")
    assert names(tmp_path / "in") == ["more/b.txt", "z/a.txt"]


def test_a_name_with_brackets_is_a_file_and_else_a_glob(names, write, tmp_path):
    for name in ("in [1]/a[1].csv", "in [1]/a1.csv", "in [1]/deep/er/a2.csv", "x::y.csv"):
        write(name, CSV)
    folder = tmp_path / "in [1]"
    assert names(folder / "a[1].csv") == ["a[1].csv"]
    assert names(folder / "a[12].csv") == ["a1.csv"]
    assert names(folder / "**/a?.csv") == ["a1.csv", "deep/er/a2.csv"]
    assert names(folder / "de*") == ["deep/er/a2.csv"]
    assert names(tmp_path / "x::y.csv") == ["x::y.csv"]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone.csv", "does not exist"),
        ("empty", "holds no files"),
        ("empty/*.csv", "matches no files"),
        ("store", "separate folders"),
        ("other", "nothing to read"),
        ("delta", "Delta table"),
    ],
)
def test_an_input_without_data_gets_a_message(read, write, tmp_path, location, message):
    for name in ("empty/.DS_Store", "store/a.csv", "other/a.pdf", "delta/_delta_log/0.json"):
        write(name, CSV)
    with pytest.raises(InputError, match=message):
        read(tmp_path / location)


def test_the_weak_etag_follows_an_edit(job_for, write):
    path = write("a.csv", CSV)
    (before,) = list_files(job_for(path))
    os.utime(path, (0, 12345))
    assert list_files(job_for(path))[0].weak_etag != before.weak_etag


def test_documents_are_items_with_their_paths_as_ids(read, write, tmp_path):
    files = {"a.txt": "\ufeffone\r\n", "sub/b.md": "# two", "c.txt": "", "d.txt": b"caf\xe9"}
    for name, content in (files | {"README.md": "about", "e.pdf": "%PDF"}).items():
        write(f"in/{name}", content)
    got = read(tmp_path / "in")
    assert (got["id"], got.load()) == (["a.txt", "sub/b.md"], ["one", "# two"])
    empty, encoded = got.rejects.to_pylist()
    assert (empty["id"], empty["reason"]) == ("c.txt", "the text is empty")
    assert "--encoding" in encoded["reason"]
    assert '"e.pdf" and "README.md"' in got.notes


def test_metadata_beside_tables_is_skipped_and_named(read, write, tmp_path):
    for name, content in {"a.csv": CSV, "dataset_info.json": "{}", "notes.txt": "x"}.items():
        write(f"in/{name}", content)
    got = read(tmp_path / "in")
    assert len(got.items) == 1
    assert '"dataset_info.json" and "notes.txt"' in got.notes


def test_a_named_file_is_never_skipped(read, write):
    with pytest.raises(InputError, match=r"b\.jpg is no table file"):
        read([write("a.csv", CSV), write("b.jpg", "x")])


def test_clashing_paths_get_their_input_in_front(read, write, tmp_path):
    for name in ("a/x.txt", "b/x.txt", "c/y.txt"):
        write(name, name)
    assert read([tmp_path / n for n in "abc"])["id"] == ["a/x.txt", "b/x.txt", "y.txt"]


def test_an_id_lasts_when_a_clash_arrives(read, write, tmp_path):
    os.utime(write("b/x.txt", "old"), (0, 1000))
    write("c/y.txt", "other")
    first = read([tmp_path / "c", tmp_path / "b"])
    write("a/x.txt", "in a new input")
    write("c/x.txt", "in a known input")
    later = read([tmp_path / n for n in "acb"], previous=first.layout)
    assert later["id"] == ["a/x.txt", "c/x.txt", "y.txt", "x.txt"]


@pytest.fixture
def web(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_web_address_is_read_and_its_signature_is_not_kept(read, write, web, tmp_path):
    import pandas as pd

    pd.read_csv(write("a.csv", CSV)).to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        got = read(f"{web}/{name}?token=secret")
        assert (got["content"], got["source"]) == (["where is my card today"], [f"{web}/{name}"])
    with pytest.raises(InputError, match="does not exist") as raised:
        read(f"{web}/gone.csv?token=secret")
    assert "secret" not in str(raised.value)


@pytest.fixture
def bucket(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    s3fs.S3FileSystem.clear_instance_cache()
    fs = s3fs.S3FileSystem()
    fs.mkdir("inputs")
    yield fs
    fs.rm("inputs", recursive=True)
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_an_s3_prefix_is_read_like_a_folder(read, bucket):
    for name in ("day=1/p-10.csv", "day=1/p-2.csv", "_SUCCESS", "out/a.csv"):
        bucket.pipe(f"inputs/in/{name}", f"text\nthe text of {name}\n".encode())
    for location in ("s3://inputs/in/", "s3://inputs/in/*/p-*.csv"):
        got = read(location, out="s3://inputs/in/out")
        assert got["source"] == [f"s3://inputs/in/day=1/p-{n}.csv" for n in (2, 10)]
        assert (got["content"][0], got["input.day"]) == ("the text of day=1/p-2.csv", ["1", "1"])
    assert len(read("s3://inputs/in/out/a.csv").items) == 1
    bucket.pipe({"inputs/docs/a [1].txt": b"one", "inputs/docs/b#.txt": b"two"})
    assert read("s3://inputs/docs").load() == ["one", "two"]
    with pytest.raises(InputError, match="does not exist"):
        read("s3://inputs/gone")


def test_an_s3_listing_of_many_pages_is_whole_and_never_stale(names, bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    data = [f"{n}.csv" for n in range(5)]
    for name in [*data, "old/commits/000001.json", "old/runs/a.csv"]:
        bucket.pipe(f"inputs/runs/{name}", b"x")
    assert names("s3://inputs/runs") == data
    bucket.pipe("inputs/runs/5.csv", b"x")
    assert names("s3://inputs/runs") == [*data, "5.csv"]


def test_folders_named_commits_and_runs_are_not_always_a_store(names, write, tmp_path):
    for name in ("in/ci/commits/may.json", "in/ci/runs/may.json"):
        write(name, "{}")
    assert names(tmp_path / "in") == ["ci/commits/may.json", "ci/runs/may.json"]


def test_a_signed_address_is_asked_for_as_it_is_written(read):
    with serve(lambda request: (200, {}, CSV.encode())) as web:
        assert len(read(f"{web.url}/a b.csv?key=a%2Fb%3D&up=%7e").items) == 1
    assert {request.path for request in web.seen} == {"/a%20b.csv?key=a%2Fb%3D&up=%7e"}
