"""A Prefect server for one run, where none is configured.

Prefect's own temporary server has no password, and outlives a parent that is killed.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from prefect.settings import get_current_settings, temporary_settings

from unsupervised_core.processes.tether import Tethered


def is_configured() -> bool:
    """Whether a server is set, or a flow that is already running has found one."""
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(get_current_settings().api.url or FlowRunContext.get() or TaskRunContext.get())


@contextmanager
def embedded_server() -> Iterator[None]:
    """Serve on loopback from Prefect's usual database, so its UI can show the run later."""
    password = f"unsupervised:{secrets.token_urlsafe()}"
    settings = get_current_settings().to_environment_variables(exclude_unset=True) | {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_BASE_PATH": "/api",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",  # half of a first start's time
        "PREFECT_SERVER_UI_ENABLED": "false",
        # Task runs are written in batches, the last of them at shutdown.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    }
    module = f"{__package__}.server_process"
    with Tethered("The embedded Prefect server", module, env=settings) as server:
        import_module("prefect.flow_engine")  # takes seconds, and so does the server
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        with (
            temporary_settings({"api.url": server.address, "api.auth_string": password}),
            _no_proxy_for_loopback(),
        ):
            try:
                yield
            finally:
                # These send in the background, and would look for the server at exit.
                EventsWorker.drain_all(timeout=10, at_exit=False)
                APILogWorker.drain_all(timeout=10, at_exit=False)


@contextmanager
def _no_proxy_for_loopback() -> Iterator[None]:
    before = os.environ.get("no_proxy")
    exempt = before or os.environ.get("NO_PROXY", "")
    os.environ["no_proxy"] = exempt if exempt == "*" else f"{exempt},127.0.0.1".lstrip(",")
    try:
        yield
    finally:
        del os.environ["no_proxy"]
        os.environ.update({} if before is None else {"no_proxy": before})
