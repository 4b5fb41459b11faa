import socket

from tests.faults import serve
from tests.samples import by_id, write_csv, write_pictures

CSV = b"text\nwhere is my card today\n"


def test_a_download_goes_through_the_proxy_that_the_environment_names(read, monkeypatch):
    with serve(lambda request: (200, {}, CSV)) as proxy, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # It takes no connection, so only the proxy can answer.
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/a.csv"
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert read(url)["content"] == ["where is my card today"]
        assert {request.path for request in proxy.seen} == {url}

        proxy.seen.clear()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with serve(lambda request: (200, {}, CSV)) as web:
            assert len(read(f"{web.url}/a.csv").items) == 1
        assert not proxy.seen


def test_stored_images_stay_when_their_host_denies_access(run, tmp_path):
    folder = write_pictures(tmp_path / "photos", 7)
    with serve(lambda request: (200, {}, (folder / request.path[1:]).read_bytes())) as web:

        def night(count):
            urls = [f"{web.url}/{n}.png" for n in range(count)]
            file = write_csv(tmp_path / "in.csv", id=[f"p{n}" for n in range(count)], url=urls)
            return run(file, image_column="url", features="pixels", neighbors=2)

        before = by_id(night(6), "items", "key")
        web.fault = lambda request: {"/0.png": 404, "/1.png": 401}.get(request.path, 403)
        after = night(7)
    del before["p0"]
    assert by_id(after, "items", "key") == before
    assert "status 403" in by_id(after, "rejects", "reason")["p6"]
