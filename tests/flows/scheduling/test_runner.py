import os
import socket
import subprocess
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import pytest
from prefect.client.schemas.objects import FlowRun

import unsupervised_core as uc
from unsupervised_core.engine.cluster.child_process import ChildProcess
from unsupervised_flows.scheduling import runner
from unsupervised_flows.scheduling.job import ScheduledJob

pytestmark = pytest.mark.slow

# Stands in for a run: it makes progress twice, and then hangs.
HANGS = """
import time
from unsupervised_core.engine.cluster.child_process import ParentPipe
from unsupervised_flows.scheduling.run_process import ProgressSignal
progress = ProgressSignal(ParentPipe())
for _ in range(2):
    progress("Reading", 0, 1)
    time.sleep(1.1)
time.sleep(600)
"""


def test_a_run_that_stops_making_progress_is_ended_and_reported(tmp_path, monkeypatch, set_sizes):
    (tmp_path / "hangs.py").write_text(HANGS)
    monkeypatch.syspath_prepend(tmp_path)
    start, alerts, said = ChildProcess.__init__, [], []
    monkeypatch.setattr(
        ChildProcess, "__init__", lambda it, *_, env: start(it, "", "hangs", env=env)
    )
    set_sizes(process_stop_seconds=0)
    monkeypatch.setattr(runner.Runner, "_alert", lambda self, message, *_: alerts.append(message))
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=lambda: clock.now))

    scheduled = ScheduledJob("job.toml", "job", {})
    watcher = runner.Runner(scheduled, uc.Job(inputs="in", out="out", cron="@daily"), said.append)
    watcher._poll = 0
    watcher._process = process = runner.RunProcess(scheduled, uuid4(), {})
    for _ in range(2):  # Ten hours in all
        clock.now += 5 * 3600
        while process.stalled_seconds():
            assert not process.has_ended(0.05)
        watcher.wait()
    assert not alerts

    clock.now += 6.1 * 3600
    watcher.wait()
    assert process.has_ended()
    assert "no progress for 6 hours" in alerts[0]
    assert "Crashed" in said[-1]


def run_in(process):
    return FlowRun(flow_id=uuid4(), infrastructure_pid=process, updated=datetime.now(UTC))


def test_only_a_process_of_this_machine_is_known_to_be_gone():
    with subprocess.Popen(["true"]) as ended:
        pass
    host = socket.gethostname()
    processes = f"{host}:{ended.pid}", f"{host}:{os.getpid()}", f"elsewhere:{ended.pid}", None
    runs = [run_in(it) for it in processes]
    assert runner.HeartbeatMonitor(timeout=60).dead(runs) == runs[:1]


def test_a_run_elsewhere_is_dead_once_its_heartbeat_stops():
    monitor, silent, lively = runner.HeartbeatMonitor(timeout=0), run_in("a:1"), run_in("b:1")
    assert monitor.dead([silent, lively]) == []
    lively.updated = datetime.now(UTC)
    assert monitor.dead([silent, lively]) == [silent]
    monitor.reset()
    assert monitor.dead([silent, lively]) == []
