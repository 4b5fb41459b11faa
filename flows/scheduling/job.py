"""What a schedule runs, and when."""

import asyncio
import hashlib
import os
import re
import socket
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

import tzlocal

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job

NAME_CHARACTERS = r"\w.-"
MAX_NAME_LENGTH = 100
CRON_EXAMPLE = '"0 2 * * *" is every night at 02:00'


@dataclass(frozen=True)
class ScheduledJob:
    """A job file's path, never its content, which may hold secrets and may change."""

    job_file: str
    name: str  # of its deployment
    overrides: dict[str, str]

    @classmethod
    def of(cls, job_file: str, name: str | None, overrides: dict[str, str]) -> Self:
        # Symbolic links are not resolved, since a release or a mount is updated by moving one.
        path = os.path.abspath(job_file)  # noqa: PTH100
        if name is None:
            # The digest tells apart the files of one name in other folders or on other hosts.
            digest = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{path}")).hexdigest()
            words = f"{Path(path).parent.name}-{Path(path).stem}"[-MAX_NAME_LENGTH:]
            name = f"{re.sub(f'[^{NAME_CHARACTERS}]+', '-', words).lstrip('.-')}-{digest[:8]}"
        elif not re.fullmatch(rf"\w[{NAME_CHARACTERS}]{{0,{MAX_NAME_LENGTH - 1}}}", name):
            raise InputError(
                f"--name cannot be {name!r}. Use up to {MAX_NAME_LENGTH} letters, digits, dots and "
                "dashes, and begin with a letter or digit."
            )
        return cls(path, name, overrides)

    def load(self) -> Job:
        """Read the job as its file has it now."""
        return Job.from_file(self.job_file, **self.overrides)


@dataclass(frozen=True)
class Cron:
    """A cron expression in a time zone."""

    expression: str
    zone: str

    @classmethod
    def of(cls, job: Job) -> Self:
        """Check a job's cron and zone by the rules of the server that will follow them."""
        if not job.cron:
            raise InputError(
                f"The job has no cron. Set it in the file or with --cron: {CRON_EXAMPLE}."
            )
        cron = cls(job.cron, job.timezone or _local_zone())
        if not cls("@daily", cron.zone).next_times(1):
            raise InputError(
                f"--timezone cannot be {cron.zone!r}. Give an IANA name, such as Europe/Berlin."
            )
        if not cron.next_times(1):
            raise InputError(
                f"--cron cannot be {job.cron!r}. Give the minute, hour, day, month and weekday "
                f"of a time that will come: {CRON_EXAMPLE}."
            )
        return cron

    def next_times(self, count: int) -> list[datetime]:
        """There are none if the cron is malformed, or names a day such as 30 February."""
        from prefect.server.schemas.schedules import CronSchedule

        try:
            schedule = CronSchedule(cron=self.expression, timezone=self.zone)
            return list(asyncio.run(schedule.get_dates(count)))
        except ValueError:
            return []

    def format_time(self, moment: datetime) -> str:
        return f"{moment.astimezone(ZoneInfo(self.zone)):%a %Y-%m-%d %H:%M:%S %Z}"


def _local_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"  # as the system does where none is set
    except (KeyError, ValueError):
        raise InputError(
            "This machine's time zone has no IANA name. Give one with --timezone, such as UTC."
        ) from None
