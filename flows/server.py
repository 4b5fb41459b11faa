"""Reach the configured Prefect server, or start one on loopback.

The embedded server replaces Prefect's own temporary one, which has no password and outlives
a parent that is killed.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from prefect.settings import get_current_settings, temporary_settings

from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.urls import without_secrets

PROGRAM = f"{__package__}.server_process"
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


def first_line(error: Exception) -> str:
    return without_secrets(str(error).partition("\n")[0]).rstrip(".") or type(error).__name__


def server_folder() -> Path:
    """Create and return the folder of the embedded and local servers' files."""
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
    """Return the user's Prefect settings, with those that the embedded and local servers need.

    A server migrates its database, after which an older Prefect cannot open it. So ours never
    gets the one that Prefect's settings name, which belongs to the user's own server.
    """
    folder = server_folder()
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
    """Start a server for one run. Its database stays, so that a UI can show the run later."""
    login = f"{USER}:{secrets.token_urlsafe()}"
    settings = server_settings(login) | {"PREFECT_SERVER_UI_ENABLED": "false"}
    with ChildProcess("The embedded Prefect server", PROGRAM, env=settings) as server:
        import_module("prefect.flow_engine")  # This takes seconds, while the server starts.
        with (
            temporary_settings({"api.url": server.announced, "api.auth_string": login}),
            no_proxy_for_loopback(),
            limited_retries(retries=1),  # Nothing would restart it.
        ):
            yield


@contextmanager
def limited_retries(retries: int) -> Iterator[None]:
    """Give up soon on a dead server, which costs a minute a request and 8 seconds an event."""
    from prefect.events.clients import PrefectEventsClient
    from prefect.events.worker import EventsWorker, emit_events_to_cloud

    if not emit_events_to_cloud():  # Failed events are sent again with the next one.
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
