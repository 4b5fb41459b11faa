"""Loopback servers that misbehave on request."""

import http.client
import http.server
import threading
from collections import namedtuple
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

Seen = namedtuple("Seen", "method path headers body")
CODES = {403: "AccessDenied", 500: "InternalError", 503: "ServiceUnavailable"}


class Faulty(http.server.ThreadingHTTPServer):
    """Answers as `answer` says, unless `fault` gives a status or one of these words:

    drop: hang up. lose: do the work, then hang up. cut: send half of the body.
    """

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.fault, self.seen = answer, lambda request: None, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.left = []

    def fail(self, faults, method="GET", part=""):
        """Spend these faults on the next requests that match. None lets one pass."""
        self.left = left = list(faults)
        self.fault = lambda it: (
            left.pop(0) if left and it.method == method and part in it.path else None
        )

    def count(self, method, part=""):
        return sum(it.method == method and part in it.path for it in self.seen)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Seen(self.command, self.path, self.headers, body)
        self.server.seen.append(request)
        fault = self.server.fault(request)
        self.close_connection = True
        if fault == "drop":
            return
        if isinstance(fault, int):
            body = f"<Error><Code>{CODES.get(fault)}</Code><Message>No</Message></Error>".encode()
            status, headers = fault, {}
        else:
            status, headers, body = self.server.answer(request)
        if fault == "lose":
            return
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.send_header("Connection", "close")
        with suppress(ConnectionError):
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


@contextmanager
def serve(answer):
    with Faulty(answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def relay_to(endpoint):
    def answer(request):
        connection = http.client.HTTPConnection(urlsplit(endpoint).netloc)
        headers = {k: v for k, v in request.headers.items() if k != "Expect"}
        connection.request(request.method, request.path, request.body, headers)
        with connection.getresponse() as reply:
            kept = {k.title(): v for k, v in reply.getheaders()}
            kept = {k: v for k, v in kept.items() if k not in ("Connection", "Transfer-Encoding")}
            return reply.status, kept, reply.read()

    return answer


def use_s3(endpoint, attempts=None):
    """Point this process at an S3 server, and give its client so many attempts."""
    import os

    import s3fs

    os.environ["AWS_ENDPOINT_URL"] = endpoint
    os.environ.pop("AWS_MAX_ATTEMPTS", None)
    if attempts:
        os.environ["AWS_MAX_ATTEMPTS"] = str(attempts)
    s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def faulty_s3(endpoint, attempts=None, scheduler=None):
    """Put a faulty server between the S3 server and this process, and a scheduler's workers."""

    def switch(*settings):
        use_s3(*settings)
        if scheduler:
            from distributed import Client

            with Client(scheduler, set_as_default=False) as client:
                client.run(use_s3, *settings)

    with serve(relay_to(endpoint)) as server:
        switch(server.url, attempts)
        try:
            yield server
        finally:
            switch(endpoint)
