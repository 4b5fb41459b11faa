"""A damaged file of labels may raise InputError and nothing else."""

import json
from contextlib import suppress

import pytest

from tests import mutants
from unsupervised_core.errors import InputError
from unsupervised_core.job import Job
from unsupervised_core.labels.importing.reading import ColumnHints, read_label_file
from unsupervised_core.types import Column, Layout

HINTS = ColumnHints(Layout("text", "content", columns=(Column("text", "text"),)))
ROWS = [{"id": f"00{n}", "label": "cat", "text": f"a text of {n}"} for n in range(4)]
RESULT = {"from_name": "label", "type": "choices", "value": {"choices": ["cat"]}}
TASKS = [
    {"id": n, "data": {"id": row["id"], "key": ""}, "annotations": [{"result": [RESULT]}]}
    for n, row in enumerate(ROWS)
]
FLAT = [{"annotator": 1, "annotation_id": 1} | row for row in ROWS]
SOUND = {
    "queue.csv": mutants.delimited(ROWS),
    "content.csv": mutants.delimited([{"text": it["text"], "label": "cat"} for it in ROWS], ";"),
    "queue.xlsx": mutants.zipped(mutants.members_of(mutants.workbook(mutants.grid(ROWS)))),
    "labels.jsonl": "\n".join(map(json.dumps, ROWS)).encode(),
    "tasks.json": json.dumps(TASKS).encode(),
    "flat.json": json.dumps([row | {"label": RESULT["value"]} for row in FLAT]).encode(),
    "flat.csv": mutants.delimited(FLAT),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_damaged_file_of_labels_is_refused_or_accounted_for(tmp_path, name):
    def read(data):
        (tmp_path / name).write_bytes(data)
        return read_label_file(Job(inputs=tmp_path / name, out="store"), HINTS)

    assert read(SOUND[name]).given["label"].to_pylist() == ["cat"] * 4
    damaged = list(mutants.mutants(SOUND[name], 15 * mutants.ROUNDS))
    if name.endswith(".json"):
        damaged += mutants.retyped(json.loads(SOUND[name]), 15 * mutants.ROUNDS)
    for data in damaged:
        with suppress(InputError):
            found = read(data)
            lines = {*found.given["line"].to_pylist(), *(it.row for it in found.broken)}
            assert len(lines) + found.counts["blank"] + found.counts["predicted"] > max(
                lines, default=-1
            ), data
