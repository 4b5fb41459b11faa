"""A server on loopback that answers the reading requests of GCS, Azure Blob Storage and the Hub."""

import json
import re
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

ACCOUNT = "account"
MODIFIED = "Mon, 01 Jan 2024 00:00:00 GMT"


class Cloud(ThreadingHTTPServer):
    """It has one bucket, container or repository, whose `files` are bytes by their names."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.listed = set()  # the files that a listing of any depth has shown

    def etag(self, name):
        return f"{zlib.crc32(self.files[name]):x}"

    def list(self, prefix, is_shallow):
        """The files and the folders."""
        names = sorted(it for it in self.files if it.startswith(prefix))
        if not is_shallow:
            self.listed.update(names)
            return names, []
        below = (it.removeprefix(prefix).partition("/") for it in names)
        folders = sorted({prefix + first for first, slash, _ in below if slash})
        return [it for it in names if "/" not in it.removeprefix(prefix)], folders


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.query = dict(parse_qsl(f"{url.query}&{body}"))
        for pattern, answer in {
            r"/download/storage/v1/b/data/o/(.+)": self._download,
            r"/storage/v1/b/data/o/(.+)": self._gcs_object,
            r"/storage/v1/b/data/o/?()": self._gcs_list,
            rf"/{ACCOUNT}/data/(.+)": self._download,
            rf"/{ACCOUNT}/data/?()": self._azure_list,
            r"/datasets/owner/data/resolve/main/(.+)": self._download,
            r"/api/datasets/owner/data/tree/main/?(.*)": self._hub_tree,
            r"/api/datasets/owner/data/paths-info/main()": self._hub_paths,
            r"/api/datasets/owner/data(/revision/main)?": lambda _: self._json(
                {"id": "owner/data"}
            ),
        }.items():
            if found := re.fullmatch(pattern, unquote(url.path)):
                try:
                    return answer(found[1])
                except KeyError:
                    break
        codes = {"x-ms-error-code": "BlobNotFound", "X-Error-Code": "EntryNotFound"}
        return self._send(b"", 404, codes)

    do_HEAD = do_POST = do_GET

    def _send(self, body, status=200, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def _json(self, value):
        self._send(json.dumps(value).encode(), headers={"Content-Type": "application/json"})

    def _download(self, name):
        data, etag = self.server.files[name], f'"{self.server.etag(name)}"'
        headers = {"ETag": etag, "Last-Modified": MODIFIED, "x-ms-blob-type": "BlockBlob"}
        if not (asked := self.headers["Range"] or self.headers["x-ms-range"]):
            return self._send(data, headers=headers)
        first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", asked).groups()
        part = data[int(first) : int(last or len(data)) + 1]
        headers["Content-Range"] = f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}"
        return self._send(part, 206, headers)

    def _listing(self):
        return self.server.list(self.query.get("prefix", ""), self.query.get("delimiter"))

    def _gcs_details(self, name):
        size, etag = len(self.server.files[name]), self.server.etag(name)
        return {"name": name, "size": size, "etag": etag, "updated": "2024-01-01T00:00:00.000Z"}

    def _gcs_object(self, name):
        self._json(self._gcs_details(name))

    def _gcs_list(self, _):
        files, folders = self._listing()
        items, prefixes = list(map(self._gcs_details, files)), [f"{it}/" for it in folders]
        self._json({"kind": "storage#objects", "items": items, "prefixes": prefixes})

    def _azure_list(self, _):
        files, folders = self._listing()
        entries = [f"<BlobPrefix><Name>{escape(it)}/</Name></BlobPrefix>" for it in folders] + [
            f"<Blob><Name>{escape(it)}</Name><Properties><Last-Modified>{MODIFIED}</Last-Modified>"
            f"<Etag>{self.server.etag(it)}</Etag><BlobType>BlockBlob</BlobType>"
            f"<Content-Length>{len(self.server.files[it])}</Content-Length></Properties></Blob>"
            for it in files
        ]
        page = f'<EnumerationResults ContainerName="data"><Blobs>{"".join(entries)}</Blobs>'
        self._send(
            f"{page}</EnumerationResults>".encode(), 200, {"Content-Type": "application/xml"}
        )

    def _hub_details(self, name):
        if name not in self.server.files:
            return {"type": "directory", "path": name, "oid": "0"}
        size, etag = len(self.server.files[name]), self.server.etag(name)
        return {"type": "file", "path": name, "size": size, "oid": etag}

    def _hub_tree(self, folder):
        is_shallow = self.query.get("recursive", "").lower() != "true"
        files, folders = self.server.list(f"{folder}/".lstrip("/"), is_shallow)
        self._json(list(map(self._hub_details, files + folders)) or {}[folder])

    def _hub_paths(self, _):
        name = self.query["paths"]
        exists = any(f"{it}/".startswith(f"{name}/") for it in self.server.files)
        self._json([self._hub_details(name)] * exists)
