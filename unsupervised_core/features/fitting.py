"""Fit an encoder that learns from the data, on a sample of the whole input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core import encoders
from unsupervised_core.context import Context, Part
from unsupervised_core.encoders import distilled
from unsupervised_core.engine.devices.routing import device_call, is_placed
from unsupervised_core.engine.tasks import Executor, call, share, tree_reduce
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.features.tasks import DEVICE_SPEEDUP, load_rows
from unsupervised_core.modalities import modality_of
from unsupervised_core.numerics.threads import spans
from unsupervised_core.store.arrays import write_arrays
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Features
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import Arrays, EncoderSpec, Integers

# The most that an encoder sees, drawn evenly from the input.
FIT_ROWS = {"word2vec": 1_000_000, "table": 200_000}
FIT_BYTES = 64 << 20  # as stored, so several times that in memory
FIT_PARTS = 256


def fit_encoder(context: Context, features: Features, parts: Sequence[Part]) -> Features:
    workspace, executor = context.workspace, Executor(context.progress)
    total, parts = sum(part.rows for part in parts), parts[:: ceil(len(parts) / FIT_PARTS)]
    rows = sum(part.rows for part in parts)
    most = ceil(rows * FIT_BYTES / sum(part.content.size for part in parts))
    if features.encoder.settings["family"] == "distilled":
        size = min(most, distilled.sample_size(total))
        examples = _examples(executor, workspace.files, features, parts, size)
        fitting = call(_distil, workspace, features, *examples)
    else:
        fraction = min(most, FIT_ROWS[features.encoder.name]) / rows
        fitting = call(_fit, workspace, features, parts, fraction, context.plan.job.seed)
    fitted: Features = executor.compute([fitting], "Fitting the encoder", [total])[0]
    return fitted


def _fit(
    workspace: Workspace, features: Features, parts: Sequence[Part], fraction: float, seed: int
) -> Features:
    files, random, sample = workspace.files, np.random.default_rng(seed), []
    for part in parts:
        rows = load_rows(files, part).select(["hash", "content"])
        sample.append(rows.filter(random.random(len(rows)) < fraction))
    values = (value for rows in sample for value in modality_of(features.layout).load(rows))
    clean = cleaner_of(files, features)
    fitted = encoders.fit(features.encoder, map(clean, values) if clean else values, seed)
    return _stored(workspace, features, *fitted)


def _stored(
    workspace: Workspace, features: Features, spec: EncoderSpec, arrays: Arrays
) -> Features:
    stored = write_arrays(workspace.files, workspace.shared_path("encoder.safetensors"), arrays)
    return replace(features, encoder=spec, encoder_arrays=stored)


def _examples(
    executor: Executor, files: Files, features: Features, parts: Sequence[Part], size: int
) -> list[object]:
    """Let the teacher embed the texts of the least hashes, so that equal texts count once."""
    hashes = [call(_hashes, files, part, number, size) for number, part in enumerate(parts)]
    [sample] = executor.compute([tree_reduce(partial(_least, size), hashes)])
    shared, step = share(features), distilled.teacher_of(features.encoder).task_rows
    tasks, sizes = [], []
    for number, part in enumerate(parts):
        positions = sample.filter(pc.field("part") == number)["position"].to_numpy()
        for span in spans(len(positions), step * (DEVICE_SPEEDUP if is_placed() else 1)):
            tasks.append(device_call(_teach, files, shared, part, positions[span]))
            sizes.append(len(positions[span]))
    return executor.persist(tasks, "Embedding a sample", sizes)


def _hashes(files: Files, part: Part, number: int, size: int) -> pa.Table:
    hashes = load_rows(files, part)["hash"]
    places = {"part": pa.repeat(number, len(hashes)), "position": pa.arange(0, len(hashes))}
    return _least(size, pa.table({"hash": hashes, **places}))


def _least(size: int, *tables: pa.Table) -> pa.Table:
    rows = pa.concat_tables(tables)
    return rows.take(pc.index_in(rows["hash"].unique().sort()[:size], rows["hash"]))


def _teach(files: Files, features: Features, part: Part, positions: Integers) -> distilled.Examples:
    texts = modality_of(features.layout).load(load_rows(files, part).take(positions))
    return distilled.teach(features.encoder, list(map(cleaner_of(files, features) or str, texts)))


def _distil(workspace: Workspace, features: Features, *examples: distilled.Examples) -> Features:
    return _stored(workspace, features, *distilled.fit(features.encoder, examples))
