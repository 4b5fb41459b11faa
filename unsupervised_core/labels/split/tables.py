"""Read one segment's sides from its page of the book, and write the changed ones back."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.split.kernels import EXCLUDED
from unsupervised_core.store.files import Files
from unsupervised_core.store.splits import EXAMPLES, NAMES, SetAside
from unsupervised_core.store.sql import query
from unsupervised_core.types import Integers, StoredFile

SIDE = pa.struct({"side": pa.int8(), "leaks": pa.bool_()})  # a split's value in the book


@dataclass(frozen=True)
class Sheet:
    """One segment's files."""

    number: int
    content: StoredFile
    items: StoredFile
    page: StoredFile
    labels: StoredFile | None
    live: StoredFile | None  # if the page has been listed before


@dataclass(frozen=True)
class Pen:
    """What all the tasks that write share."""

    files: Files
    derived: str  # folders
    lasting: str
    run: str
    time: datetime


@dataclass(frozen=True)
class Written:
    page: StoredFile
    live: StoredFile
    history: StoredFile | None
    counts: Integers  # by each of NAMES
    leaks: int
    excluded: SetAside  # just now
    leaking: SetAside


def read_entries(files: Files, sheet: Sheet) -> pa.Table:
    """A segment's items, as `group_constraints` takes them."""
    items = files.read_table(sheet.items, ["key", "duplicate_group", "cluster"])
    items = items.append_column("hash", files.read_table(sheet.content, ["hash"])["hash"])
    labels = pa.table({"key": pa.array([], pa.int64()), "label": pa.array([], pa.string())})
    return query(
        """
        select key, hash(hash) as hash, coalesce(duplicate_group, key) as "group",
            cluster::bigint as cluster, label, $segment::int as segment, position::int as position,
            value.side, value.leaks
        from items left join page using (key) left join labels using (key)
        """,
        {"segment": sheet.number},
        items=items.append_column("position", pa.arange(0, len(items))),
        page=files.read_table(sheet.page, ["key", "value"]),
        labels=files.read_table(sheet.labels, ["key", "label"]) if sheet.labels else labels,
    )


def write_sides(pen: Pen, sheet: Sheet, changes: pa.Table) -> Written:
    files, name = pen.files, f"{sheet.number:05d}.parquet"
    items = files.read_table(sheet.content, ["key", "id", "hash"])
    rows = query(
        """
        select key, id, hash, coalesce(changes.side, value.side) as side,
            coalesce(changes.leaks, value.leaks) as leaks, changes.side is not null as changed
        from items left join changes using (position) left join page using (key) order by position
        """,
        items=items.append_column("position", pa.arange(0, len(items))),
        changes=changes,
        page=files.read_table(sheet.page, ["key", "value"]),
    )
    view = pa.table({"id": rows["id"], "split": pa.array(NAMES).take(rows["side"])})
    view = view.append_column("leaks", rows["leaks"]).append_column("key", rows["key"])
    news = view.filter(rows["changed"])
    page, live, history = sheet.page, sheet.live, None
    if len(news):
        held = query("select key, id, hash, {side: side, leaks: leaks} as value from it", it=rows)
        page = files.write_table(f"{pen.derived}/book/{name}", held)
        events = news.append_column("run", pa.repeat(pen.run, len(news)))
        events = events.append_column("time", pa.repeat(pa.scalar(pen.time), len(news)))
        history = files.write_table(f"{pen.lasting}/{name}", events)
    if len(news) or not live:
        live = files.write_table(f"{pen.derived}/{name}", view)
    return Written(
        page,
        live,
        history,
        counts=np.bincount(rows["side"].to_numpy(), minlength=len(NAMES)),
        leaks=rows["leaks"].combine_chunks().true_count,
        excluded=_set_aside(news.filter(pc.field("split") == NAMES[EXCLUDED])),
        leaking=_set_aside(news.filter(news["leaks"])),
    )


def _set_aside(rows: pa.Table) -> SetAside:
    return SetAside(len(rows), tuple(rows["id"][:EXAMPLES].to_pylist()))
