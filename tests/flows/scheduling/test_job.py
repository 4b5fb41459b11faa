from datetime import UTC, datetime

import pytest
import tzlocal
from prefect.client.schemas.actions import FlowCreate

import unsupervised_core as uc
from unsupervised_flows.scheduling.job import Cron, ScheduledJob


def name(path):
    return ScheduledJob.of(str(path), None, {}).name


def test_a_deployment_is_named_by_its_files_host_and_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert name("a/x/job.toml") == name(tmp_path / "a/x/job.toml") != name("b/x/job.toml")
    here = name("a/x/job.toml")
    monkeypatch.setattr("socket.gethostname", lambda: "elsewhere")
    assert here.startswith("x-job-")
    assert name("a/x/job.toml") != here


@pytest.mark.parametrize("path", ["R&D 100%/<b>?#.toml", "/job.toml", "\udcff/\x1b[2J.toml"])
def test_any_path_gives_a_name_that_prefect_takes(path):
    assert FlowCreate(name=name(path)).name.isprintable()


@pytest.mark.parametrize("given", ["", "a/b", "..", "50%", "x" * 101])
def test_an_unusable_name_is_refused(given):
    with pytest.raises(uc.InputError, match="--name"):
        ScheduledJob.of("job.toml", given, {})


def test_the_file_is_read_afresh_through_a_link_and_flags_override_it(tmp_path):
    link = tmp_path / "job.toml"
    scheduled = ScheduledJob.of(str(link), None, {"cron": "@daily"})
    for k in (2, 3):
        (tmp_path / f"{k}.toml").write_text(f'inputs="in"\nout="out"\ncron="@hourly"\nclusters={k}')
        link.unlink(missing_ok=True)
        link.symlink_to(f"{k}.toml")
        assert (scheduled.load().clusters, scheduled.load().cron) == (k, "@daily")


def cron_of(**settings):
    return Cron.of(uc.Job(inputs="in", out="out", **settings))


@pytest.mark.parametrize(
    "cron", [None, "", "nightly", "0 2 * *", "61 2 * * *", "0 0 30 2 *", "R 2 * * *"]
)
def test_a_cron_that_names_no_time_is_refused(cron):
    with pytest.raises(uc.InputError, match="--cron"):
        cron_of(cron=cron, timezone="UTC")


@pytest.mark.parametrize("zone", ["Berlin", "UTC+2", "Europe", "../UTC"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(uc.InputError, match="--timezone"):
        cron_of(cron="0 2 * * *", timezone=zone)


@pytest.mark.parametrize("cron", ["@weekly", "0 0 29 2 *", "30 1 * * mon-fri", "* * * * * */5"])
def test_rare_and_frequent_crons_are_taken(cron):
    assert cron_of(cron=cron, timezone="America/New_York") == Cron(cron, "America/New_York")


def test_the_default_zone_is_the_machines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        tzlocal.reload_localzone()
        made = cron_of(cron="@daily")
    tzlocal.reload_localzone()
    assert made.format_time(datetime(2030, 1, 1, 20, tzinfo=UTC)) == "Wed 2030-01-02 05:00:00 JST"
