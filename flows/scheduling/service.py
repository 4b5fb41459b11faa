"""The loop of `unsupervised schedule`, which outlasts any outage of the Prefect server."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import get_current_settings, temporary_settings

from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_core.errors import InputError
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_core.urls import without_secrets
from unsupervised_flows import server
from unsupervised_flows.scheduling.job import ScheduledJob
from unsupervised_flows.scheduling.runner import Runner


def serve(scheduled: ScheduledJob, say: Callable[[str], None]) -> None:
    """Poll the configured server, or else a local one, until the process is interrupted."""
    job = scheduled.load()
    runner = Runner(scheduled, job, say)
    Webhook.of(job)  # Check it now: a run with a bad webhook could not report that.
    with ExitStack() as stack:
        local, env = None, {}
        if server.is_configured():
            server.check_server("unset PREFECT_API_URL for a local one")
            say(f"Prefect's UI: {without_secrets(str(get_current_settings().ui_url))}")
        else:
            local = stack.enter_context(LocalServer(say))
            stack.enter_context(server.no_proxy_for_loopback())
            say("Starting a local Prefect server.")
            env = local.start()
        try:
            while True:
                if local and local.process.has_ended():
                    runner.log("The local Prefect server died. Starting it again.")
                    env = local.start()
                try:
                    with _client(env) as client:
                        runner.step(client, env)
                except Exception as error:
                    runner.log_outage(server.first_line(error))
                runner.wait()
        finally:
            runner.stop()
            # If this fails, the next start closes the run.
            with suppress(Exception), _client(env) as client:
                runner.record_outcomes(client)


@contextmanager
def _client(env: dict[str, str]) -> Iterator[SyncPrefectClient]:
    # The next poll is the retry. Prefect's own retries would delay a stop for a minute.
    settings: dict[Any, Any] = {"client.max_retries": 1}
    if env:
        settings["api.url"] = env["PREFECT_API_URL"]
        settings["api.auth_string"] = env["PREFECT_API_AUTH_STRING"]
    with temporary_settings(settings), get_client(sync_client=True) as client:
        yield client


class LocalServer(ExitStack):
    """A Prefect server on loopback, with its scheduler and UI, on the embedded one's database."""

    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say, self._port = say, get_current_settings().server.api.port
        self._login = read_login(server.server_folder() / "login")

    def start(self) -> dict[str, str]:
        """Start or restart the server, and return the variables that point a client at it."""
        self.close()
        folder, login = server.server_folder(), self._login
        settings = server.server_settings(login) | {
            "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "true",
            "PREFECT_SERVER_UI_ENABLED": "true",
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default Prefect unpacks the UI into its own install, which may be read-only.
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),
        }
        self.process = self.enter_context(
            ChildProcess("The local Prefect server", server.PROGRAM, str(self._port), env=settings)
        )
        ui = self.process.announced.removesuffix("/api")
        self._port = int(ui.rpartition(":")[2])  # A restart keeps it, since a run may be waiting.
        self._say(f"Prefect's UI: {ui}")
        self._say(f"Log in with the line in {folder / 'login'}")
        return {"PREFECT_API_URL": self.process.announced, "PREFECT_API_AUTH_STRING": login}


def read_login(file: Path) -> str:
    """Read `user:password` from a file, which is created on first use with mode 600."""
    if not file.exists():
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as state:
            print(f"{server.USER}:{secrets.token_urlsafe()}", file=state, flush=True)
            with suppress(FileExistsError):  # Another schedule was first, and its login holds.
                os.link(state.name, file)
    login = file.read_text(encoding="utf-8").strip()
    if not login.partition(":")[2]:
        raise InputError(f"{file} holds no user:password. Remove it, and a new one is made.")
    return login
