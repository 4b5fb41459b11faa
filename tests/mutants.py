"""Sound files of each format, and seeded ways to damage them."""

import gzip
import io
import json
import os
import random
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from PIL import Image

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))  # 100 makes a long search
WORDS = [
    *("", " ", ",", ";", "\t", "|", "\n", "\r", "\r\n", "\n\n", '"', '""', "'", "\\", '\\"', "\0"),
    *("[", "]", "{", "}", "(", ")", ":", "=", "[]", "{}", "null", "true", "NaN", "NA", "-", "."),
    *("inf", "+-inf", "1e999", "-0", "1,5", "1.234", "9" * 25, "0x1f", "1_0", "\u0663", "²", "½"),
    *("31/02/2024", "0000-01-01", "24:61", "1:02:03", " UTC", "+99:99", "Jan", "$", "%", "kg"),
    *("\ufeff", "\u2028", "\x85", "\x1f", "\u0130", "😀", "\\ud83d", "sep=", "```", "Total", "id"),
    *("../", "~", "~nobody-at-all", "**", "*", "?", "#", "a.png", "file://", "\x1b[2J"),
]
ROWS = [
    {"id": f"k{i}", "x": i * 1.5, "day": f"2024-01-{i + 13}", "kind": "ab"[i % 2]} for i in range(6)
]
TEXTS = [{"id": i + 100, "text": f'where is "my" card, number {i}?'} for i in range(6)]
VECTORS = [{"id": f"k{i}", "v": [i + 0.5, -2.5, 1.0, 0.25]} for i in range(6)]


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


def zipped(members, method=zipfile.ZIP_STORED):
    def save(stream):
        with zipfile.ZipFile(stream, "w", method) as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data, method)

    return saved(save)


def tarred(members):
    def save(stream):
        with tarfile.open(fileobj=stream, mode="w") as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))

    return saved(save).rstrip(b"\0") + bytes(1536)


def workbook(rows):
    def save(stream):
        with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)

    return saved(save)


def open_document(rows, repeats=1):
    """A sheet of texts as .ods, with the empty rows that LibreOffice puts below it."""
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    row = '<table:table-row table:number-rows-repeated="{}">{}</table:table-row>'
    lines = [row.format(repeats, "".join(map(cell.format, cells))) for cells in rows]
    lines += [row.format(10**6, '<table:table-cell table:number-columns-repeated="1024"/>')]
    content = f'<table:table table:name="a">{"".join(lines)}</table:table>'
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "", "content.xml": content})


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def grid(records):
    return [list(records[0]), *(list(record.values()) for record in records)]


def delimited(records, separator=","):
    def cell(value):
        return '"' + str(value).replace('"', '""') + '"' if " " in str(value) else str(value)

    return "".join(separator.join(map(cell, row)) + "\n" for row in grid(records)).encode()


def arrow_ipc(records, new):
    table = pa.Table.from_pylist(records)
    with new(stream := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()


def sound_files():
    picture = saved(lambda it: Image.new("RGB", (2, 2), "red").save(it, "PNG"))
    pictures = {"a/0.png": picture, "é" * 60 + ".png": picture}
    matrix = np.arange(12.0).reshape(4, 3)
    columns = {name: {str(i): row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]}
    return {
        "table.csv": delimited(ROWS),
        "titled.csv": b"Sales;;\n\n" + delimited(ROWS, ";").replace(b".", b","),
        "texts.csv": delimited(TEXTS),
        "vectors.tsv": delimited(VECTORS, "\t"),
        "paths.csv": b"file,n\n" + b"a.png,1\n" * 4,
        "numbers.txt": b"1.5 2e3\n-3 4\n5 6\n",
        "table.csv.gz": gzip.compress(delimited(ROWS), mtime=0),
        "table.jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
        "vectors.jsonl": "\n".join(map(json.dumps, VECTORS)).encode(),
        "texts.json": json.dumps(TEXTS, indent=1).encode(),
        "wrapped.json": json.dumps({"data": [{"post": row} for row in ROWS]}).encode(),
        "columns.json": json.dumps(columns).encode(),
        "vectors.npy": saved(lambda it: np.save(it, matrix)),
        "vectors.npz": zipped({"v.npy": saved(lambda it: np.save(it, np.asfortranarray(matrix)))}),
        "table.parquet": saved(lambda it: pq.write_table(pa.Table.from_pylist(ROWS), it)),
        "vectors.parquet": saved(lambda it: pq.write_table(pa.Table.from_pylist(VECTORS), it)),
        "table.arrows": arrow_ipc(ROWS, pa.ipc.new_stream),
        "vectors.arrow": arrow_ipc(VECTORS, pa.ipc.new_file),
        "table.xlsx": zipped(members_of(workbook(grid(ROWS))) | {"docProps/core.xml": b""}),
        "table.ods": open_document(grid(ROWS)),
        "table.zip": zipped({"a.csv": delimited(ROWS)}, zipfile.ZIP_DEFLATED),
        "pictures.zip": zipped(pictures),
        "pictures.tar": tarred(pictures),
        "documents.tar.gz": gzip.compress(tarred({"a.txt": b"one", "b.md": b"two"}), mtime=0),
        "a.png": picture,
    }


def mutants(data, count, seed=0):
    """Copies of the bytes, each with a few insertions, cuts, repeats or changed bytes."""
    draw = random.Random(seed)
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(draw.choice([1, 1, 2, 3, 8])):
            start = draw.randrange(len(mutant) + 1)
            stop = start + draw.choice([0, 1, 1, 3, 12, 60])
            span, word = mutant[start:stop], draw.choice(WORDS).encode()
            same_length = [
                draw.randbytes(len(span[:2])) + span[2:],
                b"\xff" * len(span[:4]) + span[4:],
            ]
            is_text = data.isascii()
            choices = [word, word, word, word + span, b"", span * 3] if is_text else same_length
            mutant[start:stop] = draw.choice([*choices * 3, same_length[0], b""])
        yield bytes(mutant)


def retyped(value, count, seed=0):
    """Copies of a JSON value, in each of which some parts have another type."""
    draw = random.Random(seed)
    others = [None, True, 0, 1.5, 10**30, "", "\ud83d", [], {}, [[]], [None, 1], {"choices": {}}]

    def change(part):
        if draw.random() < 0.05:
            return draw.choice([*others, [part], {"a": part}])
        if isinstance(part, dict):
            return {key: change(it) for key, it in part.items()}
        return list(map(change, part)) if isinstance(part, list) else part

    return [json.dumps(change(value)).encode() for _ in range(count)]


def phrases(count, seed=0):
    """Texts made of the words that parsers stumble over, and of numbers."""
    draw = random.Random(seed)
    parts = [*WORDS, *("1", "2", "12", "03", "2024", "000", "/", "e", "T", "pm") * 4]
    return ["".join(draw.choices(parts, k=draw.randint(1, 6))) for _ in range(count)]
