from collections import Counter

import pytest

from tests import needs
from unsupervised_core.engine.devices.selection import open_device


@pytest.fixture(scope="session")
def torch():
    return needs.library("torch")


@pytest.fixture(scope="session")
def accelerator(torch):
    return open_device("torch-cpu")


@pytest.fixture
def steps(accelerator, monkeypatch):
    """Counts this process's calls of the accelerator, by the name of the step."""
    counts, original = Counter(), type(accelerator).in_batches

    def counting(self, step, count, size):
        counts[step.__qualname__.split(".")[1]] += 1
        return original(self, step, count, size)

    monkeypatch.setattr(type(accelerator), "in_batches", counting)
    return counts
