"""When a job runs: a cron in a time zone."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

import tzlocal

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job

EXAMPLE = '"0 2 * * *" is every night at 02:00'


@dataclass(frozen=True)
class Timetable:
    cron: str
    zone: str

    @classmethod
    def of(cls, job: Job) -> Self:
        """Check a job's cron and zone by the rules of the server that will follow them."""
        if not job.cron:
            raise InputError(f"The job has no cron. Set it in the file or with --cron: {EXAMPLE}.")
        made = cls(job.cron, job.timezone or _own_zone())
        if not cls("@daily", made.zone)._fires():
            raise InputError(
                f"--timezone cannot be {made.zone!r}. Give an IANA name, such as Europe/Berlin."
            )
        if not made._fires():
            raise InputError(
                f"--cron cannot be {job.cron!r}. Give the minute, hour, day, month and weekday "
                f"of a time that will come: {EXAMPLE}."
            )
        return made

    def coming(self, count: int) -> list[datetime]:
        from prefect.server.schemas.schedules import CronSchedule

        return list(asyncio.run(CronSchedule(cron=self.cron, timezone=self.zone).get_dates(count)))

    def _fires(self) -> bool:
        """A cron can be well formed and name no day, such as 30 February."""
        try:
            return bool(self.coming(1))
        except ValueError:
            return False

    def spell(self, moment: datetime) -> str:
        return f"{moment.astimezone(ZoneInfo(self.zone)):%a %Y-%m-%d %H:%M:%S %Z}"


def _own_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"  # as the system does where none is set
    except (KeyError, ValueError):
        raise InputError(
            "This machine's time zone has no IANA name. Give one with --timezone, such as UTC."
        ) from None
