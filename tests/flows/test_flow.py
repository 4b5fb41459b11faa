import asyncio
import os
import socket
import subprocess
import time
from contextlib import nullcontext
from functools import partial

import httpx
import pytest
import yaml
from distributed import Client, LocalCluster
from markdown_it import MarkdownIt
from prefect import flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.exceptions import PrefectHTTPStatusError
from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

import unsupervised_core as uc
import unsupervised_flows
from tests.command import EXECUTABLE, unsupervised
from tests.deploy.stack import until
from tests.faults import faulty_s3, serve
from tests.needs import ROOT
from tests.samples import blobs, write_csv, write_vectors
from unsupervised_core.pipeline import run as pipeline
from unsupervised_core.pipeline.summary import RunSummary
from unsupervised_flows.artifacts import as_markdown
from unsupervised_flows.launch import run_as_flow
from unsupervised_flows.server import embedded_server, flush

pytestmark = pytest.mark.slow

TASKS = [
    *("plan", "read", "match", "features", "reduce", "neighbors", "cluster", "sketch"),
    *("inspect", "names", "trends", "profiles", "labels", "report", "commit"),
]


@pytest.fixture(scope="module")
def server():
    """The variables that point another process at a real Prefect server."""
    with embedded_server():
        api = get_current_settings().api
        yield {
            "PREFECT_API_URL": api.url,
            "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value(),
        }


def recorded(out):
    """The flow run for a store, with its tasks and artifacts."""
    with get_client(sync_client=True) as client:
        runs = [it for it in client.read_flow_runs() if it.name and "job" in it.parameters]
        [run] = [it for it in runs if it.parameters["job"]["out"] == str(out)]
        for _ in range(100):  # The server records tasks a few seconds late.
            tasks = [it for it in client.read_task_runs() if it.flow_run_id == run.id]
            if run.state.is_failed() or sum(it.state.is_final() for it in tasks) == len(TASKS):
                break
            time.sleep(0.2)
        artifacts = [it for it in client.read_artifacts() if it.flow_run_id == run.id]
    return run, sorted(tasks, key=lambda it: it.start_time), artifacts


def test_a_configured_server_sees_a_task_a_stage_and_the_artifacts(server, scheduler, tmp_path):
    write_vectors(tmp_path / "in.parquet", blobs(60)[0])
    job = ["in.parquet", "--out", tmp_path / "s", "--clusters", 3, "--scheduler", scheduler]
    assert "embedded" not in unsupervised("run", *job, cwd=tmp_path, env=server).stderr

    run, tasks, artifacts = recorded(tmp_path / "s")
    assert run.state.is_completed()
    assert [task.name for task in tasks] == TASKS
    assert {it.data for it in artifacts if it.type == "progress"} == {100}
    [summary] = [it.data for it in artifacts if it.type == "markdown"]
    assert "60 items in 3 clusters" in summary


def test_a_missing_input_is_a_failed_flow_run(server, scheduler, tmp_path):
    job = ["gone.csv", "--out", tmp_path / "s", "--clusters", 3, "--scheduler", scheduler]
    unsupervised("run", *job, cwd=tmp_path, env=server, status=2)
    run, _, _ = recorded(tmp_path / "s")
    assert run.state.is_failed()
    assert "gone.csv" in run.state.message


def test_organise_is_a_subflow_and_equals_a_plain_run(server, scheduler, run, tmp_path):
    file = write_vectors(tmp_path / "in.parquet", blobs(60)[0])

    @flow
    def nightly():
        job = uc.Job(inputs=file, out=tmp_path / "s", clusters=2, scheduler=scheduler)
        return unsupervised_flows.organise(job).table("items")

    assert nightly().equals(run(file).table("items"))
    assert recorded(tmp_path / "s")[0].parent_task_run_id


def test_organise_refuses_what_is_no_job():
    with pytest.raises(uc.InputError, match=r"Give a uc\.Job"):
        unsupervised_flows.organise("job.toml")


def test_the_embedded_server_needs_its_password(server):
    assert httpx.post(f"{server['PREFECT_API_URL']}/flow_runs/count").status_code == 401


def test_a_server_that_is_down_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"PREFECT_API_URL": f"http://127.0.0.1:{closed.getsockname()[1]}/api"}
        job = ["in.csv", "--out", "s", "--clusters", 3]
        assert "--no-prefect" in unsupervised("run", *job, cwd=tmp_path, env=env, status=1).stderr


def test_users_text_stays_text_in_the_summary_artifact():
    hostile = "<script>x</script> ![a](b) | **c** `d` &lt;"
    cluster = {
        "cluster": 0,
        "name": hostile,
        "size": 1,
        "examples": [hostile],
        "profile": [hostile],
    }
    theme = {"theme": 0, "name": hostile, "size": 1, "clusters": [hostile]}
    summary = RunSummary("1 item", [("Surge", hostile)], {"Store": hostile}, [theme], [cluster])
    tokens = MarkdownIt("commonmark").enable("table").parse(as_markdown(summary))
    spans = [span for token in tokens for span in token.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert sum(span.content.strip() == hostile for span in spans) == 7


def test_the_server_gets_neither_a_secret_nor_a_whole_shell_glob(server, scheduler, tmp_path):
    inputs = ["gone.csv", "http://bob:hunter2@127.0.0.1/a.csv", *[f"{'x' * 200}.csv"] * 3000]
    job = uc.Job(inputs=inputs, out=tmp_path / "s", clusters=2, scheduler=scheduler)
    with pytest.raises(uc.InputError, match=r"gone\.csv"):
        unsupervised_flows.organise(job)
    shown = recorded(tmp_path / "s")[0].parameters["job"]["inputs"]
    assert (shown[1], shown[-1]) == ("http://127.0.0.1/a.csv", "and 2,982 more")


def test_an_unexpected_error_reaches_the_server_without_an_addresss_secrets(
    server, tmp_path, monkeypatch
):
    def fail(*_):
        try:
            raise OSError("no answer from https://host/a.csv?key=" + "hunter2")
        except OSError as error:
            raise KeyError("s3://bob:" + "hunter2@bucket/a") from error

    monkeypatch.setattr(pipeline, "make_plan", fail)
    with pytest.raises(RuntimeError, match="KeyError"):
        unsupervised_flows.organise(
            uc.Job(inputs="in", out=tmp_path / "s", scheduler="tcp://unused")
        )
    flush()
    run = recorded(tmp_path / "s")[0]
    with get_client(sync_client=True) as client:
        logs = client.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    told = "".join([run.state.message, *(it.message for it in logs)])
    assert "Traceback" in told
    assert "https://host/a.csv" in told
    assert "key=hunter2" not in told
    assert "bob:hunter2" not in told


@pytest.fixture(scope="module")
def adaptive():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(n_workers=0, processes=False, memory_limit="4GiB", **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        yield cluster


@pytest.fixture(scope="module")
def api(server):
    """A client of the server, which has the process work pool `unsupervised`."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        pool = WorkPoolCreate(name="unsupervised", type="process", base_job_template=template)
        client.create_work_pool(pool)
        yield client


def run_on_worker(api, deployment, **parameters):
    run = api.create_flow_run_from_deployment(deployment, parameters=parameters)
    asyncio.run(ProcessWorker("unsupervised", ["default"], limit=1).start(run_once=True))
    return api.read_flow_run(run.id).state


def test_a_deployed_job_runs_twice_on_a_process_pool_and_an_adaptive_cluster_at_zero(
    server, api, adaptive, tmp_path
):
    text = (ROOT / "deploy/prefect.yaml").read_text().replace("/srv/tickets", str(tmp_path))
    first, second = (file := yaml.safe_load(text))["deployments"]
    first["parameters"]["job"] |= {"scheduler": adaptive.scheduler_address, "report": False}
    second["work_pool"]["work_queue_name"] = "unserved"  # Each run on a worker takes seconds.
    (tmp_path / "prefect.yaml").write_text(yaml.safe_dump(file))
    command = [EXECUTABLE.with_name("prefect"), "--no-prompt", "deploy", "--all"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | server, check=True)
    nightly = api.read_deployment_by_name("organise/nightly")
    assert nightly.parameter_openapi_schema["properties"].keys() == {"job"}
    assert (
        nightly.parameter_openapi_schema["definitions"]["Job"]["properties"]["seed"]["type"]
        == "integer"
    )

    (tmp_path / "exports").mkdir()
    for rows in (40, 60):
        write_vectors(tmp_path / "exports/in.parquet", blobs(rows)[0])
        until(lambda: not adaptive.scheduler.workers)
        tasks = adaptive.scheduler.n_tasks
        assert run_on_worker(api, nightly.id).is_completed()
        assert adaptive.scheduler.n_tasks > tasks + 1
    runs = [it["run"] for it in uc.open(tmp_path / "store").history()]
    assert sorted(len(uc.open(tmp_path / "store", it).table("items")) for it in runs) == [40, 60]

    follows = FlowRunFilter(
        deployment_id={"any_": [api.read_deployment_by_name("export/items").id]}
    )
    triggered = until(lambda: api.read_flow_runs(flow_run_filter=follows))
    assert unsupervised_flows.export(**triggered[0].parameters) == 60


def test_a_relative_store_does_not_land_in_the_workers_temporary_folder(api, tmp_path):
    job = uc.Job(inputs=write_vectors(tmp_path / "in.parquet", blobs(9)[0]), out="store")
    deployment = unsupervised_flows.organise.deploy(
        "relative", "unsupervised", parameters={"job": job}
    )
    state = run_on_worker(api, deployment)
    assert state.is_failed()
    assert "store lies in a folder that Prefect deletes" in state.message


@pytest.mark.parametrize(
    ("kind", "cause"), [("process", "no committed run"), ("docker", "deletes")]
)
def test_a_relative_store_is_refused_in_a_container_but_not_in_a_lasting_folder(
    api, tmp_path, monkeypatch, kind, cause
):
    api.create_work_pool(WorkPoolCreate(name=kind, type=kind))
    deployment = unsupervised_flows.predict.to_deployment(kind, work_pool_name=kind).apply()
    run = api.create_flow_run_from_deployment(deployment, parameters={"store": "s"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT__FLOW_RUN_ID", str(run.id))
    with pytest.raises(uc.InputError, match=cause):
        unsupervised_flows.predict("s")


@pytest.mark.parametrize(
    "secret",
    [
        {"inputs": "postgresql://ann:hunter/2@host/shop"},
        {"inputs": ["a.csv", "postgresql://host/shop?sslmode=require&password=hunter2"]},
        {"inputs": ["https://host/a.csv?X-Amz-Signature=hunter2"]},
        {"out": "s3://key:hunter2@bucket/store"},
        {"webhook": "https://host/hunter2"},
    ],
)
def test_no_deployment_or_run_of_one_takes_a_secret(api, secret):
    inputs = ["postgresql://ann@host:5432/shop?sslmode=require", "abfss://data@account/a?.csv"]
    harmless = {"inputs": inputs, "out": "s3://bucket/store", "webhook": "env:HOOK"}
    deploy = partial(
        unsupervised_flows.organise.with_options(name="own").deploy, "a", "unsupervised"
    )
    for job in (harmless | secret, uc.Job(**harmless | secret)):
        with pytest.raises(uc.InputError, match="holds a secret") as refusal:
            deploy(parameters={"job": job})
        assert "hunter" not in str(refusal.value)
    deployment = deploy(parameters={"job": harmless})
    # `prefect deploy` and the UI call no code of ours, so here it is the server that refuses.
    with pytest.raises(PrefectHTTPStatusError, match="This is a secret"):
        api.create_flow_run_from_deployment(deployment, parameters={"job": harmless | secret})


def test_the_flows_follow_each_other_on_a_client_that_prefect_never_sees(api, adaptive, tmp_path):
    store = tmp_path / "s"
    job = uc.Job(
        inputs=write_vectors(tmp_path / "in.parquet", blobs(30)[0]), out=store, report=False
    )
    labels = write_csv(tmp_path / "labels.csv", id=["v0", "v1", "v2"], label=["a", "b", "OTTER"])
    with Client(adaptive, set_as_default=False) as client:
        before = adaptive.scheduler.n_tasks
        unsupervised_flows.organise(job, client=client)
        uc.import_labels(store, labels)
        between = adaptive.scheduler.n_tasks
        assert unsupervised_flows.predict(store, "knn", client=client).learned == 3
        assert before + 1 < between < adaptive.scheduler.n_tasks - 1
    where = "label = 'OTTER'"
    assert unsupervised_flows.export(store, "predictions", tmp_path / "p.csv", where=where) == 10
    seen = [it.parameters for it in api.read_flow_runs() if str(store) in str(it.parameters)]
    assert len(seen) == 3
    assert not any("client" in it or "OTTER" in str(it) for it in seen)


@pytest.mark.parametrize(
    ("status", "outages", "tries", "error"),
    [(503, 1, 2, None), (503, 9, 3, "after several tries"), (403, 9, 1, "403")],
    ids=["passing", "lasting", "denied"],
)
def test_a_stage_is_retried_after_an_outage_and_after_nothing_else(
    server, adaptive, set_sizes, tmp_path, status, outages, tries, error
):
    set_sizes(storage_retry_seconds=0.001, stage_retry_seconds=(0.01, 0.01))
    data = write_csv(tmp_path / "in.csv", x=range(30), y=[1, 5, 9] * 10).read_bytes()
    steps = []  # The stage `read` reports its first step once in each attempt.

    def progress(step, done, *_):
        steps.extend([step] * (step == "Reading" and not done))

    with serve(lambda request: (200, {"ETag": "1"}, data)) as web:
        web.fault = lambda request: status if 0 < len(steps) <= outages else None
        job = uc.Job(
            inputs=f"{web.url}/in.csv",
            out=tmp_path / "s",
            clusters=2,
            report=False,
            scheduler=adaptive.scheduler_address,
        )
        with pytest.raises(uc.UnsupervisedError, match=error) if error else nullcontext():
            assert len(run_as_flow(pipeline.Run(job, progress), print).table("items")) == 30
    assert len(steps) == tries


def test_a_stage_is_retried_when_the_store_fails_a_worker(
    server, scheduler, bucket, run, set_sizes, tmp_path, capsys
):
    set_sizes(stage_retry_seconds=(0.01,))
    file = write_vectors(tmp_path / "in.parquet", blobs(30)[0])
    job = uc.Job(inputs=file, out=f"{bucket}/s", clusters=2, report=False, scheduler=scheduler)
    with faulty_s3(os.environ["AWS_ENDPOINT_URL"], attempts=1, scheduler=scheduler) as s3:
        s3.fail([500], "PUT", "/segments/")
        items = unsupervised_flows.organise(job).table("items")
    assert "Trying features again" in capsys.readouterr().err
    assert items.equals(run(file).table("items"))
