"""A user's own Dask client: it does the work, and is left as it was."""

import copy
import os

import dask
import dask.array as da
import pytest
import sklearn  # noqa: F401  (its import sets variables for OpenMP)
from distributed import Client, LocalCluster, Security

import unsupervised_core as uc
from tests.deploy.stack import until
from tests.samples import blobs, write_csv, write_vectors
from unsupervised_core.engine.cluster.on_demand import users_client

pytestmark = pytest.mark.slow

X = blobs(90)[0]


@pytest.fixture(scope="module")
def cluster():
    """As managed clusters are: adaptive, with threads, and open only to its own client's key."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls://"}
    size = {"n_workers": 0, "threads_per_worker": 2, "processes": False, "memory_limit": "4GiB"}
    with LocalCluster(security=Security.temporary(), **loopback, **size) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms")
        yield cluster


def state_of(client):
    scheduler = client.cluster.scheduler
    return {
        "status": client.status,
        "futures": set(client.futures),
        "tasks": {it.key for it in scheduler.tasks.values() if it.state != "released"},
        "clients": set(scheduler.clients),
        "plugins": [*scheduler.plugins, *scheduler.worker_plugins, *scheduler.nanny_plugins],
        "config": copy.deepcopy(dask.config.config),
        "environment": dict(os.environ),
    }


def tasks_done(cluster):
    return cluster.scheduler.n_tasks


def test_a_given_client_grows_from_zero_gives_the_same_tables_and_is_left_as_it_was(
    cluster, run, tmp_path
):
    file = write_vectors(tmp_path / "in.parquet", X)
    job = uc.Job(inputs=file, out=tmp_path / "own", clusters=2, scheduler="tcp://unused")
    with Client(cluster, set_as_default=False) as client:
        until(lambda: not client.nthreads())
        before = state_of(client)
        results = uc.run(job, client=client)
        until(lambda: not client.nthreads())
        assert state_of(client) == before
    for table in ("items", "neighbors"):
        assert results.table(table).equals(run(file).table(table))


def test_a_failed_run_leaves_no_task_behind(cluster, tmp_path):
    def fail(step, *_):
        if step == "Drawing the map":  # whose tasks an earlier stage has started
            raise KeyError(step)

    with Client(cluster) as client:
        before = state_of(client)
        with pytest.raises(KeyError) as _kept_with_its_frames:
            uc.run(uc.Job(inputs=X, out=tmp_path / "store", clusters=2), fail)
        until(lambda: state_of(client) == before)
        assert Client.current() is client
        assert client.submit(abs, -1).result() == 1


def test_a_persisted_array_is_an_input_on_that_cluster(cluster, run, tmp_path):
    with Client(cluster, set_as_default=False) as client:
        array = client.persist(da.from_array(X, chunks=(40, -1)) + 0)
        job = uc.Job(inputs=array, out=tmp_path / "store", clusters=2, report=False)
        assert len(uc.run(job, client=client).table("items")) == len(X)
        assert (client.compute(array).result() == X).all()
        with client.as_current(), pytest.raises(uc.UnsupervisedError, match="client that holds it"):
            run(array)


@pytest.mark.parametrize("is_active", [False, True], ids=["given", "active"])
def test_every_command_computes_on_the_client(cluster, run, tmp_path, is_active):
    results, store = run(write_vectors(tmp_path / "in.parquet", X), clusters=3), tmp_path / "store"
    ids = results.table("items")["id"].to_pylist()
    labels = write_csv(tmp_path / "labels.csv", id=ids[:6], label=["a", "b"] * 3)
    with Client(cluster, set_as_default=is_active) as client:
        for command, *arguments in [
            (uc.import_labels, store, labels),
            (uc.predict, store),
            (uc.pick, store, 3, tmp_path / "queue.csv"),
            (uc.split, store),
            (results.sample, 3, tmp_path / "sample.csv"),
            (uc.merge_clusters, store, [0, 1]),
            (uc.undo_reshape, store),
            (uc.split_cluster, store, 0),
        ][: 1 if is_active else None]:
            before = tasks_done(cluster)
            command(*arguments, **({} if is_active else {"client": client}))
            assert tasks_done(cluster) > before + 1, command  # One task only asks for a worker.


@pytest.mark.parametrize(
    "own", [{"workers": 1}, {"memory_limit": "2GiB"}, {"dashboard": True}, {"scheduler": "a:1"}]
)
def test_a_job_that_chooses_its_workers_does_not_take_the_active_client(cluster, own):
    with Client(cluster):
        assert users_client(uc.Job(inputs="-", out="-", **own), None) is None


def test_what_is_no_running_client_is_refused(cluster):
    (closed := Client(cluster, set_as_default=False)).close()
    for wrong, cause in [(closed, "is closed"), (cluster, "get_client"), ("a:1", "`scheduler`")]:
        with pytest.raises(uc.InputError, match=cause):
            uc.run(uc.Job(inputs="-", out="-"), client=wrong)
