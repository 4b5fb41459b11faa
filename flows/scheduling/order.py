"""What a schedule was told to serve."""

import hashlib
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job

NAME_CHARACTERS = r"\w.-"
LONGEST_NAME = 100


@dataclass(frozen=True)
class Order:
    """A job file's path, never its content: that may hold secrets, and may change."""

    job_file: str
    name: str  # of its deployment
    overrides: dict[str, str]

    @classmethod
    def of(cls, job_file: str, name: str | None, overrides: dict[str, str]) -> Self:
        # Links stay links, since a release or a mounted file is updated by moving one.
        path = os.path.abspath(job_file)  # noqa: PTH100
        if name is None:
            # A server may know a job.toml of another folder, or of the same on another machine.
            place = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{path}")).hexdigest()
            words = f"{Path(path).parent.name}-{Path(path).stem}"[-LONGEST_NAME:]
            name = f"{re.sub(f'[^{NAME_CHARACTERS}]+', '-', words).lstrip('.-')}-{place[:8]}"
        elif not re.fullmatch(rf"\w[{NAME_CHARACTERS}]{{0,{LONGEST_NAME - 1}}}", name):
            raise InputError(
                f"--name cannot be {name!r}. Use up to {LONGEST_NAME} letters, digits, dots and "
                "dashes, and begin with a letter or digit."
            )
        return cls(path, name, overrides)

    def job(self) -> Job:
        """The job as its file has it now."""
        return Job.from_file(self.job_file, **self.overrides)
