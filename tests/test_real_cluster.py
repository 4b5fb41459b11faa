"""A scheduler and workers on hosts of their own, over TLS, with the input and the store on S3."""

import subprocess
import sys
from itertools import product

import numpy as np
import pyarrow.parquet as pq
import pytest
from distributed import Security

from tests.command import EXECUTABLE
from tests.hosts import Hosts
from tests.samples import write_vectors

pytestmark = pytest.mark.slow

S3, SCHEDULER, CLIENT, WORKERS, LATECOMER = 1, 2, 3, (4, 5, 6), 7
ADDRESS = f"tls://{Hosts.address(SCHEDULER)}:8786"
TABLES = ("items", "features", "clusters", "neighbors")
PREPARE = f"""
import sys, distributed, fsspec
with distributed.Client("{ADDRESS}") as client:
    client.wait_for_workers(3, timeout=120)
s3 = fsspec.filesystem("s3")
s3.mkdir("data")
s3.put_file(sys.argv[1], "data/in.parquet")
"""
FETCH = f"""
import pyarrow.parquet as pq, unsupervised_core as uc
for store in ("calm", "disturbed"):
    for name in {TABLES}:
        pq.write_table(uc.open("s3://data/" + store).table(name), f"{{store}}-{{name}}.parquet")
"""


def tls_settings(folder):
    keys = Security.temporary()
    (folder / "cert.pem").write_text(keys.tls_client_cert)
    (folder / "key.pem").write_text(keys.tls_client_key)
    settings = {"REQUIRE_ENCRYPTION": "true", "TLS__CA_FILE": folder / "cert.pem"}
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        settings[f"TLS__{role}__CERT"] = folder / "cert.pem"
        settings[f"TLS__{role}__KEY"] = folder / "key.pem"
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


def test_a_cluster_gives_the_local_tables_even_if_it_loses_a_worker(run, tmp_path):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(140_000, 5)) @ random.normal(size=(5, 16))  # three segments
    file = write_vectors(tmp_path / "in.parquet", vectors.astype(np.float32), row_group_size=20_000)
    local = run(file, clusters=20)

    with Hosts(tmp_path) as hosts:
        hosts.env |= tls_settings(tmp_path)
        hosts.env["AWS_ENDPOINT_URL"] = f"http://{hosts.address(S3)}:5000"

        def start_dask(host, *arguments):
            private = ["--host", hosts.address(host), "--dashboard-address", "127.0.0.1:0"]
            return hosts.start(host, sys.executable, "-m", "dask", *arguments, *private)

        def start_worker(host):
            return start_dask(host, "worker", ADDRESS, "--nthreads", 1, "--no-nanny")

        hosts.start(S3, sys.executable, "-m", "moto.server", "--host", hosts.address(S3))
        start_dask(SCHEDULER, "scheduler", "--protocol", "tls", "--port", 8786)
        workers = [start_worker(host) for host in WORKERS]
        assert hosts.start(CLIENT, sys.executable, "-c", PREPARE, file).wait(300) == 0

        def start_run(store, *options):
            job = ["s3://data/in.parquet", "--out", f"s3://data/{store}", "--clusters", 20]
            command = [EXECUTABLE, "run", *job, "--scheduler", ADDRESS, "--no-prefect", *options]
            return hosts.start(CLIENT, *command, stderr=subprocess.PIPE)

        def finish(client):
            said = client.communicate(timeout=600)[1]
            assert client.returncode == 0, said

        finish(start_run("calm"))
        client = start_run("disturbed", "--no-report")  # Its map would begin after the mishap.
        # The line comes when that step is over and the next has tasks under way.
        assert any("Reading" in line for line in client.stderr)
        workers[0].kill()
        start_worker(LATECOMER)
        finish(client)
        assert hosts.start(CLIENT, sys.executable, "-c", FETCH).wait(120) == 0

    for store, name in product(("calm", "disturbed"), TABLES):
        columns = [it for it in local.table(name).column_names if it != "source"]
        remote = pq.read_table(tmp_path / f"host-{CLIENT}/{store}-{name}.parquet", columns=columns)
        assert remote.equals(local.table(name, columns)), (store, name)
