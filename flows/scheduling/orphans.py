"""Tell a run that another schedule is working on from one whose schedule died with it."""

import socket
import time
from datetime import datetime
from uuid import UUID

import psutil
from prefect.client.schemas.objects import FlowRun


def process_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


class Watch:
    """Times silences by this machine's clock, since the server's may differ."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._since: dict[tuple[UUID, datetime | None], float] = {}

    def dead(self, runs: list[FlowRun]) -> list[FlowRun]:
        """Those whose process is gone, or for which nobody has vouched for too long."""
        now, signs = time.monotonic(), [(it.id, it.updated) for it in runs]
        self._since = {sign: self._since.get(sign, now) for sign in signs}
        return [
            run
            for run, sign in zip(runs, signs, strict=True)
            if _is_gone(run.infrastructure_pid or "") or now - self._since[sign] > self._patience
        ]

    def forget(self) -> None:
        """While the server is down, nobody can vouch."""
        self._since = {}


def _is_gone(process: str) -> bool:
    host, _, pid = process.rpartition(":")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
