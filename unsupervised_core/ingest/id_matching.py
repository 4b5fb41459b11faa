"""Decide what becomes of each row of the input and of the last run.

A ledger has one small entry for each such row. Entries that must meet share a `bucket`, so every
function here sees one bucket and none sees the whole. An entry's `fate` is one of:

    fresh       an input row that must be stored: a new item, or an edited one with its old key
    repeat      an input row whose id and content another row has
    superseded  an input row whose id a later row has, with other cells
    overruled   the same, where the later row has another label
    bequeathing the same, where the row that is stored has no label and gets this row's
    kept        a stored row that the input still has, unchanged
    absent      a stored row that the input no longer has
    replaced    a stored row whose item goes on in a fresh row
    ousted      a stored row whose id has passed to another item

Entries meet by id, and then by content. Where ids can change, as a file's does when it is renamed,
the content has the last word, and a third meeting parts the rows that shared nothing but an id.
"""

from dataclasses import dataclass

import pyarrow as pa

from unsupervised_core.errors import InputError
from unsupervised_core.store.rejects import place
from unsupervised_core.store.sql import query

# An id that derives from content is a letter, which keeps spreadsheets from reading a number, and
# 64 bits of the hash. Rows that share those are numbered, whether equal or by a rare collision.
_STEM = "'i' || lower(left(hex(hash), 16))"
REASONS = {
    "repeat": "a repeat of another row",
    "superseded": "a later row has the same id",
    "bequeathing": "a later row has the same id",
    "overruled": "a later row has the same id and another label",
}


@dataclass(frozen=True)
class Rules:
    buckets: int
    ids: str  # as in a Layout
    append: bool
    last_wins: bool  # among rows of one id
    reuse_vectors: bool
    keep_rows: bool  # whether an unchanged stored row can stay as it is
    renames: bool  # whether an item may have another id tonight
    searched: tuple[str, ...] = ()  # the job's inputs, spelled as the rows' sources are


def enter_input(batch: pa.Table, part: int, rules: Rules) -> pa.Table:
    return query(
        f"""
        select $part::int as part, position, false as stored, coalesce(id, {_STEM}) as stem,
            null::bigint as key, id, hash, digest, source, row, null::bigint as cluster, label,
            (hash(stem) % $buckets)::int as bucket
        from batch
        """,
        {"part": part, "buckets": rules.buckets},
        batch=_numbered(batch),
    )


def enter_stored(segment: pa.Table, part: int, rules: Rules) -> pa.Table:
    return query(
        """
        select $part::int as part, position, true as stored,
            if($derived, split_part(id, '-', 1), id) as stem,
            key, id, hash, digest, source, row, cluster::bigint as cluster, null::varchar as label,
            (hash(stem) % $buckets)::int as bucket
        from segment
        """,
        {"part": part, "buckets": rules.buckets, "derived": rules.ids == "content"},
        segment=_numbered(segment),
    )


def match_ids(ledger: pa.Table, rules: Rules) -> pa.Table:
    """Give input rows their ids, and the keys that those ids had. Bucket the result by content."""
    # Of the rows of one id, the last decides what is stored. Its first exact copy stands for it.
    rows = query(
        """
        with input as not materialized (select * exclude (id) from ledger where not stored),
        repeated as (select stem from input group by stem having count(*) > 1),
        numbered as (
            select *, row_number() over same as nth, digest = last(digest) over same as agrees,
                case when label != last(label ignore nulls) over same then 'overruled'
                     when label is not null and last(label) over same is null then 'bequeathing'
                     else 'superseded' end as loss
            from input semi join repeated using (stem)
            window same as (partition by stem order by part, position
                            rows between unbounded preceding and unbounded following))
        select *, if($derived and nth > 1, stem || '-' || nth, stem) as id,
            $derived or nth = min(nth) filter (agrees) over (partition by stem) as wins
        from numbered
        union all
        select *, 1, true, null, stem, true from input anti join repeated using (stem)
        """,
        {"derived": rules.ids == "content"},
        ledger=ledger,
    )
    if rules.ids != "content" and not rules.last_wins:
        _refuse_two_contents(rows, ledger, rules)
    return query(
        """
        with old as (select * from ledger where stored)
        select *, (hash(hash) % $buckets)::int as bucket from (
            select now.part, now.position, now.stored, old.key, now.id, now.hash, now.digest,
                now.source, now.row, old.cluster,
                case when wins then 'fresh' when agrees then 'repeat' else loss end as fate,
                coalesce(old.digest != now.digest, false) as edited,
                coalesce(wins and old.hash != now.hash, false) as rewritten
            from rows now left join old using (id)
            where not (wins and $keep and old.digest is not distinct from now.digest)
            union all
            select old.part, old.position, old.stored, old.key, old.id, old.hash, old.digest,
                coalesce(now.source, old.source), coalesce(now.row, old.row), old.cluster,
                case when now.id is null then 'absent'
                     when $keep and old.digest = now.digest then 'kept' else 'replaced' end,
                false, coalesce(old.hash != now.hash, false)
            from old left join (select * from rows where wins) now using (id))
        """,
        {"buckets": rules.buckets, "keep": rules.keep_rows},
        ledger=ledger,
        rows=rows,
    )


def match_content(ledger: pa.Table, rules: Rules) -> pa.Table:
    """Find each row a stored vector of the same content, and a renamed item its old key.

    When appending, a file that is absent has been renamed only if the job looked where it lay.
    """
    if not ledger["stored"].combine_chunks().true_count:
        return _unmatched(ledger)
    return query(
        """
        with donors as (
            select hash, min({part: part, position: position}) as place
            from ledger where stored and $reuse group by hash),
        loose as (
            select *, row_number() over (
                partition by hash, stored order by source, row, part, position) as nth
            from ledger
            where $renames and case fate
                when 'absent' then not $append or list_bool_or([
                    source glob input or starts_with(source, input || '/')
                        or (input = '.' and not regexp_matches(source, '^(/|[.][.]/)|://'))
                    for input in $searched::varchar[]])
                when 'fresh' then key is null or rewritten
                else rewritten end),
        renamed as (
            select me.part, me.position, other.key, other.cluster
            from loose me join loose other
            on me.hash = other.hash and me.nth = other.nth and me.stored != other.stored)
        select it.part, it.position, it.id, it.digest, it.source, it.row,
            coalesce(renamed.key, it.key) as key,
            coalesce(renamed.cluster, it.cluster) as cluster,
            if(it.stored and renamed.part is not null, 'replaced', it.fate) as fate,
            it.edited or renamed.part is not null as edited,
            it.rewritten, renamed.part is not null as moved,
            if(it.stored and $reuse, it.part, donors.place.part) as donor_segment,
            if(it.stored and $reuse, it.position, donors.place.position) as donor_position
        from ledger it left join donors using (hash) left join renamed using (part, position)
        """,
        {
            "reuse": rules.reuse_vectors,
            "renames": rules.renames,
            "append": rules.append,
            "searched": list(rules.searched),
        },
        ledger=ledger,
    )


def by_id(ledger: pa.Table, rules: Rules) -> pa.Table:
    return query(
        "select *, (hash(id) % $buckets)::int as bucket from ledger",
        {"buckets": rules.buckets},
        ledger=ledger,
    )


def part_namesakes(ledger: pa.Table) -> pa.Table:
    """An id with other content is an edit, unless either content was found under another id."""
    return query(
        """
        with marked as (
            select * exclude (bucket),
                rewritten and not moved and bool_or(rewritten and moved) over (partition by id)
                    as deserted
            from ledger)
        select * exclude (deserted) replace (
            if(deserted, null, key) as key,
            if(deserted, null, cluster) as cluster,
            if(deserted and fate = 'replaced', 'ousted', fate) as fate,
            edited and not deserted as edited)
        from marked
        """,
        ledger=ledger,
    )


def _unmatched(ledger: pa.Table) -> pa.Table:
    """What `match_content` makes of a bucket without stored rows, such as on a first night."""
    names = [
        "part",
        "position",
        "id",
        "digest",
        "source",
        "row",
        "key",
        "cluster",
        "fate",
        "edited",
        "rewritten",
    ]
    table = ledger.select(names).append_column("moved", pa.repeat(False, len(ledger)))
    table = table.append_column("donor_segment", pa.nulls(len(ledger), pa.int32()))
    return table.append_column("donor_position", pa.nulls(len(ledger), pa.int64()))


def _refuse_two_contents(rows: pa.Table, ledger: pa.Table, rules: Rules) -> None:
    # When appending, a file of the same name in another folder is no edit of the stored one.
    clash = query(
        """
        with firsts as (
            select id, hash, source, row, false as stored from rows where nth = 1
            union all select id, hash, source, row, true from ledger where stored and $folders)
        select id, first.source, first.row, other.source as other_source, other.row as other_row
        from firsts first join rows other using (id)
        where first.hash != other.hash and not (first.stored and first.source = other.source)
        order by other.part, other.position limit 1
        """,
        {"folders": rules.ids == "path" and rules.append},
        rows=rows,
        ledger=ledger,
    )
    for it in clash.to_pylist():
        raise InputError(
            f'The id "{it["id"]}" has two contents: in {place(it["source"], it["row"])} and in '
            f"{place(it['other_source'], it['other_row'])}. "
            "Mend the input, or pass --on-repeat last to keep the later one."
            + ' If these are no ids, pass --id-column "".'
            * (rules.ids == "column")
        )


def _numbered(table: pa.Table) -> pa.Table:
    return table.append_column("position", pa.arange(0, len(table)))
