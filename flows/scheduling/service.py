"""Keep a runner going on a server, whatever happens to that, until the process is interrupted."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import get_current_settings, temporary_settings

from unsupervised_core.job import without_secrets
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_flows.scheduling.children import LocalServer
from unsupervised_flows.scheduling.order import Order
from unsupervised_flows.scheduling.runner import Runner
from unsupervised_flows.server import (
    check_server,
    first_line,
    is_configured,
    no_proxy_for_loopback,
)


class _Server:
    """The configured Prefect server, or else a local one."""

    def __init__(self, stack: ExitStack, say: Callable[[str], None]) -> None:
        self._say = say
        self.env: dict[str, str] = {}
        self.local = None if is_configured() else stack.enter_context(LocalServer())
        if self.local:
            stack.enter_context(no_proxy_for_loopback())
            say("Starting a local Prefect server.")
            self.start(self.local)
        else:
            check_server("unset PREFECT_API_URL for a local one")
            say(f"Prefect's UI: {without_secrets(str(get_current_settings().ui_url))}")

    def start(self, local: LocalServer) -> None:
        address = local.start()
        self.env = {"PREFECT_API_URL": address, "PREFECT_API_AUTH_STRING": local.login}
        self._say(f"Prefect's UI: {address.removesuffix('/api')}")
        self._say(f"Log in with the line in {local.login_file}")

    @contextmanager
    def client(self) -> Iterator[SyncPrefectClient]:
        # The next step is the retry. Prefect's own would keep a stop waiting for a minute.
        settings: dict[Any, Any] = {"client.max_retries": 1}
        if self.env:
            settings["api.url"] = self.env["PREFECT_API_URL"]
            settings["api.auth_string"] = self.env["PREFECT_API_AUTH_STRING"]
        with temporary_settings(settings), get_client(sync_client=True) as client:
            yield client


def serve(order: Order, say: Callable[[str], None]) -> None:
    job = order.job()
    runner = Runner(order, job, say)
    Webhook.of(job)  # If it is wrong, no night could say so.
    with ExitStack() as stack:
        server = _Server(stack, say)
        try:
            while True:
                if server.local and not server.local.is_up():
                    runner.log("The local Prefect server died. Starting it again.")
                    server.start(server.local)
                try:
                    with server.client() as client:
                        runner.step(client, server.env)
                except Exception as error:  # No outage may end the nights that follow it.
                    runner.complain(f"No word with the Prefect server: {first_line(error)}.")
                runner.wait()
        finally:
            runner.stop()
            # If this fails, the next start closes the run.
            with suppress(Exception), server.client() as client:
                runner.settle(client)
