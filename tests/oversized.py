"""Small files that ask for too much, and a process that reads them with little memory to spare."""

import gzip
import json
import resource
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from tests.mutants import members_of, open_document, saved, workbook, zipped
from unsupervised_core import sources
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.modalities import Unreadable, modality_of
from unsupervised_core.modalities.items import read_items

SPARE_BYTES = 600 << 20
MIB = 1 << 20


def packed(head, block, mebibytes):
    """Compressed streams may follow each other, so one block is packed for all."""
    return gzip.compress(head) + gzip.compress(block * (MIB // len(block))) * mebibytes


def declaring(name, size):
    def save(stream):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(name, b"x")
            archive.getinfo(name).file_size = size

    return saved(save)


def png(width, height):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(99)))


def long_name():
    info = tarfile.TarInfo("name")
    info.type, info.size = tarfile.GNUTYPE_LONGNAME, 4 << 30
    return packed(info.tobuf(tarfile.GNU_FORMAT), b"a", 1)


def parquet(column):
    table = pa.table({"text": column})
    return saved(lambda it: pq.write_table(table, it, compression="zstd", store_schema=False))


def nested(depth):
    column = pa.array([1.5])
    for _ in range(depth):
        column = pa.StructArray.from_arrays([column], ["a"])
    return parquet(column)


def repeated_text():
    """The long text comes after the rows that a reader would sample."""
    rows = (np.arange(60_000) > 100).astype(np.int32)
    return parquet(pa.DictionaryArray.from_arrays(rows, ["short", "long " * 200_000]))


def sheet(rows, old, new):
    members = members_of(workbook(rows))
    return zipped({name: data.replace(old, new) for name, data in members.items()})


def wide_array(save):
    return saved(lambda it: save(it, np.zeros((2, 65_537), np.uint8)))


# The file's name, its bytes, and what the refusal or the reject's reason must say.
CASES = {
    "line.csv.gz": (lambda: packed(b"text\n", b"word", 65), "line of more than 67,108,864"),
    "line.jsonl.gz": (lambda: packed(b'{"a": "', b"word", 65), "line of more than 67,108,864"),
    "record.json.gz": (lambda: packed(b'[{"a": "', b"word", 140), "more than 67,108,864"),
    "text.jsonl.gz": (
        lambda: packed(b'{"text": "a b"}\n{"text": "', b"word", 17) + gzip.compress(b'"}'),
        "text has more than 16,777,216",
    ),
    "blank.csv.gz": (lambda: packed(b"x\n1\n", b"\n", 600), "500 times"),
    "columns.csv.gz": (lambda: packed(b"", b"ab,", 30), "more than 100,000 columns"),
    "cells.csv.gz": (lambda: packed(b"x,y\n" + b"1,2\n" * 9, b"ab,", 30), "over 100,000 cell"),
    "keys.json": (
        lambda: json.dumps({f"c{i}": {i: 1} for i in range(30_000)}).encode(),
        "more than 5,000 different keys",
    ),
    "deep.json": (lambda: b"[" * 200_000, "too deep"),
    "deep.jsonl": (lambda: b'{"a": 1}\n{"a": ' + b"[" * 33 + b"]" * 33 + b"}", "more than 32 deep"),
    "deep.parquet": (lambda: nested(33), "more than 32 deep"),
    "repeats.parquet": (repeated_text, "500 times"),
    "images.zip": (lambda: declaring("a.png", 3 << 30), "500 times"),
    "table.zip": (lambda: declaring("a.csv", 3 << 30), "500 times"),
    "vectors.npz": (lambda: declaring("a.npy", 3 << 30), "500 times"),
    "inner.zip": (lambda: zipped({"a.zip": zipped({"a.csv": b"x\n1"})}), "lies in another"),
    "name.tar.gz": (long_name, "too long"),
    "packed.xlsx": (lambda: declaring("xl/workbook.xml", 3 << 30), "500 times"),
    "corner.xlsx": (lambda: sheet([["x"], [1]], b'r="A2"', b'r="XFD1048576"'), "50,000,000 cells"),
    "repeats.xlsx": (lambda: sheet([["hush"]] * 2000, b"hush", b"a" * MIB), "1,024 MiB"),
    "repeats.ods": (lambda: open_document([["a"] * 60], 10**6), "50,000,000 cells"),
    "pixels.png": (lambda: png(12_000, 12_000), "128,000,000 pixels"),
    "strip.png": (lambda: png(1, 100_000_000), "100,000 on a side"),
    "wide.npy": (lambda: wide_array(np.save), "65,536"),
    "wide.npz": (lambda: wide_array(np.savez), "65,536"),
    "wide.jsonl": (lambda: json.dumps({"v": [0.5] * 65_537}).encode(), "65,536"),
    "arrays.toml": (lambda: b"inputs = " + b"[" * 100_000, "nested too deeply"),
    "keys.toml": (lambda: b"a." * 500_000 + b"a = 1", "nested too deeply"),
    "large.toml": (lambda: b"#" * (5 * MIB), "larger than 4 MiB"),
}


def outcome(path):
    """Plan as the client does, then read as a worker does."""
    job = Job.from_file(path) if path.suffix == ".toml" else Job(inputs=path, out="store")
    dataset = sources.open_inputs(job)
    layout = sources.detect(dataset, job)
    reasons = []
    for partitions in sources.split(dataset, layout, job):
        for batch in read_items(partitions, layout, job):
            reasons += batch.rejects["reason"].to_pylist()
            loaded = modality_of(layout).load(batch.items)
            reasons += [it.reason for it in loaded if isinstance(it, Unreadable)]
    return " ".join(reasons)


def main(folder):
    cap = psutil.Process().memory_info().data + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    for path in sorted(folder.iterdir()):
        try:
            said = outcome(path)
        except InputError as error:
            said = str(error)
        print(json.dumps({path.name: said}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
