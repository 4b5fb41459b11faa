"""Recognises NumPy files that each hold one item's vector."""

from collections import Counter
from collections.abc import Sequence
from math import prod

from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.sources import selection, streams
from unsupervised_core.sources.columns.survey import at_even_steps
from unsupervised_core.sources.readers import arrays
from unsupervised_core.sources.records import InputFile

_SAMPLED_FILES = 32


def dims_of(files: Sequence[InputFile], job: Job) -> int | None:
    """The vectors' length, if most of the input's tables are such files."""
    found = [file for file in selection.chosen(files, "vector") if file.size]
    if len(found) < 2 or 2 * len(found) <= len(selection.chosen(files, "table")):
        return None
    if selection.names_features(job) or selection.wanted_kind(job) not in (None, "vector"):
        return None
    picked = at_even_steps(found, _SAMPLED_FILES)
    lengths = Counter(filter(None, map(_length, picked)))
    if 2 * lengths.total() <= len(picked):
        return None
    [(dims, count)] = lengths.most_common(1)
    if 2 * count <= lengths.total():
        raise InputError(
            f"The files such as {picked[0].source} hold one vector each, of lengths from "
            f"{min(lengths):,} to {max(lengths):,}. Give them one length or, if each number is an "
            "item, save them in the shape (rows, 1)."
        )
    return dims


def _length(file: InputFile) -> int | None:
    """Of a vector, which may have been saved as a batch of one."""
    with streams.reading(file):
        shape = arrays.shape_of_item(file)
    is_vector = prod(shape) > 1 and (len(shape) == 1 or (shape[0] == 1 and prod(shape) in shape))
    return prod(shape) if is_vector else None
