import os
import subprocess
from datetime import UTC, datetime
from uuid import uuid4

from prefect.client.schemas.objects import FlowRun

from unsupervised_flows.scheduling.orphans import Watch, process_name


def run_in(process):
    return FlowRun(flow_id=uuid4(), infrastructure_pid=process, updated=datetime.now(UTC))


def test_only_a_process_of_this_machine_is_known_to_be_gone():
    with subprocess.Popen(["true"]) as ended:
        pass
    places = process_name(ended.pid), process_name(os.getpid()), f"elsewhere:{ended.pid}", None
    runs = [run_in(it) for it in places]
    assert Watch(patience=60).dead(runs) == runs[:1]


def test_a_run_elsewhere_is_dead_once_nobody_vouches_for_it():
    watch, silent, lively = Watch(patience=0), run_in("a:1"), run_in("b:1")
    assert watch.dead([silent, lively]) == []
    lively.updated = datetime.now(UTC)
    assert watch.dead([silent, lively]) == [silent]
    watch.forget()
    assert watch.dead([silent, lively]) == []
