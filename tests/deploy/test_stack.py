"""Nights on the stack of compose.yaml: PostgreSQL, Prefect, Dask over TLS, and the schedule."""

import os
import signal
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import httpx
import pytest
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.states import Running, Scheduled

import unsupervised_core as uc
from tests.deploy.stack import PATIENCE, Stack, until
from tests.samples import blobs, write_vectors
from unsupervised_core.pipeline.stages import STAGES
from unsupervised_core.store.files import Files
from unsupervised_core.store.history import history
from unsupervised_flows.scheduling.deployment import Deployment
from unsupervised_flows.scheduling.job import Cron, ScheduledJob
from unsupervised_flows.scheduling.runner import Runner

pytestmark = pytest.mark.slow

JOB = """
inputs = ["{}"]
out = "store"
clusters = 2
neighbors = 0
report = false
cron = "* * * * * */4"
timezone = "Asia/Kolkata"
"""
DAILY = Cron(f"0 {(datetime.now(UTC).hour + 12) % 24} * * *", "UTC")  # never during a test


@pytest.fixture(scope="module")
def stack(deploy, tmp_path_factory):
    with Stack(deploy, tmp_path_factory.mktemp("stack")) as stack:
        stack.start_database()
        for name in ("prefect", "scheduler", "worker"):
            stack.start(name)
        stack.wait_until_healthy("prefect")
        yield stack


@pytest.fixture
def client(stack):
    env = stack.environment("schedule")
    with SyncPrefectClient(
        env["PREFECT_API_URL"], auth_string=env["PREFECT_API_AUTH_STRING"]
    ) as it:
        yield it


def runs_of(client, name, *states):
    return client.read_flow_runs(
        deployment_filter=DeploymentFilter(name={"any_": [name]}),
        flow_run_filter=FlowRunFilter(state={"type": {"any_": states}}),
        sort="EXPECTED_START_TIME_ASC",
    )


def job_at(cron, folder):
    return uc.Job(inputs="in.csv", out=folder / "store", cron=cron, timezone="UTC")


def past_runs(client, name):
    return runs_of(client, name, *set(StateType) - {StateType.SCHEDULED})


def test_a_schedule_commits_by_itself_and_outlasts_a_killed_run_and_a_bad_night(stack, client):
    write_vectors(stack.data / "in.parquet", blobs(60)[0])
    (stack.data / "job.toml").write_text(JOB.format("in.parquet"))
    schedule = stack.start_schedule(PREFECT_RUNNER_POLL_FREQUENCY="1")
    watchdog = threading.Timer(2 * PATIENCE, schedule.process.kill)
    watchdog.start()
    stack.callback(watchdog.cancel)
    said = []

    def next_outcome():
        for line in schedule.process.stdout:
            said.append(line)
            if " after " in line:
                return line
        raise AssertionError(said, schedule.process.stderr.read())

    for commit in (1, 2):
        assert "60 items in 2 clusters" in next_outcome()
        assert uc.open(stack.data / "store").commit.number == commit
    assert said[0] == f"Prefect's UI: http://127.0.0.1:{stack.ports['4200']}\n"
    assert said[2].startswith("Next runs: ")
    assert said[2].count(" IST") == 3

    write_vectors(stack.data / "in.parquet", blobs(90)[0])
    [working] = until(lambda: runs_of(client, "nightly", "RUNNING"))
    pid = int(working.infrastructure_pid.rpartition(":")[2])
    assert pid in [it.pid for it in schedule.family()]
    os.kill(pid, signal.SIGKILL)
    assert "Crashed" in next_outcome()
    assert "90 items" in next_outcome()
    assert "killed" in history(Files.at(stack.data / "store"))[1].message
    assert uc.open(stack.data / "store").commit.number == 3

    # The next run is still starting, and then reads the file as it is now.
    gone = f"127.0.0.1:{stack.ports['4200']}/api/gone.csv"
    (stack.data / "job.toml").write_text(JOB.format(f"http://bob:hunter2@{gone}?key=hunter2"))
    failure = next_outcome()
    assert "Failed" in failure
    assert gone in failure
    assert "Started" in schedule.process.stdout.readline()
    schedule.process.terminate()
    said.append(schedule.finish().stdout)

    runs = [it for it in past_runs(client, "nightly") if it.state_name != "Skipped"]
    states = ["Completed", "Completed", "Crashed", "Completed", "Failed", "Cancelled"]
    assert [it.state_name for it in runs] == states
    assert all(one.end_time <= other.start_time for one, other in pairwise(runs[:-1]))
    assert failure.endswith(f" s. {runs[4].state.message}\n")
    assert uc.open(stack.data / "store").commit.number == 3

    tasks = {it.name for it in client.read_task_runs() if it.flow_run_id == runs[0].id}
    assert tasks == {"plan", *(stage.__name__ for stage in STAGES)}
    artifacts = client.read_artifacts()
    assert any("60 items" in str(it.data) for it in artifacts if it.flow_run_id == runs[0].id)

    logs = [client.read_logs(limit=200, offset=at) for at in range(0, 1000, 200)]
    kept = [said, runs, artifacts, logs, client.read_task_runs(), client.read_deployments()]
    shown = repr([kept, *map(stack.log, ("database", "prefect", "scheduler", "worker"))])
    login = stack.environment("schedule")["PREFECT_API_AUTH_STRING"].partition(":")[2]
    for secret in ("hunter2", login, stack.environment("database")["POSTGRES_PASSWORD"]):
        assert secret not in shown


def test_missed_nights_collapse_into_the_newest_also_after_a_restart(client):
    scheduled = ScheduledJob.of("missed.toml", None, {})
    deployment = Deployment.register(client, scheduled, DAILY)
    nights = [Scheduled(scheduled_time=datetime.now(UTC) - timedelta(it)) for it in range(5, 0, -1)]
    missed = [client.create_flow_run_from_deployment(deployment.id, state=it).id for it in nights]

    again = Deployment.register(client, scheduled, Cron(DAILY.expression, "Etc/UTC"))  # an update
    assert again.claim(again.due_runs()[:3]) == (missed[-1], 4)  # as if a page held three
    assert [it.state_name for it in past_runs(client, scheduled.name)] == [
        *["Skipped"] * 4,
        "Pending",
    ]
    assert again.due_runs() == []
    assert again.claim(missed[-1:]) is None
    coming = {it.id for it in runs_of(client, scheduled.name, "SCHEDULED")}
    Deployment.register(client, scheduled, Cron(DAILY.expression, "Etc/UTC"))
    assert len(coming) >= 3
    assert coming <= {it.id for it in runs_of(client, scheduled.name, "SCHEDULED")}


def test_a_run_of_another_schedule_is_waited_for_while_its_process_lives(client, tmp_path):
    scheduled, said = ScheduledJob.of(str(tmp_path / "other.toml"), None, {}), []
    runner = Runner(scheduled, job_at(DAILY.expression, tmp_path), said.append)
    deployment = runner.register(client)
    theirs, due = (client.create_flow_run_from_deployment(deployment.id).id for _ in range(2))
    client.set_flow_run_state(theirs, Running())
    deployment.heartbeat(theirs, f"{socket.gethostname()}:{os.getpid()}")
    last_heartbeat = client.read_flow_run(theirs).updated
    runner.step(client, {})
    assert deployment.due_runs() == [due]
    deployment.heartbeat(theirs, f"{socket.gethostname()}:{os.getpid()}")
    assert client.read_flow_run(theirs).updated > last_heartbeat

    client.delete_flow_run(due)
    deployment.heartbeat(theirs, f"{socket.gethostname()}:{2**22 + 1}")  # above every process id
    runner.step(client, {})
    assert client.read_flow_run(theirs).state.is_crashed()
    assert "Crashed" in said[-1]


def test_a_new_cron_in_the_file_is_followed_and_a_bad_one_is_not(client, tmp_path):
    scheduled, said = ScheduledJob.of(str(tmp_path / "job.toml"), None, {}), []
    runner = Runner(scheduled, job_at("0 0 1 1 *", tmp_path), said.append)
    runner.register(client)
    for cron in (DAILY.expression, "soon"):
        (tmp_path / "job.toml").write_text(f'inputs="a"\nout="b"\ntimezone="UTC"\ncron="{cron}"')
        runner.step(client, {})
        [schedule] = client.read_deployment_by_name(f"organise/{scheduled.name}").schedules
        assert schedule.schedule.cron == DAILY.expression
    assert "'soon'" in said[-1]


def test_a_pause_outlasts_a_restart_and_a_new_cron(client, tmp_path):
    scheduled = ScheduledJob.of("paused.toml", None, {})
    client.pause_deployment(Deployment.register(client, scheduled, DAILY).id)
    said = []
    Runner(scheduled, job_at("1 2 * * *", tmp_path), said.append).register(client)
    assert "paused" in said[-1]
    assert runs_of(client, scheduled.name, "SCHEDULED") == []


def test_the_server_refuses_a_run_of_another_file(client):
    deployment = Deployment.register(client, ScheduledJob.of("own.toml", None, {}), DAILY)
    with pytest.raises(httpx.HTTPStatusError, match="job_file"):
        client.create_flow_run_from_deployment(
            deployment.id, parameters={"job_file": "/other.toml"}
        )


def test_prefect_needs_its_password_and_the_scheduler_a_certificate(stack):
    ui = f"http://127.0.0.1:{stack.ports['4200']}"
    assert httpx.post(f"{ui}/api/flow_runs/count").status_code == 401
    assert "<html" in httpx.get(ui, headers={"Accept": "text/html"}, follow_redirects=True).text

    until(lambda: "Scheduler at" in stack.log("scheduler"))
    trusting = ssl.create_default_context(
        cafile=stack.environment("scheduler")["DASK_DISTRIBUTED__COMM__TLS__CA_FILE"]
    )
    with (
        socket.create_connection(("127.0.0.1", stack.ports["8786"]), PATIENCE) as plain,
        trusting.wrap_socket(plain, server_hostname="unsupervised") as secured,
    ):
        try:
            greeting = secured.recv(1)  # An admitted peer is greeted at once.
        except (ssl.SSLError, ConnectionError):
            greeting = b""
    assert greeting == b""
