import numpy as np
import pyarrow as pa
import pytest

from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.graph import GraphFolders, build_graph
from unsupervised_core.neighbors.index import IndexSpec
from unsupervised_core.neighbors.tables import ItemVectors
from unsupervised_core.store.arrays import to_column
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Segment
from unsupervised_core.types import no_progress


@pytest.fixture
def files(tmp_path):
    return Files.at(tmp_path)


@pytest.fixture
def index_rows(files, set_sizes):
    """Build small shards of an array whose row i has the id `item-i` and the key 3 * i + 5.

    Its attribute `items` then reads those rows.
    """
    set_sizes(shard_bytes=700_000)

    def index_rows(X, name="run", *, file_rows=2500, progress=no_progress, **settings):
        table = pa.table(
            {
                "key": 3 * np.arange(len(X)) + 5,
                "id": [f"item-{row}" for row in range(len(X))],
                "vector": to_column(X),
            }
        )
        features = [
            files.write_table(f"{name}/features/{start}.parquet", table.slice(start, file_rows))
            for start in range(0, len(X), file_rows)
        ]
        keys = (5, 3 * len(X) + 2)
        index_rows.items = ItemVectors(files, [Segment(it, it, it, keys) for it in features])
        folders = GraphFolders(files, f"{name}/index", f"{name}/table", f"{name}/scratch")
        defaults = {"metric": "euclidean", "neighbors": 10, "recall": 0.95, "seed": 0}
        spec = IndexSpec(*X.shape, **defaults | settings)
        return build_graph(Executor(progress), spec, folders, index_rows.items.segments)

    return index_rows
