"""An empty Python environment, and a user's folder to run it from."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests import needs
from tests.command import Command
from tests.explore.client import Client


def call(*command, cwd=None):
    env = os.environ | {"PYTHONPATH": ""}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    return call(needs.program("uv"), *arguments)


def copy_kernels(package):
    """Spare a copy of the source its compiling. Numba checks them against the source's hash."""
    own = needs.ROOT / "unsupervised_core"
    for file in own.rglob("*.nb[ci]"):
        copy = package / file.relative_to(own)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


class Environment:
    def __init__(self, folder, python=sys.executable, pip=False):
        self.root, self.folder = folder / "environment", folder / "project"
        self.python = self.root / "bin/python"
        uv("venv", "--python", python, *["--seed"] * pip, self.root)
        [self.libraries] = self.root.glob("lib/python*/site-packages")
        (self.folder / "flows").mkdir(parents=True)
        (self.folder / "flows/__init__.py").write_text("raise RuntimeError('the wrong flows')")

    def install(self, *arguments):
        uv("pip", "install", "--python", self.python, *arguments)

    def versions(self):
        return uv("pip", "freeze", "--python", self.python).splitlines()

    def start(self, *arguments, **variables):
        program = self.root / "bin/unsupervised"
        env = {"PYTHONPATH": "", "PREFECT_HOME": str(self.folder / "prefect")} | variables
        return Command(*arguments, cwd=self.folder, program=program, env=env)

    def run(self, *arguments, status=0, **variables):
        return self.start(*arguments, **variables).finish(status)

    @contextmanager
    def explore(self, store, **variables):
        """Serve a store with the installed app, and give a client of it."""
        app = self.start("explore", store, "--no-browser", **variables)
        try:
            yield Client(app.process.stdout.readline().strip())
        finally:
            app.process.terminate()
            app.finish(grace=10)
