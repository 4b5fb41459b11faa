from datetime import UTC, datetime

import pytest
import tzlocal

import unsupervised_core as uc
from unsupervised_flows.scheduling.timetable import Timetable


def timetable(**settings):
    return Timetable.of(uc.Job(inputs="in", out="out", **settings))


@pytest.mark.parametrize(
    "cron", [None, "", "nightly", "0 2 * *", "61 2 * * *", "0 0 30 2 *", "R 2 * * *"]
)
def test_a_cron_that_names_no_time_is_refused(cron):
    with pytest.raises(uc.InputError, match="--cron"):
        timetable(cron=cron, timezone="UTC")


@pytest.mark.parametrize("zone", ["Berlin", "UTC+2", "Europe", "../UTC"])
def test_an_unknown_zone_is_refused(zone):
    with pytest.raises(uc.InputError, match="--timezone"):
        timetable(cron="0 2 * * *", timezone=zone)


@pytest.mark.parametrize("cron", ["@weekly", "0 0 29 2 *", "30 1 * * mon-fri", "* * * * * */5"])
def test_rare_and_frequent_crons_are_taken(cron):
    assert timetable(cron=cron, timezone="America/New_York") == Timetable(cron, "America/New_York")


def test_the_default_zone_is_the_machines():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        tzlocal.reload_localzone()
        made = timetable(cron="@daily")
    tzlocal.reload_localzone()
    assert made.spell(datetime(2030, 1, 1, 20, tzinfo=UTC)) == "Wed 2030-01-02 05:00:00 JST"
