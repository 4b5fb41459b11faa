"""Run a command on a host of its own, and list how it used the network.

strace sees the system calls of every child process and native library, also those that fail. The
host has no route out, knows no name but localhost, and is its own name server.
"""

import ipaddress
import os
import re
import subprocess
from dataclasses import dataclass

from tests import needs
from tests.hosts import Hosts

CALLS = "bind,listen,getsockname,connect,sendto,sendmsg,sendmmsg"
OWN_FILES = {
    "hosts": "127.0.0.1 localhost\n",
    "resolv.conf": f"nameserver {Hosts.address(1)}\noptions timeout:1 attempts:1\n",
    "nsswitch.conf": "hosts: files dns\n",
}
# `ip netns exec` gives the command mounts of its own.
WITH_OWN_FILES = f"""
for file in {" ".join(OWN_FILES)}; do mount --bind ../$file /etc/$file || exit; done
exec "$@"
"""
# Switches that the tests inherit must not stand in for the product's own defaults.
KEPT = re.compile(
    r"PATH|HOME|PYTHONPATH|HF_HOME|HF_HUB_CACHE|PREFECT_HOME|AWS_EC2_METADATA_DISABLED"
    r"|XDG_CACHE_HOME|UNSUPERVISED_CACHE|NUMBA_CACHE_DIR|OPENBLAS_\w+"
)
CALL = re.compile(r"(\d+) +(?:<\.\.\. )?(\w+)(?:\((\d+))?")
ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"')


@dataclass(frozen=True)
class Traffic:
    printed: str
    served: set[tuple[str, int]]  # the addresses that it bound or listened on
    contacted: set[tuple[str, int]]  # those that it connected or sent to
    own_ports: set[int]

    @property
    def exposed(self):
        return {(ip, port) for ip, port in self.served if not is_loopback(ip)}

    @property
    def strangers(self):
        """A loopback port that is not the command's own could be a proxy."""
        return {
            (ip, port)
            for ip, port in self.contacted
            if not is_loopback(ip) or port not in self.own_ports
        }


def is_loopback(ip):
    return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback


def watch(folder, *command):
    """The command runs in `folder/host-1`, and must succeed."""
    for name, text in OWN_FILES.items():
        (folder / name).write_text(text)
    trace = folder / "trace"
    strace = [needs.program("strace"), "-f", "--seccomp-bpf", "-s0", "-v", "-o", trace]
    with Hosts(folder) as hosts:
        hosts.env = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)}
        traced = ["sh", "-c", WITH_OWN_FILES, "sh", *strace, f"--trace={CALLS}", *command]
        process = hosts.start(1, *traced, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    return read_trace(printed, trace.read_text())


def read_trace(printed, trace):
    traffic, bound = Traffic(printed, set(), set(), set()), set()
    for line in trace.splitlines():
        if not (found := CALL.match(line)):
            continue  # a signal, or the end of a process
        thread, call, socket = found.groups()
        addresses = {(ip, int(port)) for port, ip in ADDRESS.findall(line)}
        if call == "bind":
            bound.add((thread, socket))
            traffic.served.update(addresses)
        elif call == "listen" and socket and (thread, socket) not in bound:
            traffic.served.add(("0.0.0.0", 0))  # as the system then chooses
        elif call == "getsockname":
            traffic.own_ports.update(port for _, port in addresses)
        else:
            traffic.contacted.update(addresses)
    return traffic
