"""The Compose stack's own commands and settings, as plain processes on loopback."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.command import Command
from tests.needs import ROOT, program

PATIENCE = 240  # seconds; only a failing test waits that long


def tool(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def copy_of_deploy(folder):
    """Never with the developer's own secrets."""
    own = shutil.ignore_patterns(".env", "secrets")
    return Path(shutil.copytree(ROOT / "deploy", folder / "deploy", ignore=own))


def compose(deploy, data):
    return tool("docker-compose", "config", "--format", "json", cwd=deploy, env={"DATA": data})


def until(condition, about=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, about()
        time.sleep(0.1)
    return found


def free_ports(count):
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [str(it.getsockname()[1]) for it in listeners]


class Stack(ExitStack):
    """Only host names, ports and mounted folders differ from the file."""

    def __init__(self, deploy, folder):
        super().__init__()
        self.folder, self.data = folder, folder / "data"
        self.data.mkdir()
        self._config = json.loads(compose(deploy, self.data).stdout)
        self.ports = dict(zip(("5432", "4200", "8786"), free_ports(3), strict=True))
        self._processes = {}

    def command(self, name):
        return [self._here(name, it) for it in self._config["services"][name]["command"]]

    def environment(self, name):
        # Of the image's variables, the caches of kernels and models are left out to stay warm.
        image = re.findall(
            r"\b(PREFECT_\w+|DO_NOT_TRACK)=(\S+)", (ROOT / "deploy/Dockerfile").read_text()
        )
        settings = dict(image) | self._config["services"][name]["environment"]
        return {key: self._here(name, value) for key, value in settings.items()}

    def _here(self, name, text):
        service = self._config["services"][name]
        mounts = {"/cache": self.folder / f"cache-{name}"}
        for it in service.get("volumes", ()):
            mounts |= {it["target"]: it["source"]} if it["type"] == "bind" else {}
        for it in service.get("secrets", ()):
            mounts[it["target"]] = self._config["secrets"][it["source"]]["file"]
        for inside, outside in mounts.items():
            if Path(text).is_relative_to(inside):
                return str(outside / Path(text).relative_to(inside))
        text = re.sub(
            r"^(database|0\.0\.0\.0)$|(?<=://)(prefect|scheduler)(?=:)", "127.0.0.1", text
        )
        return re.sub(r"(?<![^:])\d{4}\b", lambda it: self.ports.get(it[0], it[0]), text)

    def start(self, name, **more):
        first, *arguments = self.command(name)
        env = os.environ | self.environment(name) | more
        self._start(name, [program(first), *arguments], env=env, cwd=self.data)

    def start_schedule(self, **more):
        first, *arguments = self.command("schedule")
        env = self.environment("schedule") | more
        command = Command(*arguments, cwd=self.data, env=env, program=program(first))
        self.callback(command.process.kill)
        return command

    def start_database(self):
        """Do what the postgres image does with its variables."""
        env = self.environment("database")
        home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        (home / "password").write_text(env["POSTGRES_PASSWORD"])
        as_user = {"cwd": home} | ({} if os.geteuid() else {"user": "nobody"})  # It refuses root.
        if "user" in as_user:
            shutil.chown(home, "nobody")
        login = ["--username", env["POSTGRES_USER"]]
        checked = ["--pwfile", "password", "--auth", "scram-sha-256"]
        tool("initdb", *login, *checked, "--no-sync", "-E", "UTF8", "db", check=True, **as_user)
        place = ["-h", "127.0.0.1", "-p", self.ports["5432"]]
        self._start(
            "database", [program("postgres"), "-D", "db", *place, "-k", "", "-F"], **as_user
        )
        self.wait_until_healthy("database")
        secret = {"PGPASSWORD": env["POSTGRES_PASSWORD"]}
        tool("createdb", *place, *login, env["POSTGRES_DB"], env=os.environ | secret, check=True)

    def wait_until_healthy(self, name):
        _, *check = self._config["services"][name]["healthcheck"]["test"]
        check = [re.sub(r"\b\d{4}\b", lambda it: self.ports[it[0]], word) for word in check]

        def healthy():
            assert self._processes[name].poll() is None, self.log(name)
            time.sleep(0.3)
            return tool(*check).returncode == 0

        until(healthy, lambda: self.log(name))

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._processes[name] = self.enter_context(
                subprocess.Popen(command, **quiet, **options)
            )
        self.callback(_end, self._processes[name])


def _end(process):
    family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    for it in [process, *family]:
        with suppress(psutil.NoSuchProcess):
            it.kill()
