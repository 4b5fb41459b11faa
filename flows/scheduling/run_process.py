"""The program that executes one scheduled flow run: `python -m ... FLOW_RUN SCHEDULED_JOB`."""

import json
import signal
import sys
import threading
import time
from typing import Any
from uuid import UUID

from unsupervised_core.engine.cluster.child_process import ParentPipe
from unsupervised_core.errors import UnsupervisedError
from unsupervised_core.sizes import SIZES
from unsupervised_flows.scheduling.job import ScheduledJob

REPORT_SECONDS = 2  # to tell the server, which may be gone and would be retried for a minute
SIGNAL_SECONDS = 1


class ProgressSignal:
    """A progress callback that tells the schedule that the run has not stalled."""

    def __init__(self, parent: ParentPipe) -> None:
        self._parent, self._sent = parent, 0.0

    def __call__(self, *_: Any, **__: Any) -> None:
        if time.monotonic() - self._sent > SIGNAL_SECONDS:
            self._sent = time.monotonic()
            self._parent.announce("")


def execute(
    parent: ParentPipe, run_id: UUID, scheduled: ScheduledJob, unwound: threading.Event
) -> None:
    from prefect import flow
    from prefect.flow_engine import load_flow_run, run_flow
    from prefect.states import Completed, Failed, State

    from unsupervised_core.pipeline.run import Run
    from unsupervised_core.store.history import message_of
    from unsupervised_core.wording import counted
    from unsupervised_flows.base import NO_RETRY
    from unsupervised_flows.flow import organise, terminal_run
    from unsupervised_flows.output import printable
    from unsupervised_flows.server import flush

    def announce(state: State, details: str | None = None) -> State:
        # Tell the schedule first. It records the outcome later if the server is down now.
        parent.announce(json.dumps([state.type.value, state.message, details]))
        return state

    @flow(name=organise.name, **NO_RETRY)
    def from_file(job_file: str) -> Any:
        try:
            terminal_run.set(run := Run(scheduled.load(), ProgressSignal(parent)))
            manifest = organise.fn(run.job).manifest
        except Exception as error:
            details = message_of(it.error) if (it := terminal_run.get()) and it.error else None
            failed = announce(Failed(message=printable(message_of(error))), details)
            if isinstance(error, UnsupervisedError):
                return failed
            raise  # for its traceback in the log
        finally:
            unwound.set()
        counts = manifest.counts
        message = (
            f"Committed run {manifest.run}: {counted(counts.items, 'item')} in "
            f"{counted(counts.clusters, 'cluster')}; {counts.items_new:,} new, "
            f"{counts.items_removed:,} removed, {counts.rows_rejected:,} rejected."
        )
        return announce(Completed(message=message))

    try:
        parameters = {"job_file": scheduled.job_file}
        run_flow(from_file, load_flow_run(run_id), parameters, return_type="state")
    finally:
        flush()


def exit_with_parent(parent: ParentPipe, unwound: threading.Event) -> None:
    """Interrupt the run once the schedule stops or dies, and don't let it linger."""
    parent.wait()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    unwound.wait(SIZES.process_stop_seconds)
    time.sleep(REPORT_SECONDS)
    parent.leave()


if __name__ == "__main__":
    parent, unwound = ParentPipe(), threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    threading.Thread(target=exit_with_parent, args=[parent, unwound], daemon=True).start()
    try:
        execute(parent, UUID(sys.argv[1]), ScheduledJob(**json.loads(sys.argv[2])), unwound)
    except Exception as error:
        parent.leave(error)
    parent.leave()
