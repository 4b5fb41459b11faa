"""Files in, batches of items and rejects out.

The client lists the inputs, detects their layout and splits them into pieces. Workers read the
pieces, and later load the items that need a vector.
"""

from unsupervised_core.sources.detection import detect
from unsupervised_core.sources.items import read
from unsupervised_core.sources.listing import list_inputs
from unsupervised_core.sources.loading import UNFETCHED, Sample, load, open_image, share_out
from unsupervised_core.sources.pieces import split
from unsupervised_core.sources.records import Batch, InputFile, Piece, Unreadable, concat

__all__ = [
    "UNFETCHED",
    "Batch",
    "InputFile",
    "Piece",
    "Sample",
    "Unreadable",
    "concat",
    "detect",
    "list_inputs",
    "load",
    "open_image",
    "read",
    "share_out",
    "split",
]
