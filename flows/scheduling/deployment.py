"""A job's deployment and its flow runs, as the Prefect server keeps them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Pending

from unsupervised_flows.scheduling.job import Cron, ScheduledJob

FLOW = "organise"
ACTIVE = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


@dataclass(frozen=True)
class Deployment:
    client: SyncPrefectClient
    id: UUID

    @classmethod
    def find(cls, client: SyncPrefectClient, scheduled: ScheduledJob) -> Self | None:
        try:
            return cls(client, client.read_deployment_by_name(f"{FLOW}/{scheduled.name}").id)
        except ObjectNotFound:
            return None

    @classmethod
    def register(cls, client: SyncPrefectClient, scheduled: ScheduledJob, cron: Cron) -> Self:
        """Create or update the deployment. Its past and overdue runs stay, and so does a pause."""
        timing = CronSchedule(cron=cron.expression, timezone=cron.zone)
        parameters = {"job_file": scheduled.job_file}
        if known := cls.find(client, scheduled):
            # An update gives the schedule a new id, and a server that is just then at work on the
            # old one makes each run twice.
            stored = client.read_deployment(known.id)
            timings = [it.schedule for it in stored.schedules]
            if timings == [timing] and stored.parameters == parameters:
                return known
        id = client.create_deployment(
            client.create_flow_from_name(FLOW),
            scheduled.name,
            description="Served by `unsupervised schedule`, which reads the job file at each run.",
            schedules=[DeploymentScheduleCreate(schedule=timing, slug="cron")],
            parameters=parameters,
            # The command decides what runs, so the server refuses a run that asks for another file.
            parameter_openapi_schema={
                "type": "object",
                "properties": {"job_file": {"type": "string", "enum": [scheduled.job_file]}},
                "additionalProperties": False,
            },
            enforce_parameter_schema=True,
        )
        deployment = cls(client, id)
        if not deployment.is_paused():
            # An update drops the coming runs, and one could fall due before the server's next look.
            client.request("POST", "/deployments/{id}/schedule", path_params={"id": id}, json={})
        return deployment

    def is_paused(self) -> bool:
        stored = self.client.read_deployment(self.id)
        return stored.paused or not any(it.active for it in stored.schedules)

    def due_runs(self) -> list[UUID]:
        """Return a page of due runs, oldest first. Asking marks the deployment as ready."""
        runs = self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))
        return [it.id for it in runs]

    def active_runs(self) -> list[FlowRun]:
        busy = {"deployment_id": {"any_": [self.id]}, "state": {"type": {"any_": ACTIVE}}}
        return self.client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(busy))

    def claim(self, due: list[UUID]) -> tuple[UUID, int] | None:
        """Take the newest due run and skip the rest. Return its id and the number skipped."""
        skipped: set[UUID] = set()
        while older := set(due[:-1]) - skipped:
            for run in older:
                state: State = Cancelled(name="Skipped", message="A later run does its work.")
                self.client.set_flow_run_state(run, state)
            skipped |= older
            due = self.due_runs()  # The server gives a page at a time.
        # Of two schedules that try this, the server accepts one.
        answer = self.client.set_flow_run_state(due[-1], Pending()).status if due else None
        return (due[-1], len(skipped)) if answer is SetStateStatus.ACCEPT else None

    def is_cancelled(self, run: UUID) -> bool:
        """A run that was deleted counts as cancelled too."""
        return self._state(run) in (None, StateType.CANCELLING, StateType.CANCELLED)

    def heartbeat(self, run: UUID, process: str) -> None:
        """Record a run's `host:pid`. The time of this update shows that it is alive."""
        self.client.update_flow_run(run, infrastructure_pid=process)

    def record_outcome(self, run: UUID, outcome: State) -> bool:
        """Record how a run ended, unless it did so itself. Return whether that was needed."""
        # An interrupted flow reports a crash, whatever the reason.
        if self._state(run) in (None, StateType.COMPLETED, StateType.FAILED, outcome.type):
            return False
        self.client.set_flow_run_state(run, outcome, force=True)
        return True

    def _state(self, run: UUID) -> StateType | None:
        try:
            return self.client.read_flow_run(run).state_type
        except ObjectNotFound:
            return None
