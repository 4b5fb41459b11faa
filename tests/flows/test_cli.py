import json
import os
import sys
import tomllib

import pytest

import unsupervised_core as uc
from tests.command import Command, unsupervised
from tests.samples import blobs, texts, write_csv, write_vectors

pytestmark = pytest.mark.slow


@pytest.fixture
def quickly(scheduler):
    return ["--no-prefect", "--no-report", "--scheduler", scheduler]


def test_one_two_nine_ten_has_the_centres_worked_out_by_hand(tmp_path, quickly):
    write_csv(tmp_path / "in.csv", x=[1, 2, 9, 10])
    job = ["in.csv", "--out", "store", "--clusters", 2, "--features", "none"]
    assert "4 items in 2 clusters" in unsupervised("run", *job, *quickly, cwd=tmp_path).stdout

    status = json.loads(unsupervised("status", "store", "--json", cwd=tmp_path).stdout)
    assert (status["inertia"], status["rows_in"], status["recall"]) == (1, 4, 1)
    unsupervised("export", "store", "clusters", "--to", "c.jsonl", cwd=tmp_path)
    rows = map(json.loads, (tmp_path / "c.jsonl").read_text().splitlines())
    assert sorted(row["centroid"] for row in rows) == [[1.5], [9.5]]


def test_init_writes_a_job_that_runs_from_anywhere_and_yields_to_flags(tmp_path, quickly):
    write_vectors(tmp_path / "in.parquet", blobs(50)[0])
    unsupervised("init", "in.parquet", "--to", "jobs/a.toml", "--neighbors", 3, cwd=tmp_path)
    assert tomllib.loads((tmp_path / "jobs/a.toml").read_text()) == {
        "inputs": ["../in.parquet"],
        "out": "store",
        "neighbors": 3,
        "id_column": "id",
        "vector_column": "vector",
    }
    again = unsupervised("init", "in.parquet", "--to", "jobs/a.toml", cwd=tmp_path, status=2)
    assert "exists already" in again.stderr

    unsupervised("run", tmp_path / "jobs/a.toml", "--clusters", 3, *quickly, cwd="/")
    job = uc.open(tmp_path / "jobs/store").manifest.job
    assert (job["clusters"], job["neighbors"]) == (3, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "in.csv"], "--out is required"),
        (["run", "absent.csv", "--out", "store", "--clusters", 2], "absent.csv"),
        (["run", "in.csv", "--out", "store", "--clusters", 2, "--text-column", "body"], "body"),
        (["run", "in.csv", "--out", "store", "--clusters", 2, "--memory-limit", "1MB"], "Raise"),
        (["run", "in.csv", "--out", "in.csv", "--clusters", 2], "is a file"),
        (["status", "store"], "no committed run"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    write_csv(tmp_path / "in.csv", text=texts(range(9)))
    [line] = unsupervised(*arguments, cwd=tmp_path, status=2).stderr.splitlines()
    assert message in line
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_users_text_cannot_control_the_terminal(tmp_path, quickly):
    ids = ["\x1b[2J", "[bold]x[/nothing]", "\x1b]0;title\x07"]
    write_vectors(tmp_path / "in.parquet", blobs(3)[0], ids)
    job = ["in.parquet", "--out", "store", "--clusters", 3, "--id-column", "id"]
    summary = unsupervised("run", *job, *quickly, cwd=tmp_path).stdout
    hits = unsupervised("search", "store", "--id", ids[2], cwd=tmp_path).stdout
    for printed in (summary, hits):
        assert "\x1b" not in printed
        assert r"\x1b[2J" in printed
        assert ids[1] in printed


def test_help_and_status_load_neither_prefect_nor_dask(run, tmp_path):
    run(write_vectors(tmp_path / "in.parquet", blobs(9)[0]))
    for arguments in (["--help"], ["run", "--help"], ["status", "store"]):
        log = unsupervised(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
        loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
        assert "click" in loaded
        assert not loaded & {"prefect", "dask", "distributed", "numba"}


def test_a_script_needs_no_main_guard_and_may_have_its_own_encoder_and_flows_folder(tmp_path):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/__init__.py").write_text("raise RuntimeError('the wrong flows')")
    write_csv(
        tmp_path / "in.csv", text=["a b c", "a b cd", "a much longer text", "a longer text too"]
    )
    (tmp_path / "script.py").write_text(
        "import unsupervised_core as uc, unsupervised_flows\n"
        "class Length:\n"
        "    def encode(self, batch): return [[len(text)] for text in batch]\n"
        "job = uc.Job(inputs='in.csv', out='s', clusters=2, features=Length(),\n"
        "    metric='euclidean')\n"
        "print(sorted(unsupervised_flows.organise(job).table('clusters')['centroid'].to_pylist()))\n"
    )
    done = Command("script.py", cwd=tmp_path, program=sys.executable).finish()
    assert done.stdout == "[[5.5], [17.5]]\n"


def test_s3_without_credentials_is_one_line(tmp_path, bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    env = {"AWS_SHARED_CREDENTIALS_FILE": os.devnull, "AWS_CONFIG_FILE": os.devnull}
    [line] = unsupervised("status", bucket, cwd=tmp_path, env=env, status=1).stderr.splitlines()
    assert "credentials" in line
