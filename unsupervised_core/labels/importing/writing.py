"""Enter labels on one segment's page of the book, and write what follows from that."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from unsupervised_core.labels.queues.origins import MERGING, family
from unsupervised_core.store.files import Files
from unsupervised_core.store.sql import query
from unsupervised_core.types import StoredFile

CHANGES = ("new", "corrected", "withdrawn")


@dataclass(frozen=True)
class Entry:
    """What all the tasks of one import share."""

    files: Files
    derived: str  # folders
    lasting: str
    time: datetime
    overwrite: bool = False  # whether an origin's old word replaces a later correction


@dataclass(frozen=True)
class Entered:
    tally: Counter[str]  # items, by their outcome
    notable: pa.Table  # line, id, label, current and outcome of each refusal and correction
    overridden: int  # corrections of another origin's label
    page: StoredFile | None = None  # Each of the files is None if it stays as it is.
    live: StoredFile | None = None
    history: StoredFile | None = None


def enter(entry: Entry, segment: int, page: StoredFile, rows: pa.Table) -> Entered | None:
    """`rows` has key, id, hash, label, origin and line. A null label withdraws the item's.

    It may also tell how each label was `written`, before spellings were merged.
    """
    if not len(rows):
        return None
    if "written" not in rows.column_names:
        rows = rows.append_column("written", rows["label"])
    files, name = entry.files, f"{segment:05d}.parquet"
    held = files.read_table(page)
    said = _judge(held, rows, overwrite=entry.overwrite)
    tally = Counter({it["values"]: it["counts"] for it in said["outcome"].value_counts().tolist()})
    notable = query(
        """
        select line, said.id, rows.label, current, outcome
        from rows join said using (key) where outcome in ('conflict', 'outdated', 'corrected')
        """,
        rows=rows,
        said=said,
    )
    outcome = pc.field("outcome")
    changes = said.filter(outcome.isin(CHANGES))
    agrees = pc.field("label") == pc.field("current")
    agreed = (outcome == "unchanged") & agrees & ~pc.field("repeats")
    # An origin that only agrees is noted too, or it could later undo a correction.
    noted = said.filter(outcome.isin(CHANGES) | agreed)
    overridden = len(said.filter((outcome == "corrected") & pc.field("is_foreign")))
    if not len(noted):
        return Entered(tally, notable, overridden)
    held = _amended(held, noted)
    page = files.write_table(f"{entry.derived}/book/{name}", held)
    if not len(changes):
        return Entered(tally, notable, overridden, page)
    live = files.write_table(f"{entry.derived}/{name}", live_view(held))
    history = files.write_table(f"{entry.lasting}/{name}", _events(changes, entry.time))
    return Entered(tally, notable, overridden, page, live, history)


def live_view(page: pa.Table) -> pa.Table:
    return query(
        "select id, value[-1].label as label, key from page where label is not null", page=page
    )


def _judge(page: pa.Table, rows: pa.Table, *, overwrite: bool) -> pa.Table:
    """One row for each item, with its outcome."""
    return query(
        f"""
        with said as (
            select key, any_value(id) as id, any_value(hash) as hash, min(label) as label,
                min(coalesce(written, label)) as word, min(origin) as origin,
                min(label) != max(label) or count(label) not in (0, count(*)) as differs
            from rows group by key)
        select said.* exclude (differs), value[-1].label as current,
            value[-1].origin != origin as is_foreign,
            coalesce(list_contains(value, {{origin: origin, label: word}}), false) as repeats,
            list_filter(value, lambda it: {family("it.origin")} = {family("origin")}) as kin,
            repeats or (len(kin) > 0 and kin[-1].label is not distinct from word) as is_old,
            value[-1].origin = $merging and value[-2].label = word as is_merged,
            case when differs then 'conflict'
                 when label is not distinct from current then 'unchanged'
                 when is_old and not $overwrite and word is distinct from current
                     then if(is_merged, 'unchanged', 'outdated')
                 when label is null then 'withdrawn'
                 when current is null then 'new' else 'corrected' end as outcome
        from said left join page using (key) order by key
        """,
        {"overwrite": overwrite, "merging": MERGING},
        page=page,
        rows=rows,
    )


def _amended(page: pa.Table, noted: pa.Table) -> pa.Table:
    """An origin's word is kept as it was written, so that it is known when it comes again."""
    return query(
        """
        select key, noted.id, noted.hash,
            list_concat(
                list_filter(value, lambda it: it.origin not in (noted.origin, $merging)),
                [{origin: noted.origin, label: word}],
                if(word != label, [{origin: $merging, label: label}], [])) as value
        from noted left join page using (key)
        union all
        from page anti join noted using (key)
        order by key
        """,
        {"merging": MERGING},
        page=page,
        noted=noted,
    )


def _events(changes: pa.Table, time: datetime) -> pa.Table:
    rows = query("select id, label, origin, key, lower(hex(hash)) as hash from it", it=changes)
    return rows.add_column(2, "time", pa.repeat(pa.scalar(time), len(rows)))
