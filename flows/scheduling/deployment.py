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

from unsupervised_flows.scheduling.order import Order
from unsupervised_flows.scheduling.timetable import Timetable

FLOW = "organise"
AT_WORK = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


@dataclass(frozen=True)
class Deployment:
    client: SyncPrefectClient
    id: UUID

    @classmethod
    def find(cls, client: SyncPrefectClient, order: Order) -> Self | None:
        try:
            return cls(client, client.read_deployment_by_name(f"{FLOW}/{order.name}").id)
        except ObjectNotFound:
            return None

    @classmethod
    def register(cls, client: SyncPrefectClient, order: Order, timetable: Timetable) -> Self:
        """Create or update it. Its past and overdue runs stay, and so does a pause."""
        cron = CronSchedule(cron=timetable.cron, timezone=timetable.zone)
        parameters = {"job_file": order.job_file}
        if known := cls.find(client, order):
            # An update gives the schedule a new id, and a server that is just then at work on the
            # old one makes each run twice.
            found = client.read_deployment(known.id)
            if ([it.schedule for it in found.schedules], found.parameters) == ([cron], parameters):
                return known
        made = client.create_deployment(
            client.create_flow_from_name(FLOW),
            order.name,
            description="Served by `unsupervised schedule`, which reads the job file at each run.",
            schedules=[DeploymentScheduleCreate(schedule=cron, slug="cron")],
            parameters=parameters,
            # The command decides what runs, so the server refuses a run that asks for another file.
            parameter_openapi_schema={
                "type": "object",
                "properties": {"job_file": {"type": "string", "enum": [order.job_file]}},
                "additionalProperties": False,
            },
            enforce_parameter_schema=True,
        )
        deployment = cls(client, made)
        if not deployment.is_paused():
            # An update drops the coming runs, and one could fall due before the server's next look.
            client.request("POST", "/deployments/{id}/schedule", path_params={"id": made}, json={})
        return deployment

    def is_paused(self) -> bool:
        found = self.client.read_deployment(self.id)
        return found.paused or not any(it.active for it in found.schedules)

    def due(self) -> list[UUID]:
        """Some runs whose time has come, oldest first. Asking shows the deployment as ready."""
        runs = self.client.get_scheduled_flow_runs_for_deployments([self.id], datetime.now(UTC))
        return [it.id for it in runs]

    def at_work(self) -> list[FlowRun]:
        busy = {"deployment_id": {"any_": [self.id]}, "state": {"type": {"any_": AT_WORK}}}
        return self.client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(busy))

    def claim(self, due: list[UUID]) -> tuple[UUID, int] | None:
        """Take the newest due run and skip the rest. Return it and their number."""
        skipped: set[UUID] = set()
        while older := set(due[:-1]) - skipped:
            for run in older:
                state: State = Cancelled(name="Skipped", message="A later run does its work.")
                self.client.set_flow_run_state(run, state)
            skipped |= older
            due = self.due()  # The server gives a page at a time.
        # Of two schedules that try this, the server accepts one.
        if (
            due
            and self.client.set_flow_run_state(due[-1], Pending()).status is SetStateStatus.ACCEPT
        ):
            return due[-1], len(skipped)
        return None

    def is_wanted(self, run: UUID) -> bool:
        """Whether nobody has cancelled or deleted a run."""
        state = self._state(run)
        return state is not None and state not in (StateType.CANCELLING, StateType.CANCELLED)

    def vouch(self, run: UUID, process: str) -> None:
        """Record where a run works. The time of this update is its sign of life."""
        self.client.update_flow_run(run, infrastructure_pid=process)

    def settle(self, run: UUID, outcome: State) -> bool:
        """Record how a run ended, unless it has said so itself. Return whether that was needed."""
        # A flow that is interrupted takes that for a crash, whatever the reason.
        if self._state(run) in (None, StateType.COMPLETED, StateType.FAILED, outcome.type):
            return False
        self.client.set_flow_run_state(run, outcome, force=True)
        return True

    def _state(self, run: UUID) -> StateType | None:
        try:
            return self.client.read_flow_run(run).state_type
        except ObjectNotFound:
            return None
