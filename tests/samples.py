"""Small inputs, and an encoder whose vectors a test can work out for itself."""

import csv
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

TOPICS = ["card lost wallet stolen", "transfer pending bank delay", "garden rose soil water"]


class Words:
    """Counts a text's words in 32 bins."""

    def __init__(self, salt=""):
        self.salt = salt

    def encode(self, batch):
        vectors = np.zeros((len(batch), 32), np.float32)
        for row, text in enumerate(batch):
            for word in text.split():
                vectors[row, zlib.crc32(f"{word}{self.salt}".encode()) % 32] += 1
        return vectors


def texts(numbers):
    return [f"{TOPICS[number % 3]} {TOPICS[number % 3]} case {number}" for number in numbers]


def write_csv(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def write_vectors(path, vectors, ids=None, **options):
    ids = [f"v{number}" for number in range(len(vectors))] if ids is None else ids
    column = pa.array(list(vectors), pa.list_(pa.float32()))
    pq.write_table(pa.table({"id": pa.array(ids, pa.string()), "vector": column}), path, **options)
    return path


def write_pictures(folder, count):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def blobs(rows, dims=8, groups=3, seed=0):
    """Tight groups far apart, and each row's group."""
    random = np.random.default_rng(seed)
    centres = random.normal(0, 20, (groups, dims))
    truth = np.arange(rows) % groups
    return (centres[truth] + random.normal(size=(rows, dims))).astype(np.float32), truth


def by_id(results, table, column):
    rows = results.table(table, ["id", column])
    found = dict(zip(rows["id"].to_pylist(), rows[column].to_pylist(), strict=True))
    assert len(found) == len(rows), "an id is there twice"
    return found
