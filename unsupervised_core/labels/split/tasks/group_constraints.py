"""Decide what duplicates decide about sides, before anything is dealt.

An entry is an item: key, hash, "group", cluster, label, segment, position, and its `side` and
`leaks` so far, which are null for a new one. Items that must fare alike share a `node`: a whole
group if all of it is new, and otherwise the equal items of one side.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from unsupervised_core.duplicates.tasks.inputs import places_in
from unsupervised_core.engine.buckets import bucketed
from unsupervised_core.engine.tasks import call, merged
from unsupervised_core.labels.split.kernels import EXCLUDED, OPEN, settle
from unsupervised_core.store.sql import query


def follow_kin(entries: Sequence[Delayed], links: Sequence[Delayed], buckets: int) -> list[Delayed]:
    """The entries, with `new`, `changed`, and a `side` that is OPEN for those still to be dealt.

    Open entries that share a `node` go together, and count for the same `cluster`.
    """
    grouped = [call(_by_groups, it) for it in bucketed(entries, '"group"', buckets)]
    if not links:
        return grouped
    # Only the links and their ends meet in one task. Few items have one.
    joined = merged(_joined, links)
    ends = zip(
        grouped, bucketed([call(_ends, it) for it in links], '"group"', buckets), strict=True
    )
    nodes = merged(_joined, [call(_nodes_at, mine, keys) for mine, keys in ends])
    verdicts = bucketed([call(_by_links, nodes, joined)], '"group"', buckets)
    return [call(_obey, mine, told) for mine, told in zip(grouped, verdicts, strict=True)]


def _by_groups(entries: pa.Table) -> pa.Table:
    """A group's side is that of most of its old members. Its new members follow."""
    return query(
        """
        with shared as (select "group" from entries group by all having count(*) > 1),
        kin as (from entries semi join shared using ("group")),
        votes as (
            select "group", side, count(*) as count from kin
            where side != $excluded and not leaks group by all),
        chosen as (select "group", arg_max(side, (count, side)) as held from votes group by all),
        seen as (
            select *, side is null as new, count(side) over whole = 0 as all_new,
                bool_or(side = $excluded) over (partition by "group", hash) as copies_a_bridge,
                min(key) over (partition by "group", hash, side, leaks) as first_copy,
                min(key) over whole as first, arg_min(cluster, key) over whole as home,
                coalesce(side not in (held, $excluded) and not leaks, false) as outvoted
            from kin left join chosen using ("group") window whole as (partition by "group"))
        select key, "group", if(all_new, first, first_copy) as node,
            if(all_new, home, cluster) as cluster, label, segment, position, new,
            case when not new then side when all_new then $open
                 when copies_a_bridge then $excluded else coalesce(held, $excluded)
            end::tinyint as side,
            coalesce(leaks, false) or outvoted as leaks, new or outvoted as changed
        from seen
        union all
        select key, "group", key, cluster, label, segment, position, side is null,
            coalesce(side, $open)::tinyint, coalesce(leaks, false), side is null
        from entries anti join shared using ("group")
        """,
        {"excluded": EXCLUDED, "open": OPEN},
        entries=entries,
    )


def _joined(*tables: pa.Table) -> pa.Table:
    return pa.concat_tables(tables)


def _ends(links: pa.Table) -> pa.Table:
    return query(
        'select a as key, a_group as "group" from links union select b, b_group from links',
        links=links,
    )


def _nodes_at(entries: pa.Table, ends: pa.Table) -> pa.Table:
    return query(
        """
        select key, "group", node, cluster, new, side, leaks from entries semi join ends using (key)
        """,
        entries=entries,
        ends=ends,
    )


def _by_links(ends: pa.Table, links: pa.Table) -> pa.Table:
    nodes = query("select distinct on (node) * from ends order by node, key", ends=ends)
    places = places_in(nodes, "node", ends["node"])
    pairs = np.stack([places[places_in(ends, "key", links[end])] for end in "ab"], axis=1)
    sides = np.where(nodes["leaks"].to_numpy(), EXCLUDED, nodes["side"].to_numpy().astype(np.int64))
    found = settle(sides, nodes["new"].to_numpy(), pairs)
    columns = {
        "root": nodes["node"].take(found.roots),
        "home": nodes["cluster"].take(found.roots),
        "side": found.sides.astype(np.int8),
        "leaks": found.leaks,
    }
    return pa.table({"group": nodes["group"], "node": nodes["node"], **columns})


def _obey(entries: pa.Table, verdicts: pa.Table) -> pa.Table:
    return query(
        """
        select entries.* replace (
            coalesce(root, node) as node,
            if(told.side = $open, home, cluster) as cluster,
            if(new, coalesce(told.side, entries.side), entries.side) as side,
            entries.leaks or coalesce(told.leaks, false) as leaks,
            changed or coalesce(told.leaks, false) as changed)
        from entries left join verdicts told using (node)
        """,
        {"open": OPEN},
        entries=entries,
        verdicts=verdicts,
    )
