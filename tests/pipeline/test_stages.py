"""An orchestrator may retry any stage, and may store what a stage returns."""

import io
import pickle
from contextlib import suppress
from dataclasses import replace
from itertools import count
from unittest import mock

import unsupervised_core as uc
from tests.campaign.checks import tables_of
from tests.samples import Words, texts, write_csv
from unsupervised_core.pipeline.run import Run
from unsupervised_core.pipeline.stages import STAGES
from unsupervised_core.store.files import Files


class PlainDataPickler(pickle.Pickler):
    def reducer_override(self, value):
        library = type(value).__module__.partition(".")[0]
        assert library not in ("dask", "distributed", "pyarrow"), type(value)
        return NotImplemented


class Fault(Exception):
    pass


def failing_at(step, stage, context, state):
    """Fail once so many tasks have been reported or files written by this process."""
    steps, write = count(1), Files.write_bytes

    def take_step(*_):
        if next(steps) == step:
            raise Fault

    def write_and_step(*arguments, **options):
        file = write(*arguments, **options)
        take_step()
        return file

    with mock.patch.object(Files, "write_bytes", write_and_step):
        return stage(replace(context, progress=take_step), state)


def test_stages_return_plain_data_and_commit_the_same_if_repeated_or_retried(tmp_path, scheduler):
    called = []

    def once(stage, context, state):
        return stage(context, state)

    def twice(stage, context, state):
        called.append(stage)
        stage(context, state)
        stream = io.BytesIO()
        PlainDataPickler(stream).dump(stage(context, state))
        return pickle.loads(stream.getvalue())

    def retried(stage, context, state):
        for attempt in range(8):
            with suppress(Fault):
                return failing_at(2**attempt, stage, context, state)
        return stage(context, state)

    def night(store, numbers, call_stage):
        ids = [f"t{it}" for it in numbers]
        written = [*texts(numbers), texts([7])[0], ""]  # with a duplicate and a reject
        file = write_csv(tmp_path / "in.csv", id=[*ids, "copy", "empty"], text=written)
        settings = {"id_column": "id", "clusters": 3, "reduce": "pca", "dims": 2}
        job = uc.Job(inputs=file, out=store, features=Words(), scheduler=scheduler, **settings)
        with Run(job) as run:
            return run.execute(call_stage)

    labels = write_csv(tmp_path / "labels.csv", id=[f"t{it}" for it in range(6)], label="abcabc")
    found = []
    for call_stage in (once, twice, retried):
        store = tmp_path / call_stage.__name__
        night(store, range(40), call_stage)
        uc.import_labels(store, labels)
        uc.split(store)
        uc.predict(store)
        results = night(store, range(1, 48), call_stage)
        # A second call finds the vectors of the first, and counts them as reused.
        counts = replace(results.manifest.counts, rows_embedded=0, rows_reused=0)
        found.append((results.commit.number, counts, tables_of(store)))

    assert called == [*STAGES, *STAGES]
    assert found[0] == found[1] == found[2]
