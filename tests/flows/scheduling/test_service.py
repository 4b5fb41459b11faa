"""The command with no server configured. tests/deploy has it on a configured one."""

import stat
from pathlib import Path

import httpx
import psutil
import pytest

import unsupervised_core as uc
from tests.command import Command, unsupervised
from unsupervised_flows.scheduling.service import read_login

pytestmark = pytest.mark.slow

JOB = 'inputs = "in.csv"\nout = "store"\n'


def test_a_job_without_a_cron_starts_nothing(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    done = unsupervised("schedule", "job.toml", cwd=tmp_path, status=2)
    assert "--cron" in done.stderr
    assert done.stdout == ""


def test_the_local_server_is_private_and_dies_with_the_command(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    when = ["--cron", "0 2 1 * *", "--timezone", "UTC"]
    env = {"PREFECT_SERVER_API_PORT": "0"}
    command = Command("schedule", "job.toml", *when, cwd=tmp_path, env=env)
    try:
        _, ui, login, _, coming = (command.process.stdout.readline().strip() for _ in range(5))
        assert coming.count("-01 02:00:00 UTC") == 3
        ui, login = ui.rpartition(" ")[2], Path(login.rpartition(" ")[2])
        assert stat.S_IMODE(login.stat().st_mode) == 0o600
        listening = [
            it.laddr.ip
            for process in command.family()
            for it in process.net_connections()
            if it.status == psutil.CONN_LISTEN
        ]
        assert listening == ["127.0.0.1"]
        assert httpx.post(f"{ui}/api/flows/count").status_code == 401
        auth = tuple(login.read_text().strip().split(":"))
        answer = httpx.post(f"{ui}/api/flows/count", auth=auth, headers={"Origin": "http://a.test"})
        assert answer.status_code == 200
        assert "access-control-allow-origin" not in answer.headers
        assert "<html" in httpx.get(ui, headers={"Accept": "text/html"}, follow_redirects=True).text
    finally:
        command.process.kill()
    command.finish(status=-9, grace=20)


def test_a_login_lasts_and_is_never_empty(tmp_path):
    assert read_login(tmp_path / "a") == read_login(tmp_path / "a") != read_login(tmp_path / "b")
    (tmp_path / "a").write_text("\n")
    with pytest.raises(uc.InputError, match="Remove it"):
        read_login(tmp_path / "a")
