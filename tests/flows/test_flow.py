import socket
import time

import httpx
import pytest
from markdown_it import MarkdownIt
from prefect import flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import LogFilter
from prefect.settings import get_current_settings

import unsupervised_core as uc
import unsupervised_flows
from tests.command import unsupervised
from tests.samples import blobs, write_vectors
from unsupervised_core.pipeline import run as pipeline
from unsupervised_core.pipeline.summary import RunSummary
from unsupervised_flows.artifacts import as_markdown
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
