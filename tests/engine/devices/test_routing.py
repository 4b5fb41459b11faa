"""Real workers, of which one declares a GPU. PyTorch on the CPU stands in for its card."""

import sys

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from distributed import Client, get_task_stream

import unsupervised_core as uc
from tests import needs
from tests.brute_force import check_graph, mixture
from tests.command import unsupervised
from unsupervised_core.engine.cluster.connection import connect, start_local_cluster
from unsupervised_core.engine.devices.routing import device_call, placed
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.errors import WorkerError
from unsupervised_core.store.arrays import to_matrix

pytestmark = pytest.mark.slow

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@pytest.fixture(scope="module")
def mixed(torch):
    job = uc.Job(inputs="-", out="-", workers=1, device="torch-cpu")
    with start_local_cluster(job, locked=False) as cluster:
        yield cluster.address


def gpu_workers(client):
    workers = client.scheduler_info(n_workers=-1)["workers"]
    return {address for address, it in workers.items() if it["resources"] == {"GPU": 1}}


def workers_of(stream, *names):
    return {it["worker"] for it in stream.data if str(it["key"]).startswith(names)}


def test_estimators_send_their_heavy_tasks_to_the_worker_with_the_gpu(mixed):
    X = mixture(36_000, 24)
    chunks = da.from_array(X, (9000, -1))
    with Client(mixed) as client:
        with get_task_stream() as stream:
            model = uc.KMeans(4, n_init=1, random_state=0, device="torch-cpu").fit(chunks)
            labels = model.labels_.compute()
            graph = uc.NeighborIndex(device="torch-cpu").fit(chunks[:7000]).kneighbors()
        [gpu] = gpu_workers(client)
        has_torch = client.run(lambda: "torch" in sys.modules)
    for name in ("_train", "call", "_search_own"):
        assert workers_of(stream, name) == {gpu}
    assert [address for address, it in has_torch.items() if it] == [gpu]
    assert len(has_torch) == 2
    plain = uc.KMeans(4, n_init=1, random_state=0, device="cpu").fit(chunks)
    assert model.inertia_ == pytest.approx(plain.inertia_, rel=0.002)
    assert labels.tolist() == model.set_params(device="cpu").predict(X).tolist()
    assert check_graph(X[:7000], *graph) >= 0.95


def test_a_declared_gpu_that_is_missing_fails_the_run_unless_the_device_is_auto(mixed, tmp_path):
    np.save(tmp_path / "rows.npy", mixture(50, 4))
    job = {"inputs": tmp_path / "rows.npy", "out": tmp_path / "store", "scheduler": mixed}
    with pytest.raises(uc.InputError, match=r"--device mps is not available: on the worker .* Mac"):
        uc.run(uc.Job(device="mps", **job))
    said = []
    with connect(mixed), placed("auto", say=said.append) as name:
        assert name == "cpu"
    assert said[0].startswith("Device: the CPU. The GPU is not available: on the worker")


def test_a_cluster_that_declares_no_gpu_is_refused(scheduler):
    with Client(scheduler), pytest.raises(uc.InputError, match="--resources GPU=1"):
        uc.KMeans(2, device="cuda").fit(da.ones((10, 2)))


def test_the_command_makes_a_store_that_the_cpu_searches_and_continues(mixed, run, tmp_path):
    needs.model("sentence-transformers/all-MiniLM-L6-v2")
    things, faults = ["card", "parcel", "refund", "invoice"], ["is late", "was lost", "looks wrong"]
    texts = [f"My {thing} {fault} again" for thing in things for fault in faults]
    (tmp_path / "first.csv").write_text("\n".join(["text", *texts[1:]]))
    (tmp_path / "second.csv").write_text("\n".join(["text", *texts]))
    options = ["--clusters", 2, "--no-report", "--no-prefect", "--scheduler", mixed]
    with Client(mixed) as client, get_task_stream() as stream:
        gpus = gpu_workers(client)
        done = unsupervised(
            "run", "first.csv", "--out", "store", "--device", "torch-cpu", *options, cwd=tmp_path
        )
    assert "Device: PyTorch on the CPU." in done.stderr
    assert workers_of(stream, "gather_and_write") == gpus

    def vectors(results):
        return to_matrix(results.table("features").sort_by("id")["vector"])

    first, plain = uc.open(tmp_path / "store"), run(tmp_path / "first.csv", out=tmp_path / "plain")
    cosines = (vectors(first) * vectors(plain)).sum(axis=1)
    assert 0.99 <= cosines.min() <= cosines.max() < 0.99999
    assert first.manifest.features.fingerprint == plain.manifest.features.fingerprint
    [hit] = first.search(text=texts[7], top=1).to_pylist()
    assert hit["id"] == plain.search(text=texts[7], top=1)["id"][0].as_py()
    counts = run(tmp_path / "second.csv", device="cpu").manifest.counts
    assert (counts.rows_embedded, counts.rows_reused) == (1, len(texts) - 1)


def test_a_run_whose_last_gpu_worker_is_gone_does_not_wait_for_ever(mixed, set_sizes):
    set_sizes(watchdog_poll_seconds=0.1, no_worker_seconds=0.5)

    def work():
        with connect(mixed) as client, placed("torch-cpu"):
            client.retire_workers(list(gpu_workers(client)), close_workers=True)
            Executor().compute([device_call(abs, -1)], "Step")

    with pytest.raises(WorkerError, match="lost all its GPU workers"):
        work()
