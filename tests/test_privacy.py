"""Nothing leaves the machine, and nothing listens beyond it."""

import sys

import pytest

import unsupervised_core as uc
from tests import needs
from tests.command import EXECUTABLE
from tests.hosts import Hosts
from tests.samples import texts, write_csv
from tests.watch import watch
from unsupervised_core.encoders import models

pytestmark = pytest.mark.slow

HOST = Hosts.address(1)
CARELESS = f"""
import socket, subprocess
socket.socket().listen()
server = socket.create_server(("{HOST}", 8001))
socket.create_connection(("{HOST}", 8001))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"a count", ("{HOST}", 8002))
socket.socket().connect_ex(("127.0.0.1", 8003))
subprocess.run(["getent", "hosts", "usage.test"])
"""


def test_a_default_run_with_a_cached_model_keeps_to_loopback(tmp_path):
    models.find(needs.model("sentence-transformers/all-MiniLM-L6-v2"))
    file = write_csv(tmp_path / "in.csv", text=texts(range(60)))
    traffic = watch(tmp_path, EXECUTABLE, "run", file, "--out", tmp_path / "store")

    assert traffic.exposed == set()
    assert traffic.strangers == set()
    assert "embedded Prefect server" in traffic.printed
    assert len(traffic.contacted) >= 3  # Prefect, Dask's scheduler and a worker
    results = uc.open(tmp_path / "store")
    assert (results.status()["features"], len(results.table("map"))) == ("minilm", 60)


def test_the_watch_sees_listeners_packets_and_a_native_childs_lookup(tmp_path):
    traffic = watch(tmp_path, sys.executable, "-c", CARELESS)
    assert traffic.exposed == {("0.0.0.0", 0), (HOST, 8001)}
    assert traffic.strangers == {(HOST, 8001), (HOST, 8002), ("127.0.0.1", 8003), (HOST, 53)}
