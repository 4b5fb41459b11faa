import shutil
import threading

import pytest

from tests import tickets
from tests.browser import browser, visit  # noqa: F401
from unsupervised_core.explore import server
from unsupervised_core.explore.worker import Worker


@pytest.fixture(scope="session")
def worker():
    """One child process for all the tests' servers, since each takes seconds to start."""
    worker = Worker()
    close, worker.close = worker.close, lambda: None
    yield worker
    close()


@pytest.fixture
def serve(worker, monkeypatch):
    """Serve a store from a thread, and return the app's address."""
    monkeypatch.setattr(server, "Worker", lambda: worker)
    started = []

    def serve(store, **options):
        explorer = server.Explorer(str(store), **options)
        started.append((explorer, thread := threading.Thread(target=explorer.serve)))
        thread.start()
        return explorer.address

    yield serve
    for explorer, thread in started:
        explorer.stop()
        thread.join()


@pytest.fixture
def store(once, scheduler, tmp_path):
    """A copy of the store of `tickets.two_nights`."""
    original = tickets.two_nights(once, scheduler) / "store"
    return shutil.copytree(original, tmp_path / "store", symlinks=True)
