"""Start a deployment's runs as they fall due, one at a time.

Prefect's own runner starts every missed run, and its runs outlive it. Its limit on overlap is a
lease that a crash can hold for good on a server with default settings.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Crashed

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.report.wording import counted
from unsupervised_flows.scheduling.alarm import raise_alarm
from unsupervised_flows.scheduling.children import RunProcess
from unsupervised_flows.scheduling.deployment import Deployment
from unsupervised_flows.scheduling.order import Order
from unsupervised_flows.scheduling.orphans import Watch, process_name
from unsupervised_flows.scheduling.timetable import Timetable

SHOWN_RUNS = 3
# A run of another schedule is dead after this many polls, and seconds, without a sign of life.
SILENT_POLLS, SILENT_SECONDS = 6, 60


class Runner:
    def __init__(self, order: Order, job: Job, say: Callable[[str], None]) -> None:
        self._order, self._say = order, say
        self._job, self._timetable = job, Timetable.of(job)  # the last that were usable
        self._poll = get_current_settings().runner.poll_frequency
        self._watch = Watch(max(SILENT_SECONDS, SILENT_POLLS * self._poll))
        self._registered: Timetable | None = None
        self._process: RunProcess | None = None
        self._unsettled: dict[UUID, State] = {}  # outcomes that the server may not know
        self._trouble: str | None = None

    def register(self, client: SyncPrefectClient) -> Deployment:
        timetable = self._timetable
        deployment = Deployment.register(client, self._order, timetable)
        self._registered = timetable
        self._say(f'Deployment "{self._order.name}": cron "{timetable.cron}" in {timetable.zone}.')
        if deployment.is_paused():
            self._say("It is paused. Resume it in Prefect's UI.")
        else:
            self._say(f"Next runs: {', '.join(map(timetable.spell, timetable.coming(SHOWN_RUNS)))}")
        return deployment

    def step(self, client: SyncPrefectClient, env: dict[str, str]) -> None:
        """Do what is due. `env` tells a run's process where the server is."""
        self._read_job()
        deployment = Deployment.find(client, self._order)
        if not deployment or self._registered != self._timetable:
            deployment = self.register(client)
        if self._process and not deployment.is_wanted(self._process.run):
            self._finish(Cancelled(message="The run was cancelled in Prefect."))
        self.settle(client)
        due = deployment.due()
        if not self._process and self._is_free(deployment) and (claim := deployment.claim(due)):
            run, skipped = claim
            self._process = RunProcess(self._order, run, env)
            self.log(
                f"Started, also for {counted(skipped, 'missed run')}." if skipped else "Started."
            )
        if self._process:
            deployment.vouch(self._process.run, process_name(self._process.pid))
        if self._trouble:
            self._trouble = None
            self.log("The schedule works again.")

    def complain(self, trouble: str) -> None:
        """Say once that a step failed."""
        self._watch.forget()
        if trouble != self._trouble:
            self.log(f"{trouble} Trying again every {self._poll} s.")
        self._trouble = trouble

    def wait(self) -> None:
        """Pause until the next step, or until the run ends."""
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

    def settle(self, client: SyncPrefectClient) -> None:
        if self._unsettled and (deployment := Deployment.find(client, self._order)):
            for run, outcome in self._unsettled.items():
                deployment.settle(run, outcome)
        self._unsettled = {}

    def log(self, line: str) -> None:
        self._say(f"{self._timetable.spell(datetime.now(UTC))}  {line}")

    def _read_job(self) -> bool:
        """Follow edits to the job file, and say whether it can be run."""
        try:
            job = self._order.job()
        except InputError:
            return False
        if job != self._job:
            self._job = job
            try:
                self._timetable = Timetable.of(job)
            except InputError as error:
                self.log(f"{error} Until then, the old times hold.")
        return True

    def _is_free(self, deployment: Deployment) -> bool:
        """Whether no other schedule has a run at work. What a dead one left is closed."""
        at_work = deployment.at_work()
        dead = self._watch.dead(at_work)
        for run in dead:
            message = f"The run {run.name} ended along with its schedule."
            if deployment.settle(run.id, Crashed(message=message)):
                self.log(f"Crashed. {message}")
                raise_alarm(self._job, message, run.start_time or datetime.now(UTC), self.log)
        return len(dead) == len(at_work)

    def _finish(self, interrupted: State | None = None) -> None:
        process, self._process = self._process, None
        if process:
            outcome = self._unsettled[process.run] = process.finish(interrupted)
            took = (datetime.now(UTC) - process.began).total_seconds()
            self.log(f"{outcome.name} after {took:,.0f} s. {process.account or outcome.message}")
            # A run that died, or could not read its job, has told nobody.
            if outcome.is_crashed() or (outcome.is_failed() and not self._read_job()):
                raise_alarm(self._job, str(outcome.message), process.began, self.log)
