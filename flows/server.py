"""Reach the configured Prefect server, or start one on loopback.

Prefect's own temporary server has no password, and outlives a parent that is killed.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from prefect.settings import get_current_settings, temporary_settings

from unsupervised_core.engine.cluster.child_process import Tethered
from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.job import without_secrets

SERVER_MODULE = f"{__package__}.server_process"
USER = "unsupervised"


def is_configured() -> bool:
    """Whether a server is set, or a flow that is already running has found one."""
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(get_current_settings().api.url or FlowRunContext.get() or TaskRunContext.get())


def check_server(otherwise: str) -> None:
    """Fail unless the configured server answers. `otherwise` says how to do without it."""
    from prefect.client.orchestration import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)  # Unlike the health check, this needs the password.
    except Exception as error:
        address = without_secrets(str(get_current_settings().api.url))
        raise UnsupervisedError(
            f"The Prefect server at {address} cannot be used: {first_line(error)}. "
            f"Check PREFECT_API_URL and its credentials, or {otherwise}."
        ) from None


def is_outage(error: BaseException) -> bool:
    """Whether a request to the server failed. Which client Prefect uses is its own affair."""
    return any(kind.__module__.startswith("httpx") for kind in type(error).__mro__)


def first_line(error: Exception) -> str:
    return without_secrets(str(error).partition("\n")[0]).rstrip(".") or type(error).__name__


def own_folder() -> Path:
    """Where the servers that we start keep their files."""
    folder = get_current_settings().home.absolute() / "unsupervised"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UnsupervisedError(
            f"The Prefect server's folder {folder} cannot be made: {error.strerror}. "
            "Set PREFECT_HOME to a writable folder."
        ) from None
    return folder


def server_settings(login: str) -> dict[str, str]:
    """The user's own settings, and what every server that we start needs.

    A server migrates its database, after which an older Prefect cannot open it. So ours never
    gets the one that Prefect's settings name, which belongs to the user's own server.
    """
    folder = own_folder()
    return get_current_settings().to_environment_variables(exclude_unset=True) | {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{folder / 'prefect.db'}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "true",
        "PREFECT_SERVER_MEMO_STORE_PATH": str(folder / "memo_store.toml"),
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_BASE_PATH": "/api",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",  # half of a first start's time
        # Task runs are written in batches, the last of them at shutdown.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    }


@contextmanager
def embedded_server() -> Iterator[None]:
    """Serve one run. The database lasts, so that a UI can show the run later."""
    login = f"{USER}:{secrets.token_urlsafe()}"
    settings = server_settings(login) | {"PREFECT_SERVER_UI_ENABLED": "false"}
    with Tethered("The embedded Prefect server", SERVER_MODULE, env=settings) as server:
        import_module("prefect.flow_engine")  # takes seconds, and so does the server
        with (
            temporary_settings({"api.url": server.announced, "api.auth_string": login}),
            no_proxy_for_loopback(),
            impatient(retries=1),  # Once dead, it does not return.
        ):
            yield


@contextmanager
def impatient(retries: int) -> Iterator[None]:
    """With a dead server, Prefect spends a minute on each request and 8 seconds on each event."""
    from prefect.events.clients import PrefectEventsClient
    from prefect.events.worker import EventsWorker, emit_events_to_cloud

    if not emit_events_to_cloud():  # A later event brings those that failed along.
        EventsWorker.set_client_override(PrefectEventsClient, reconnection_attempts=2)
    try:
        with temporary_settings(set_defaults={"client.max_retries": retries}):
            try:
                yield
            finally:
                flush()
    finally:
        EventsWorker.set_client_override(None)


def flush() -> None:
    """Send the events and logs that wait in the background, while there is still a server."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10, at_exit=False)
    APILogWorker.drain_all(timeout=10, at_exit=False)


@contextmanager
def no_proxy_for_loopback() -> Iterator[None]:
    before = os.environ.get("no_proxy")
    exempt = before or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = exempt if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update({} if before is None else {"no_proxy": before})
