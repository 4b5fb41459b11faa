"""The processes that a schedule looks after: a run, and a local server."""

import json
import os
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Self
from uuid import UUID

from prefect.client.schemas.objects import State, StateType
from prefect.settings import get_current_settings
from prefect.states import Crashed

from unsupervised_core.engine.cluster.child_process import STOP_SECONDS, Tethered
from unsupervised_core.errors import InputError
from unsupervised_core.store.history import scrubbed
from unsupervised_flows.scheduling.order import Order
from unsupervised_flows.server import SERVER_MODULE, USER, own_folder, server_settings


class _Watched(Tethered):
    def has_ended(self, within: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(within)
        return self._process.returncode is not None


class RunProcess(_Watched):
    """One flow run. In a process of its own, it can crash alone, and gives all its memory back."""

    def __init__(self, order: Order, run: UUID, env: Mapping[str, str]) -> None:
        module = f"{__package__}.run_process"
        super().__init__("The run", module, str(run), json.dumps(asdict(order)), env=env)
        self.run, self.pid, self.began = run, self._process.pid, datetime.now(UTC)
        self.account: str | None = None  # of a failure, for the terminal: it may quote an item
        self._heard, self._moved = b"", time.monotonic()
        assert self._process.stdout
        self._pipe = self._process.stdout.fileno()
        os.set_blocking(self._pipe, False)

    def stalled_seconds(self) -> float:
        """The time since it last made progress, for which it sends an empty line."""
        with suppress(BlockingIOError):
            while heard := os.read(self._pipe, 1 << 16):
                self._heard, self._moved = (self._heard + heard).lstrip(), time.monotonic()
        return time.monotonic() - self._moved

    def finish(self, interrupted: State | None = None) -> State:
        """Stop it if it still works, and say how it ended."""
        assert self._process.stdin
        with self:
            self._process.stdin.close()
            if not self.has_ended(STOP_SECONDS):
                self._process.kill()
            self.stalled_seconds()
            if self._heard:
                kind, message, self.account = json.loads(self._heard.splitlines()[0])
                return State(type=StateType(kind), message=message)
            return interrupted or Crashed(message=self._cause())

    def _cause(self) -> str:
        status = self._process.wait()
        if status == -signal.SIGKILL:
            return "The run's process was killed, perhaps for lack of memory."
        if status < 0:
            return f"The run's process ended on a signal: {signal.strsignal(-status)}."
        self.account = (
            f"The run's process ended with status {status}: {scrubbed(self._last_words())}"
        )
        return f"The run's process ended with status {status}. The schedule's output says why."


class LocalServer:
    """A full Prefect server on loopback. It shares the embedded server's database."""

    def __init__(self) -> None:
        self._folder = own_folder()
        self.login_file = self._folder / "login"
        self.login = read_login(self.login_file)
        self._port = get_current_settings().server.api.port
        self._settings = server_settings(self.login) | {
            "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",
            "PREFECT_SERVER_UI_ENABLED": "true",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default Prefect unpacks the UI into its own install, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self._folder / "ui"),
        }
        self._child: _Watched | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        child, self._child = self._child, None
        if child:
            child.__exit__(*error)

    def is_up(self) -> bool:
        return self._child is not None and not self._child.has_ended()

    def start(self) -> str:
        """Return the API's address. A restart keeps the port, where a run may be waiting."""
        self.__exit__()
        title = "The local Prefect server"
        self._child = _Watched(title, SERVER_MODULE, str(self._port), env=self._settings)
        self._port = int(self._child.announced.rpartition(":")[2].partition("/")[0])
        return self._child.announced


def read_login(file: Path) -> str:
    """The `user:password` in a file, which is made on first use for its owner's eyes alone."""
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:  # has mode 600
            print(f"{USER}:{secrets.token_urlsafe()}", file=draft, flush=True)
            with suppress(FileExistsError):  # Another schedule was first, and its login holds.
                os.link(draft.name, file)
    login = file.read_text(encoding="utf-8").strip()
    if not login.partition(":")[2]:
        raise InputError(f"{file} holds no user:password. Remove it, and a new one is made.")
    return login
