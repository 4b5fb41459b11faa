"""Where rows come from: each of a job's inputs is a `Source`, whose partitions give Arrow batches.

On the client, `open_inputs` lists the partitions, `detect` infers from a sample which columns are
the ids and the features, and `split` divides the partitions among tasks. On a worker, `read_rows`
reads one partition, or `read_files` where each file is an item. The modalities make items of those.

Start reading at `protocol`, then `dataset`. The built-in sources are `lakehouse/`, `databases`,
`frames` and `files/`, which has a module for each file format in `readers/`. `columns/` parses
cells and infers the layout, for every source.
"""

from unsupervised_core.sources.columns.arrow import read_rows
from unsupervised_core.sources.dataset import Dataset, open_inputs, register_source, split
from unsupervised_core.sources.detection import detect
from unsupervised_core.sources.files.partitions import WholeFile
from unsupervised_core.sources.protocol import Partition, ReadOptions, RowBatch, Source
from unsupervised_core.sources.records import concat

__all__ = [
    "Dataset",
    "Partition",
    "ReadOptions",
    "RowBatch",
    "Source",
    "WholeFile",
    "concat",
    "detect",
    "open_inputs",
    "read_rows",
    "register_source",
    "split",
]
