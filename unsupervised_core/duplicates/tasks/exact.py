"""Find items of the same content, which needs no neighbours, and tell them their group.

Such items share a `form`: the hash of their content, of a text's normal form, or of all the cells
of a row that count. A segment posts each of its forms once, so a million copies weigh no more than
one. The oldest item of a form stands for the others in the search for near duplicates, and its
verdict is theirs.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from unsupervised_core.duplicates.tasks.inputs import Chunk, Scene, places_in
from unsupervised_core.types import Integers


def read_forms(scene: Scene, chunk: Chunk) -> pa.Table:
    """A segment's `key`, `hash` and `form`."""
    rows = scene.files.read_table(chunk.segment.content, ["key", "hash"])
    if scene.layout.kind != "image" and chunk.signatures:
        name = "near_form" if scene.layout.kind == "text" and not scene.strict else "signature"
        return rows.append_column("form", scene.files.read_table(chunk.signatures, [name])[name])
    return rows.append_column("form", rows["hash"])


def send_by_form(scene: Scene, name: str, table: pa.Table) -> Any:
    return scene.send(name, table, _halves(table)[:, 1] % scene.buckets, scene.buckets)


def enter(scene: Scene, chunk: Chunk) -> Any:
    rows = read_forms(scene, chunk)
    forms, _, oldest, counts = _by_form(rows, np.ones(len(rows), np.int64))
    segment = np.full(len(forms), chunk.number, np.int32)
    entries = pa.table({"form": forms, "key": oldest, "count": counts, "segment": segment})
    return send_by_form(scene, f"forms-{chunk.number}", entries)


def meet(scene: Scene, bucket: int, mail: Any) -> Any:
    """Tell each segment the oldest `key` and the `count` of its forms that several items have."""
    if (entries := scene.open(mail)) is None:
        return None
    _, which, oldest, counts = _by_form(entries, entries["count"].to_numpy())
    shared = np.flatnonzero(counts[which] > 1)
    if not len(shared):
        return None
    columns = {"key": oldest[which[shared]], "count": counts[which[shared]]}
    table = pa.table({"form": entries["form"].take(shared), **columns})
    to = entries["segment"].to_numpy()[shared]
    return scene.send(f"shared-{bucket}", table, to, scene.segments)


def pass_on(scene: Scene, bucket: int, entered: Any, judged: Any) -> Any:
    """Send each form's verdict to the segments that have the form."""
    entries, verdicts = scene.open(entered), scene.open(judged)
    if entries is None or verdicts is None:
        return None
    # An item may have been told to keep itself before it was found to follow a better one.
    verdicts = verdicts.sort_by("is_own")
    places = places_in(verdicts, "form", entries["form"])
    to = entries["segment"].to_numpy()[places >= 0]
    return scene.send(f"told-{bucket}", verdicts.take(places[places >= 0]), to, scene.segments)


def _by_form(rows: pa.Table, counts: Integers) -> tuple[pa.Array, Integers, Integers, Integers]:
    """The distinct forms, each row's place among them, and their least keys and summed counts."""
    halves = _halves(rows)
    order = np.argsort(halves[:, 0])
    begins = np.concatenate([[True], np.diff(halves[order], axis=0).any(axis=1)])
    which, starts = np.empty(len(rows), np.int64), np.flatnonzero(begins)
    which[order] = np.cumsum(begins) - 1
    oldest = np.minimum.reduceat(rows["key"].to_numpy()[order], starts)
    return rows["form"].take(order[starts]), which, oldest, np.add.reduceat(counts[order], starts)


def _halves(rows: pa.Table) -> Integers:
    """(n, 2): the forms as numbers, which sort faster than bytes hash."""
    forms = rows["form"].combine_chunks()
    return np.frombuffer(forms.buffers()[1], "<i8", 2 * len(forms), 16 * forms.offset).reshape(
        -1, 2
    )
