import pickle
from dataclasses import dataclass

import pyarrow as pa
import pytest

from unsupervised_core import sources
from unsupervised_core.job import Job
from unsupervised_core.modalities import modality_of
from unsupervised_core.modalities.items import read_items
from unsupervised_core.types import Layout


@dataclass(frozen=True)
class Input:
    """All that the stages get from an input."""

    layout: Layout
    tasks: list
    batches: list

    @property
    def items(self):
        return sources.concat(batch.items for batch in self.batches)

    @property
    def rejects(self):
        return pa.concat_tables(batch.rejects for batch in self.batches)

    @property
    def reasons(self):
        return dict(zip(*self.rejects.select(["row", "reason"]).to_pydict().values(), strict=True))

    @property
    def notes(self):
        return " ".join(self.layout.notes)

    @property
    def features(self):
        return {column.name: column.role for column in self.layout.columns}

    def __getitem__(self, column):
        return self.items[column].to_pylist()

    def load(self):
        return list(modality_of(self.layout).load(self.items))


@pytest.fixture
def job_for(tmp_path):
    def make(inputs, **settings):
        return Job(**{"inputs": inputs, "out": tmp_path / "store", "clusters": 2} | settings)

    return make


@pytest.fixture
def read(job_for):
    """List, detect, split and read, with the work pickled as it is for a worker."""

    def run(inputs, previous=None, **settings):
        job = job_for(inputs, **settings)
        dataset = sources.open_inputs(job)
        layout = sources.detect(dataset, job, previous)
        tasks = pickle.loads(pickle.dumps(sources.split(dataset, layout, job)))
        return Input(layout, tasks, [b for p in tasks for b in read_items(p, layout, job)])

    return run


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a path below the test's folder."""

    def to(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return to


@pytest.fixture
def small_tasks(set_sizes):
    """Have files of a few kilobytes cut up as big ones are."""
    set_sizes(read_task_bytes=500)
