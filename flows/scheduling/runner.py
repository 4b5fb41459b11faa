"""Start a deployment's runs as they fall due, one at a time, and watch them.

Prefect's own runner does not suit a nightly job: it starts every missed run, its runs outlive it,
and after a crash its concurrency limit can stay taken for good on a server with default settings.
"""

import json
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_core.errors import InputError, UnsupervisedError
from unsupervised_core.job import Job
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_core.sizes import SIZES
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import record_failure, without_url_secrets
from unsupervised_core.wording import counted
from unsupervised_flows.scheduling.deployment import Deployment
from unsupervised_flows.scheduling.job import Cron, ScheduledJob

SHOWN_RUNS = 3
# A run of another schedule counts as dead after this many polls, and seconds, without a heartbeat.
SILENT_POLLS, SILENT_SECONDS = 6, 60


class Runner:
    def __init__(self, scheduled: ScheduledJob, job: Job, say: Callable[[str], None]) -> None:
        self._scheduled, self._say = scheduled, say
        self._job, self._cron = job, Cron.of(job)  # the last ones that were usable
        self._poll = get_current_settings().runner.poll_frequency
        self._heartbeats = HeartbeatMonitor(max(SILENT_SECONDS, SILENT_POLLS * self._poll))
        self._registered: Cron | None = None
        self._process: RunProcess | None = None
        self._outcomes: dict[UUID, State] = {}  # those that the server may not know yet
        self._outage: str | None = None

    def register(self, client: SyncPrefectClient) -> Deployment:
        cron, name = self._cron, self._scheduled.name
        deployment = Deployment.register(client, self._scheduled, cron)
        self._registered = cron
        self._say(f'Deployment "{name}": cron "{cron.expression}" in {cron.zone}.')
        if deployment.is_paused():
            self._say("It is paused. Resume it in Prefect's UI.")
        else:
            self._say(f"Next runs: {', '.join(map(cron.format_time, cron.next_times(SHOWN_RUNS)))}")
        return deployment

    def step(self, client: SyncPrefectClient, env: dict[str, str]) -> None:
        """Poll the server once, and start a due run. `env` tells that run where the server is."""
        self._reload_job()
        deployment = Deployment.find(client, self._scheduled)
        if not deployment or self._registered != self._cron:
            deployment = self.register(client)
        if self._process and deployment.is_cancelled(self._process.run):
            self._finish(Cancelled(message="The run was cancelled in Prefect."))
        self.record_outcomes(client)
        due = deployment.due_runs()
        if not self._process and self._is_idle(deployment) and (claim := deployment.claim(due)):
            run, skipped = claim
            self._process = RunProcess(self._scheduled, run, env)
            also = f", also for {counted(skipped, 'missed run')}" if skipped else ""
            self.log(f"Started{also}.")
        if self._process:
            deployment.heartbeat(self._process.run, f"{socket.gethostname()}:{self._process.pid}")
        if self._outage:
            self._outage = None
            self.log("The schedule works again.")

    def log_outage(self, cause: str) -> None:
        """Report a failed poll, unless the last one failed for the same cause."""
        self._heartbeats.reset()
        if cause != self._outage:
            self.log(f"The Prefect server failed: {cause}. Trying again every {self._poll} s.")
        self._outage = cause

    def wait(self) -> None:
        """Sleep until the next poll, or until the run ends."""
        if not self._process:
            time.sleep(self._poll)
        elif self._process.has_ended(self._poll):
            self._finish()
        elif self._process.stalled_seconds() > (hours := self._job.max_stalled_hours) * 3600:
            message = (
                f"The run made no progress for {hours:g} hours, and was stopped. "
                "If a step needs longer, raise max_stalled_hours."
            )
            self._finish(Crashed(message=message))

    def stop(self) -> None:
        self._finish(Cancelled(message="The schedule was stopped during the run."))

    def record_outcomes(self, client: SyncPrefectClient) -> None:
        if self._outcomes and (deployment := Deployment.find(client, self._scheduled)):
            for run, outcome in self._outcomes.items():
                deployment.record_outcome(run, outcome)
        self._outcomes = {}

    def log(self, line: str) -> None:
        self._say(f"{self._cron.format_time(datetime.now(UTC))}  {line}")

    def _reload_job(self) -> bool:
        """Follow edits to the job file, and return whether it is usable."""
        try:
            job = self._scheduled.load()
        except InputError:
            return False
        if job != self._job:
            self._job = job
            try:
                self._cron = Cron.of(job)
            except InputError as error:
                self.log(f"{error} Until then, the old times hold.")
        return True

    def _is_idle(self, deployment: Deployment) -> bool:
        """Close the runs that dead schedules left, and return whether no other run is active."""
        active = deployment.active_runs()
        dead = self._heartbeats.dead(active)
        for run in dead:
            message = f"The run {run.name} ended along with its schedule."
            if deployment.record_outcome(run.id, Crashed(message=message)):
                self.log(f"Crashed. {message}")
                self._alert(message, run.start_time or datetime.now(UTC))
        return len(dead) == len(active)

    def _finish(self, interrupted: State | None = None) -> None:
        process, self._process = self._process, None
        if process:
            outcome = self._outcomes[process.run] = process.finish(interrupted)
            took = (datetime.now(UTC) - process.started).total_seconds()
            self.log(f"{outcome.name} after {took:,.0f} s. {process.details or outcome.message}")
            if outcome.is_crashed() or (outcome.is_failed() and not self._reload_job()):
                self._alert(str(outcome.message), process.started)

    def _alert(self, message: str, started: datetime) -> None:
        """Tell the webhook and the store's history of a failure that the run could not report."""
        error = UnsupervisedError(message)
        with suppress(UnsupervisedError):
            if hook := Webhook.of(self._job, self.log):
                hook.failed(error)
        with suppress(UnsupervisedError, OSError):
            record_failure(Files.at(self._job.out), error, started)


class RunProcess(ChildProcess):
    """One flow run in a child process, which can crash alone and gives all its memory back.

    The child prints an empty line when it makes progress, and one line of JSON for its outcome.
    """

    def __init__(self, scheduled: ScheduledJob, run: UUID, env: Mapping[str, str]) -> None:
        module = f"{__package__}.run_process"
        super().__init__("The run", module, str(run), json.dumps(asdict(scheduled)), env=env)
        self.run, self.pid, self.started = run, self.process.pid, datetime.now(UTC)
        self.details: str | None = None  # the unredacted error, for the terminal only
        self._output, self._last_progress = b"", time.monotonic()
        assert self.process.stdout
        self._pipe = self.process.stdout.fileno()
        os.set_blocking(self._pipe, False)

    def stalled_seconds(self) -> float:
        """Read what the child has printed, and return the time since it last printed."""
        with suppress(BlockingIOError):
            while data := os.read(self._pipe, 1 << 16):
                self._output, self._last_progress = (self._output + data).lstrip(), time.monotonic()
        return time.monotonic() - self._last_progress

    def finish(self, interrupted: State | None = None) -> State:
        """Stop the child if it is still running, and return its outcome."""
        assert self.process.stdin
        with self:
            self.process.stdin.close()
            if not self.has_ended(SIZES.process_stop_seconds):
                self.process.kill()
            self.stalled_seconds()
            if self._output:
                state, message, self.details = json.loads(self._output.splitlines()[0])
                return State(type=StateType(state), message=message)
            return interrupted or Crashed(message=f"The run's process {self._cause()}.")

    def _cause(self) -> str:
        status = self.process.wait()
        if status == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory"
        if status < 0:
            return f"ended on a signal: {signal.strsignal(-status)}"
        ended = f"ended with status {status}"
        self.details = f"The run's process {ended}: {without_url_secrets(self.last_log_line())}"
        return f"{ended}. The schedule's output says why"


class HeartbeatMonitor:
    """Tells a run that another schedule is working on from one whose schedule has died.

    Silences are timed by this machine's clock, since the server's may differ.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._first_seen: dict[tuple[UUID, datetime | None], float] = {}

    def dead(self, runs: list[FlowRun]) -> list[FlowRun]:
        """Return the runs whose process is gone, or whose last heartbeat is too old."""
        now, beats = time.monotonic(), [(run.id, run.updated) for run in runs]
        self._first_seen = {beat: self._first_seen.get(beat, now) for beat in beats}
        return [
            run
            for run in runs
            if _is_gone(run) or now - self._first_seen[run.id, run.updated] > self._timeout
        ]

    def reset(self) -> None:
        """Start timing afresh, since no heartbeat arrives while the server is down."""
        self._first_seen = {}


def _is_gone(run: FlowRun) -> bool:
    host, _, pid = (run.infrastructure_pid or "").rpartition(":")
    if host != socket.gethostname() or not pid.isdecimal():
        return False
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
