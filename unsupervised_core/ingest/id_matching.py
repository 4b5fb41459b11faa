"""The SQL that decides what becomes of each row of the input, and of each stored item.

Each of them has one small entry. Entries that must be joined are shuffled into the same `bucket`,
so every function here sees one bucket and none sees the whole. An entry gets one `status`:

    changed         an input row that must be stored: a new item, or an edited one with its old key
    repeat          an input row whose id and content another row has
    superseded      an input row whose id a later row has, with other cells
    label_conflict  the same, where the later row has another label
    label_passed    the same, where the later row has no label and inherits this row's
    unchanged       a stored row that the input still has, as it was
    absent          a stored row that the input no longer has
    replaced        a stored row whose item goes on in a changed row
    id_reassigned   a stored row whose id has passed to another item

An item of a partition that was not read has two entries, since it also stands for its input row.
Entries are joined by id, and then by content. Where ids can change, as a file's does when it is
renamed, the content decides, and a third join separates the rows that shared nothing but an id.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from unsupervised_core.engine.sql import query
from unsupervised_core.errors import InputError
from unsupervised_core.store.rejects import describe_row

# The statuses that make a row a reject, with the reason that the table `rejects` gives.
REASONS = {
    "repeat": "a repeat of another row",
    "superseded": "a later row has the same id",
    "label_passed": "a later row has the same id",
    "label_conflict": "a later row has the same id and another label",
}


@dataclass(frozen=True)
class MatchRules:
    ids: str  # where they come from, as in a Layout
    append: bool
    last_wins: bool  # among rows of one id
    reuse_vectors: bool
    keep_rows: bool  # whether an unchanged stored row can stay as it is
    renames: bool  # whether an item may have another id in this run
    searched: tuple[str, ...]  # the job's inputs, spelled as the rows' sources are
    label_column: str | None  # if rows that repeat an id can differ in their label
    # Columns whose hash identifies an item in this run, in place of the hash of its content.
    identity_columns: tuple[str, ...]
    skipped: Mapping[str, int]  # as in `RunState`
    order: Mapping[str, int]  # each partition's position in the input, if any is skipped


def hash_prefixes(hashes: pa.ChunkedArray) -> NDArray[np.uint64]:
    """The first 8 of each hash's 16 bytes."""
    whole = hashes.combine_chunks()
    return np.frombuffer(whole.buffers()[1], np.uint64)[2 * whole.offset :: 2][: len(whole)]


def derive_ids(hashes: pa.ChunkedArray) -> pa.Array:
    """A letter, which keeps spreadsheets from reading a number, and 64 bits of the hash.

    The join numbers the rows that share this stem, whether they are equal or collide.
    """
    digits = np.frombuffer(hash_prefixes(hashes).tobytes().hex().encode(), "S16")
    return pa.array(np.char.add(b"i", digits)).cast(pa.string())


def make_entries(rows: pa.Table, part: int, rules: MatchRules, buckets: int) -> pa.Table:
    """Bucket one part's rows by id. `place` orders the rows of the input."""
    return query(
        """
        select $part::int as part, position, stored, key, id, hash, digest, source, row, cluster,
            label, if($reuse, vector_segment, null) as vector_segment,
            source_number * (1::bigint << 40) + if(key is null, 0, row) as place,
            if($derived, split_part(id, '-', 1), id) as stem, (hash(stem) % $buckets)::int as bucket
        from rows, (values (true), (false)) sides(stored)
        where if(stored, key is not null, in_input)
        """,
        {
            "part": part,
            "buckets": buckets,
            "derived": rules.ids == "content",
            "reuse": rules.reuse_vectors,
        },
        rows=rows,
    )


def match_ids(entries: pa.Table, rules: MatchRules, buckets: int) -> pa.Table:
    """Give input rows their ids, and the keys that those ids had. Bucket the result by content.

    `edited` says that any cell of the id's row has changed, and `rewritten` that its content has.
    """
    # Of the rows of one id, the last decides what is stored. Its first exact copy is the one kept.
    rows = query(
        """
        with input as not materialized (select * exclude (id) from entries where not stored),
        repeated as (select stem from input group by stem having count(*) > 1),
        numbered as (
            select *, row_number() over same as nth, digest = last(digest) over same as agrees,
                case when label != last(label ignore nulls) over same then 'label_conflict'
                     when label is not null and last(label) over same is null then 'label_passed'
                     else 'superseded' end as loss
            from input semi join repeated using (stem)
            window same as (partition by stem order by place, part, position
                            rows between unbounded preceding and unbounded following))
        select *, if($derived and nth > 1, stem || '-' || nth, stem) as id,
            $derived or nth = min(nth) filter (agrees) over (partition by stem) as wins
        from numbered
        union all
        select *, 1, true, null, stem, true from input anti join repeated using (stem)
        """,
        {"derived": rules.ids == "content"},
        entries=entries,
    )
    if rules.ids != "content" and not rules.last_wins:
        _refuse_two_contents(rows, entries, rules)
    return query(
        """
        with old as (select * from entries where stored)
        select *, (hash(hash) % $buckets)::int as bucket from (
            select now.part, now.position, now.stored, old.key, now.id, now.hash, now.digest,
                now.source, now.row, old.cluster, null::int as vector_segment,
                case when wins then 'changed' when agrees then 'repeat' else loss end as status,
                coalesce(old.digest != now.digest, false) as edited,
                coalesce(wins and old.hash != now.hash, false) as rewritten
            from rows now left join old using (id)
            where not (wins and $keep and old.digest is not distinct from now.digest)
            union all
            select old.part, old.position, old.stored, old.key, old.id, old.hash, old.digest,
                coalesce(now.source, old.source), coalesce(now.row, old.row), old.cluster,
                old.vector_segment,
                case when now.id is null then 'absent'
                     when $keep and old.digest = now.digest then 'unchanged' else 'replaced' end,
                false, coalesce(old.hash != now.hash, false)
            from old left join (select * from rows where wins) now using (id))
        """,
        {"buckets": buckets, "keep": rules.keep_rows},
        entries=entries,
        rows=rows,
    )


def match_content(entries: pa.Table, rules: MatchRules) -> pa.Table:
    """Find for each row a stored vector of the same content, and for a renamed item its old key.

    When appending, a file that is absent has been renamed only if the job looked where it lay.
    """
    return query(
        """
        with vectors as (
            select hash, min({segment: vector_segment, position: position}) as origin
            from entries where vector_segment is not null group by hash),
        unpaired as (
            select *, row_number() over (
                partition by hash, stored order by source, row, part, position) as nth
            from entries
            where $renames and case status
                when 'absent' then not $append or list_bool_or([
                    source glob input or starts_with(source, input || '/')
                        or (input = '.' and not regexp_matches(source, '^(/|[.][.]/)|://'))
                    for input in $searched::varchar[]])
                when 'changed' then key is null or rewritten
                else rewritten end),
        renamed as (
            select me.part, me.position, other.key, other.cluster
            from unpaired me join unpaired other
            on me.hash = other.hash and me.nth = other.nth and me.stored != other.stored)
        select it.part, it.position, it.id, it.digest, it.source, it.row,
            coalesce(renamed.key, it.key) as key,
            coalesce(renamed.cluster, it.cluster) as cluster,
            if(it.stored and renamed.part is not null, 'replaced', it.status) as status,
            it.edited or renamed.part is not null as edited,
            it.rewritten, renamed.part is not null as moved, it.status != 'absent' as is_read,
            if(it.stored, it.vector_segment, vectors.origin.segment) as vector_segment,
            if(it.stored, it.position, vectors.origin.position) as vector_position
        from entries it left join vectors using (hash) left join renamed using (part, position)
        """,
        {"renames": rules.renames, "append": rules.append, "searched": list(rules.searched)},
        entries=entries,
    )


def separate_reused_ids(entries: pa.Table) -> pa.Table:
    """An id with other content is an edit, unless either content was found under another id."""
    return query(
        """
        with marked as (
            select * exclude (bucket),
                rewritten and not moved and bool_or(rewritten and moved) over (partition by id)
                    as unrelated
            from entries)
        select * exclude (unrelated) replace (
            if(unrelated, null, key) as key,
            if(unrelated, null, cluster) as cluster,
            if(unrelated and status = 'replaced', 'id_reassigned', status) as status,
            edited and not unrelated as edited)
        from marked
        """,
        entries=entries,
    )


def _refuse_two_contents(rows: pa.Table, entries: pa.Table, rules: MatchRules) -> None:
    # When appending, a file of the same name in another folder is no edit of the stored one.
    clash = query(
        """
        with firsts as (
            select id, hash, source, row, false as stored from rows where nth = 1
            union all select id, hash, source, row, true from entries where stored and $folders)
        select id, first.source, first.row, other.source as other_source, other.row as other_row
        from firsts first join rows other using (id)
        where first.hash != other.hash and not (first.stored and first.source = other.source)
        order by other.place, other.part, other.position limit 1
        """,
        {"folders": rules.ids == "path" and rules.append},
        rows=rows,
        entries=entries,
    )
    for it in clash.to_pylist():
        first = describe_row(it["source"], it["row"])
        other = describe_row(it["other_source"], it["other_row"])
        raise InputError(
            f'The id "{it["id"]}" has two contents: in {first} and in {other}. '
            "Mend the input, or pass --on-repeat last to keep the later one."
            + ' If these are no ids, pass --id-column "".'
            * (rules.ids == "column")
        )
