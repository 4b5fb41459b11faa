from types import SimpleNamespace
from uuid import uuid4

import unsupervised_core as uc
from unsupervised_core.engine.cluster.child_process import Tethered
from unsupervised_flows.scheduling import children, runner
from unsupervised_flows.scheduling.order import Order

# Stands in for a run: it makes progress twice, and then hangs.
HANGS = """
import time
from unsupervised_core.engine.cluster.child_process import Parent
from unsupervised_flows.scheduling.run_process import Pulse
pulse = Pulse(Parent())
for _ in range(2):
    pulse("Reading", 0, 1)
    time.sleep(1.1)
time.sleep(600)
"""


def test_a_run_that_stops_making_progress_is_ended_and_reported(tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text(HANGS)
    monkeypatch.syspath_prepend(tmp_path)
    start, alarms, said = Tethered.__init__, [], []
    monkeypatch.setattr(Tethered, "__init__", lambda it, *_, env: start(it, "", "hangs", env=env))
    monkeypatch.setattr(children, "STOP_SECONDS", 0)
    monkeypatch.setattr(runner, "raise_alarm", lambda job, message, *_: alarms.append(message))
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(children, "time", SimpleNamespace(monotonic=lambda: clock.now))

    order = Order("job.toml", "job", {})
    watcher = runner.Runner(order, uc.Job(inputs="in", out="out", cron="@daily"), said.append)
    watcher._poll = 0
    watcher._process = process = children.RunProcess(order, uuid4(), {})
    for _ in range(2):  # Ten hours in all
        clock.now += 5 * 3600
        while process.stalled_seconds():
            assert not process.has_ended(0.05)
        watcher.wait()
    assert not alarms

    clock.now += 6.1 * 3600
    watcher.wait()
    assert process.has_ended()
    assert "no progress for 6 hours" in alarms[0]
    assert "Crashed" in said[-1]
