"""Separate hosts on one machine: network namespaces on a bridge that leads nowhere else."""

import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack

from tests import needs


class Hosts(ExitStack):
    """Host 1 holds the bridge. Leaving the block ends every program and removes the hosts."""

    def __init__(self, folder):
        super().__init__()
        if os.geteuid() or not shutil.which("ip"):
            needs.missing("network namespaces need root and iproute2")
        self.folder, self.env = folder, dict(os.environ)
        self._prefix, self._hosts = f"test-{uuid.uuid4().hex[:8]}", set()

    @staticmethod
    def address(host):
        return f"192.0.2.{host}"  # a range that is reserved for documentation

    def start(self, host, *command, **options):
        self._create(host)
        home = self.folder / f"host-{host}"
        log = self.enter_context((home / "log").open("a"))
        process = subprocess.Popen(
            ["ip", "netns", "exec", f"{self._prefix}-{host}", *map(str, command)],
            **{"cwd": home, "env": self.env, "stdout": log, "stderr": log, "text": True} | options,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _create(self, host):
        if host in self._hosts:
            return
        self._hosts.add(host)
        (self.folder / f"host-{host}").mkdir()
        own, hub = f"{self._prefix}-{host}", f"{self._prefix}-1"
        if subprocess.run(["ip", "netns", "add", own]).returncode:
            needs.missing("this machine does not allow network namespaces")
        self.callback(_ip, f"netns delete {own}")
        if host == 1:
            _ip(f"-n {own} link add eth0 type bridge")
        else:
            _ip(f"-n {own} link add eth0 type veth peer name to{host} netns {hub}")
            _ip(f"-n {hub} link set to{host} master eth0 up")
        _ip(f"-n {own} address add {self.address(host)}/24 dev eth0")
        _ip(f"-n {own} link set eth0 up")
        _ip(f"-n {own} link set lo up")


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)
