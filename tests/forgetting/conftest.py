import shutil

import pytest

import unsupervised_core as uc
from tests.forgetting import story


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The user's cache folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def store(once, scheduler, tmp_path):
    """A copy of the store of `story`, in which the item `story.ID` has been everywhere."""
    told = once("forgetting", lambda folder: story.tell(folder, scheduler))
    return shutil.copytree(told / "store", tmp_path / "store", symlinks=True)


@pytest.fixture
def night(scheduler, tmp_path):
    """Run the story's job on these texts, by id."""

    def night(rows, **settings):
        return uc.run(story.job(tmp_path, scheduler, rows, **settings))

    return night
