import pytest
from distributed import Client

from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce


@pytest.fixture(params=["sync", "cluster"])
def dask_scheduler(request):
    if request.param == "sync":
        yield "sync"
    else:
        with Client(request.getfixturevalue("scheduler"), set_as_default=False) as client:
            yield client


def test_the_tree_joins_neighbours_in_their_order():
    tree = tree_reduce(lambda *parts: f"({''.join(parts)})", [*map(share, "abcde")], fan_in=2)
    assert tree.compute(scheduler="sync") == "(((ab)(cd))((e)))"


def test_persisted_results_feed_later_tasks_and_only_a_named_step_reports(dask_scheduler):
    reports = []
    executor = Executor(lambda *report: reports.append(report), dask_scheduler)
    handles = executor.persist([call(abs, -1), call(abs, -2)], "Step", [5, 5], "bytes")
    assert executor.compute([call(max, *handles), handles[0], None]) == [2, 1, None]
    assert reports == [("Step", done, 10, "bytes") for done in (0, 5, 10)]
