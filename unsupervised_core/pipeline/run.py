"""Take a job through its stages.

The stages take seconds to import, so they are imported while the local cluster starts.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from unsupervised_core.arguments import checked
from unsupervised_core.context import Context, Plan, RunState, Stage
from unsupervised_core.engine.cluster.connection import check_store_is_shared, connect
from unsupervised_core.engine.cluster.local_process import LocalCluster, cluster_size
from unsupervised_core.engine.cluster.on_demand import users_client
from unsupervised_core.engine.devices.routing import placed
from unsupervised_core.engine.devices.selection import check_present
from unsupervised_core.errors import InputError, StoreError
from unsupervised_core.forgetting.command import finish
from unsupervised_core.job import Job
from unsupervised_core.pipeline.plan import describe, make_plan
from unsupervised_core.pipeline.redaction import to_stderr
from unsupervised_core.pipeline.results import Results
from unsupervised_core.pipeline.webhook import Webhook
from unsupervised_core.store import latest
from unsupervised_core.store.commits import check_base_is_current, has_committed
from unsupervised_core.store.erasure import sweep
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import record_failure
from unsupervised_core.store.prune import prune
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Progress, no_progress

if TYPE_CHECKING:
    from distributed import Client

StageCaller: TypeAlias = Callable[[Stage, Context, RunState], RunState]


@checked
def run(job: Job, progress: Progress = no_progress, *, client: "Client | None" = None) -> Results:
    """Run a job without Prefect, and return what it committed.

    Args:
        job: The inputs and settings.
        progress: Called as `progress(step, done, total, unit)` while a long step runs.
        client: The Dask cluster to compute on, whatever the job says. The default is the active
            client, unless the job has `scheduler`, `workers`, `memory_limit` or `dashboard`.

    Raises:
        InputError: The settings are wrong, or the input is unusable.
        UnsupervisedError: The run failed for another expected reason. The last good run stays
            current.
    """
    with Run(job, progress, client=client) as it:
        return it.execute()


def _directly(stage: Stage, context: Context, state: RunState) -> RunState:
    return stage(context, state)


class Run:
    """One execution of a job.

    Leaving its `with` block stops whatever it started. An error that leaves it before the commit
    goes into the store's history, and to the job's webhook.
    """

    def __init__(
        self,
        job: Job,
        progress: Progress = no_progress,
        say: Callable[[str], None] | None = None,
        local: LocalCluster | None = None,  # the job's local cluster, if it is starting already
        client: "Client | None" = None,
    ) -> None:
        self.job = job
        self.progress = progress
        self.client = None if local else users_client(job, client)
        self._say, self.warn = say, say or to_stderr
        self._webhook = Webhook.of(job, say)
        self.results: Results | None = None  # once it has committed
        self.error: BaseException | None = None  # once it has failed
        self._began = datetime.now(UTC)
        self._started = ExitStack()
        self._local = local and self._started.enter_context(local)
        self._id: str | None = None
        self._ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        self._started.close()
        if error and not self._ended:
            self._ended, self.error = True, error
            with suppress(InputError):  # --out may be the very fault
                record_failure(Files.at(self.job.out), error, self._began, self._id)
            if self._webhook:
                self._webhook.failed(error, self._id)

    @cached_property
    def plan(self) -> Plan:
        """Check the job, while a local cluster starts."""
        if not (self.client or self.job.scheduler):
            check_present(self.job.device)
            cluster_size(self.job.workers, self.job.memory_limit)
            self._local = self._local or self._started.enter_context(LocalCluster(self.job))
        finish(Files.at(self.job.out))  # a `forget` that was killed
        with self.client.as_current() if self.client else nullcontext():  # to sample a Dask frame
            plan = make_plan(self.job, self.progress)
        if self._say:
            for line in describe(plan):
                self._say(line)
        return plan

    def execute(self, call_stage: StageCaller = _directly) -> Results:
        """Run every stage through `call_stage`, so that an orchestrator can watch or retry it."""
        plan, files, keep_segments = self.plan, Files.at(self.job.out), True
        workspace = Workspace.begin(files)
        self._id = workspace.run
        try:
            with workspace.heartbeat():
                self._run_stages(Context(plan, workspace, self.progress), call_stage)
            self._ended = True
        except InputError:
            keep_segments = False
            raise
        except Exception:
            # Another run or a prune may have cleared files away, so say what really happened.
            self._ended = has_committed(files, workspace.run, workspace.base)
            if not self._ended:
                check_base_is_current(files, plan.previous.run if plan.previous else None)
                workspace.check_alive()
                raise
        finally:
            self._started.close()  # first, so that no task is still writing
            with suppress(StoreError, OSError):  # Leftovers are harmless.
                workspace.end(keep_segments=keep_segments)
                if workspace.is_stopped():  # Its finished segments may hold an erased item.
                    sweep(files)
        self.results = results = Results(files, run=workspace.run)
        if files.is_local and latest.is_taken(Path(files.root)):
            self.warn(
                f"{files.url('latest')} is not the store's link, so it does not show this "
                "run. Move it away, and the next run makes the link."
            )
        if self._webhook:
            self._webhook.committed(results)
        if self.job.keep:
            self._prune(files, self.job.keep)
        return results

    def _run_stages(self, context: Context, call_stage: StageCaller) -> None:
        from unsupervised_core.ingest.parts import STAGED
        from unsupervised_core.pipeline.memory import check_memory
        from unsupervised_core.pipeline.stages import CHECK_MEMORY_BEFORE, STAGES, stages_of

        stages, state = stages_of(context.plan), RunState(context.plan.features)
        with self._workers(context.workspace) if stages is STAGES else nullcontext():
            for stage in stages:
                if stage in CHECK_MEMORY_BEFORE:
                    check_memory(context.plan, state, is_local=bool(self._local))
                began, had_parts = time.perf_counter(), bool(state.parts)
                state = call_stage(stage, context, state)
                if had_parts and not state.parts:  # No retry needs them, and they are large.
                    with suppress(StoreError):
                        context.workspace.files.remove(context.workspace.scratch_path(STAGED))
                took = round(time.perf_counter() - began, 3)
                state = replace(state, seconds={**state.seconds, stage.__name__: took})

    def _prune(self, files: Files, keep: int) -> None:
        try:
            freed = prune(files, keep)
        except StoreError as error:  # The run is committed all the same.
            self.warn(f"Old runs were not pruned. {error}")
        else:
            if self._say:
                self._say(freed.describe())

    @contextmanager
    def _workers(self, workspace: Workspace) -> Iterator[None]:
        from unsupervised_core.numerics.compiled import is_cached

        if self._say and self._local and not is_cached():
            self._say("The first run on a machine compiles its kernels, for about a minute.")
        if self._local and self.job.dashboard:
            self.warn(f"Dask's dashboard: {self._local.dashboard_url}")
        cluster = self._local or self.client or str(self.job.scheduler)
        with connect(cluster, self.warn, self.job.max_stalled_hours) as client:
            check_store_is_shared(
                client, workspace.files, workspace.lease_path, workspace.check_alive
            )
            with placed(self.job.device, half=self.job.precision == "auto", say=self._say):
                yield
