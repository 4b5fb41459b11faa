"""Serve the page on loopback, to whoever has the token.

Any web page that the user visits can send requests to a local port, and with DNS rebinding it can
read the answers. So each request must carry the token, name a loopback host, and come from no other
origin. The token is in no cookie, since a browser sends those to every port of a host.
"""

import inspect
import re
import secrets
import shutil
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any

import uvicorn
from pydantic import ValidationError, validate_call
from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.explore import browsing
from unsupervised_core.explore.curation import Curation, Downloads
from unsupervised_core.explore.labelling import Labelling
from unsupervised_core.explore.snapshot import OpenStore
from unsupervised_core.explore.worker import Worker
from unsupervised_core.store.files import Files

HOST = "127.0.0.1"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # An SSH tunnel may have another port.
_SIDES = 32, 1024  # pixels of a picture
_HEADERS = [
    (b"cache-control", b"no-store"),  # so that no item stays in the browser once it is forgotten
    (b"content-security-policy", b"frame-ancestors 'none'"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
]


class Explorer:
    """The app for one store. It listens as soon as it is made, and answers during `serve`."""

    def __init__(self, store: str, port: int = 0, classes: Sequence[str] = ()) -> None:
        self.store, self._token = OpenStore(Files.at(store)), secrets.token_urlsafe(24)
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used: {error.strerror}. Choose another --port, or none."
            ) from None
        # An answer's last bytes would otherwise wait some 40 ms for an acknowledgement.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.address = f"http://{HOST}:{self._listener.getsockname()[1]}/?token={self._token}"
        self._worker, self._downloads = Worker(), Downloads()
        self._page, self._has_warmed_up = browsing.Page(self.store), False
        self._labelling = Labelling(self.store, self._worker, classes)
        parts = [browsing.Browsing(self.store, self._worker), self._labelling]
        parts.append(Curation(self.store, self._worker, self._downloads))
        self._methods = {
            name: method
            for part in parts
            for name, method in inspect.getmembers(part, inspect.ismethod)
            if not name.startswith("_")
        }
        routes = [
            Route("/", self._html),
            Route("/api/{name}", self._call, methods=["POST"]),
            Route("/picture/{key:int}/{side:int}", self._picture),
            Route("/download/{handle}", self._download),
        ]
        app = Starlette(
            routes=routes,
            middleware=[Middleware(_Guard, token=self._token)],
            exception_handlers={UnsupervisedError: _explain},
        )
        settings: dict[str, Any] = {"log_level": "error", "lifespan": "off", "ws": "none"}
        config = uvicorn.Config(app, timeout_graceful_shutdown=2, **settings)
        self._server = _Server(config, self._worker)

    def serve(self) -> None:
        """Answer until `stop` is called, or a signal arrives."""
        for job in self._render_ahead, self._labelling.model.follow:
            threading.Thread(target=job, daemon=True).start()
        with ExitStack() as stack:
            for resource in self._listener, self._downloads, self._worker:
                stack.callback(resource.close)
            self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def _render_ahead(self) -> None:
        """While the browser starts. Its request would report any failure."""
        with suppress(UnsupervisedError):
            self._page.html()

    def _html(self, request: Request) -> Response:
        return HTMLResponse(self._page.html())

    async def _call(self, request: Request) -> Response:
        if not (method := self._methods.get(request.path_params["name"])):
            return PlainTextResponse("Not Found", 404)
        if not self._has_warmed_up:  # The page calls once it shows, and so was not held up.
            self._has_warmed_up = True
            threading.Thread(target=_warm_up, args=[self.store], daemon=True).start()
        answer = await run_in_threadpool(_answer, method, await request.body())
        return Response(answer, media_type="application/json")

    def _picture(self, request: Request) -> Response:
        key, side = (request.path_params[it] for it in ("key", "side"))
        snapshot, side = self.store.newest(), min(max(side, _SIDES[0]), _SIDES[1])
        data = key < snapshot.manifest.next_key and browsing.picture(snapshot, key, side)
        return Response(data, media_type="image/webp") if data else Response(status_code=404)

    def _download(self, request: Request) -> Response:
        if not (file := self._downloads.take(request.path_params["handle"])):
            return PlainTextResponse("Not Found", 404)
        removal = BackgroundTask(shutil.rmtree, file.parent)
        return FileResponse(file, filename=file.name, background=removal)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, worker: Worker) -> None:
        super().__init__(config)
        self._worker = worker

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await run_in_threadpool(self._worker.close)  # A request may be waiting for its command.
        await super().shutdown(sockets)


class _Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        refusal = self._refusal(Request(scope))
        app = PlainTextResponse(refusal, 403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> str | None:
        host, token = request.headers.get("host", ""), request.query_params.get("token", "")
        if not _LOOPBACK.fullmatch(host):
            return f"This app answers only as {HOST} or localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This app answers only its own page."
        if not secrets.compare_digest(token.encode(errors="replace"), self._token.encode()):
            return "Open the whole address that `unsupervised explore` printed, with its token."
        return None


@cache
def _validated(method: Callable[..., Any]) -> Callable[..., Any]:
    return validate_call(method)


def _answer(method: Callable[..., Any], body: bytes) -> bytes:
    try:
        arguments = dict(from_json(body))
    except (ValueError, TypeError):
        raise InputError("The request is no JSON object of valid text.") from None
    try:
        return to_json(_validated(method)(**arguments), inf_nan_mode="null")
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['msg']} ({'.'.join(map(str, first['loc']))}).") from None
    except OverflowError:
        raise InputError("A number in the request is too large.") from None


def _explain(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400 if isinstance(error, InputError) else 409)


def _warm_up(store: OpenStore) -> None:
    browsing.warm_up(store)
    import_module("unsupervised_core.labels.importing.command")
