"""Finds a point to measure given numbers from, where float32 would blur them, as Unix times."""

import numpy as np
import pyarrow.compute as pc

from unsupervised_core.job import Job
from unsupervised_core.sources.columns import cells, contents, vectors
from unsupervised_core.sources.columns.survey import Survey
from unsupervised_core.types import Layout

# The numbers stay as they are unless rounding would add this share to their variance.
_BLUR = 0.01
_SAMPLED_NUMBERS = 200_000
# A column this many deviations from zero gains three digits by the shift.
_FAR = 1000


def settle(layout: Layout, sample: Survey, job: Job, earlier: Layout | None) -> tuple[float, ...]:
    """A shift changes no Euclidean distance, but it would change angles and a model's input."""
    if layout.kind != "vector" or job.metric == "cosine" or job.features not in ("auto", "none"):
        return ()
    if earlier and earlier.columns == layout.columns:
        return earlier.origin
    with np.errstate(over="ignore", invalid="ignore"):
        rows = _sampled_rows(layout, sample)
        rows = rows[np.isfinite(rows.astype(np.float32)).all(axis=1)]
    if not len(rows):
        return ()
    middle = np.median(rows, axis=0).astype(np.float32).astype(np.float64)
    rounding = (rows - rows.astype(np.float32)).var(axis=0).sum()
    if rounding <= _BLUR * (rows - middle).var(axis=0).sum():
        return ()
    return tuple(np.where(np.abs(middle) > _FAR * rows.std(axis=0), middle, 0).tolist())


def _sampled_rows(layout: Layout, sample: Survey) -> np.ndarray:
    """Rows at even steps through the sample, in float64."""
    dims = layout.dims or 1
    step = max(1, sample.rows * dims // _SAMPLED_NUMBERS)
    names = [column.name for column in layout.columns] or ["vector"]
    chunks = [sample.columns[cells.name_key(name)].chunks for name in names]
    if layout.columns and layout.columns[0].role != "vector":
        columns = [
            np.concatenate([contents.parse(it[::step], column).values for it in some])
            for column, some in zip(layout.columns, chunks, strict=True)
        ]
        shortest = min(map(len, columns))
        return np.stack([column[:shortest] for column in columns], axis=1)
    lists = (vectors.as_lists(chunk[::step]) for chunk in chunks[0])
    fitting = (it.filter(pc.equal(pc.list_value_length(it), dims)).flatten() for it in lists)
    flat = [it.cast("float64", safe=False).to_numpy(zero_copy_only=False) for it in fitting]
    return np.concatenate(flat).reshape(-1, dims)
