"""Run the installed command as a user would, and see which processes it leaves."""

import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

EXECUTABLE = Path(sys.executable).with_name("unsupervised")


class Command:
    """Every process that descends from this command inherits its mark."""

    def __init__(self, *arguments, cwd, env=None, program=EXECUTABLE, **options):
        self.mark = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [program, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "TEST_MARK": self.mark, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self.mark:
                    found.append(process)
        return found

    def wait_for(self, line):
        assert any(line in printed for printed in self.process.stderr)

    def finish(self, status=0, grace=0):
        """Wait for the end, which must be orderly, and return what was printed."""
        self.stdout, self.stderr = self.process.communicate(timeout=600)
        assert self.process.returncode == status, self.stderr
        assert "Traceback" not in self.stderr
        deadline = time.monotonic() + grace
        while self.family() and time.monotonic() < deadline:
            time.sleep(0.1)
        assert self.family() == []
        return self


def unsupervised(*arguments, cwd, status=0, env=None):
    return Command(*arguments, cwd=cwd, env=env).finish(status)
