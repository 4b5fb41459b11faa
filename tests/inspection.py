"""Run the search for duplicates and outliers on given vectors, without a store or a cluster."""

import tempfile
from hashlib import blake2b

import numpy as np
import pyarrow as pa
from sklearn.neighbors import NearestNeighbors

from unsupervised_core.duplicates.stage import find_duplicates
from unsupervised_core.duplicates.tasks.search import DuplicateSearch, SearchInput, SearchRunner
from unsupervised_core.duplicates.tasks.writing import DUPLICATES
from unsupervised_core.engine.shuffle import FileShuffle
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.modalities import modality_of
from unsupervised_core.outliers.tasks import OutlierScorer
from unsupervised_core.sizes import SIZES
from unsupervised_core.sources.addresses import ADDRESS
from unsupervised_core.store.arrays import to_column
from unsupervised_core.store.files import Files
from unsupervised_core.types import Layout


def inspect(folder, vectors, threshold, metric="euclidean", segments=1, shards=1, thumbnails=None):
    """The tables `items` and `duplicates` of some vectors, by key, which is the row.

    Rows go to the segments in turn, and the neighbours are scikit-learn's.
    """
    files, vectors = Files.at(tempfile.mkdtemp(dir=folder)), np.asarray(vectors, np.float32)
    keys = np.arange(len(vectors))
    hashes = pa.array([blake2b(it, digest_size=16).digest() for it in vectors], pa.binary(16))
    columns = {"key": keys, "id": keys.astype(str), "hash": hashes, "vector": to_column(vectors)}
    if thumbnails is not None:
        columns["signature"] = pa.array(thumbnails)
        columns["content"] = pa.array([{"url": "unread.png"}] * len(keys), ADDRESS)
    rows = pa.table(columns | {"cluster": 0 * keys, "distance": np.zeros(len(keys))})
    stored = []
    for number in range(segments):
        file = files.write_table(f"segment-{number}", rows.take(keys[number::segments]))
        signatures = None if thumbnails is None else file
        stored.append(SearchInput(number, file, file, file, signatures))

    exact = NearestNeighbors(n_neighbors=10, metric=metric).fit(vectors.astype(np.float64))
    distances, others = exact.kneighbors()
    lists = {"neighbor_keys": list(others), "distances": list(distances.astype(np.float32))}
    graph = pa.table({"key": keys, **lists})
    parts = np.array_split(np.argsort(vectors[:, 0], kind="stable"), shards)
    neighbors = [files.write_table(f"shard-{at}", graph.take(it)) for at, it in enumerate(parts)]

    layout = Layout("vector" if thumbnails is None else "image", "content")
    matcher, shuffle = modality_of(layout).matcher(files), FileShuffle(files, "scratch")
    limit, executor = SIZES.duplicate_partition_rows, Executor(scheduler="sync")
    search = DuplicateSearch(files, shuffle, matcher, metric, threshold, segments, shards, limit)
    clusters = files.write_table("clusters", pa.table({"cluster": [0], "size": [len(keys)]}))
    tenth = distances[distances[:, -1] > 0, -1]
    spacing = np.median(np.sqrt(2 * tenth) if metric == "cosine" else tenth)
    scorer = OutlierScorer(files, metric, len(keys), spacing, clusters)
    written = find_duplicates(SearchRunner(search, stored, neighbors, executor), "scratch", scorer)
    items = [files.read_table(it.items) for it in written]
    duplicates = [files.read_table(it.duplicates) for it in written if it.duplicates]
    tables = items, [DUPLICATES.empty_table(), *duplicates]
    return [pa.concat_tables(it).sort_by("key") for it in tables]
