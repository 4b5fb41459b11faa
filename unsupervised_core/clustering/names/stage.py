"""Name the clusters: add `name`, `auto_name` and `terms` to the table `clusters`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from unsupervised_core.clustering.names import tasks as traits
from unsupervised_core.clustering.names.kernels import TERMS, choose
from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.tasks import call, share
from unsupervised_core.features.embedding import cleaner_of
from unsupervised_core.store.commits import head
from unsupervised_core.store.named import given_names, with_names


def names(context: Context, draft: Draft) -> Draft:
    files, last = context.space.files, context.plan.previous
    [file] = draft.tables["clusters"]
    clusters = files.read_table(file).sort_by("cluster")
    ids, sizes = clusters["cluster"].to_numpy(), clusters["size"].to_numpy()
    terms: list[list[str]] = [[] for _ in ids]
    if traits.can_describe(draft.features.layout):
        before: dict[int, list[str]] = {}
        for old in last.tables["clusters"] if last else ():
            rows = files.read_table(old, ["cluster", "terms"]).to_pylist()
            before |= {row["cluster"]: row["terms"] for row in rows}
        cleaner = cleaner_of(files, draft.features)
        census = share(traits.Census(files, draft.features.layout, ids, sizes, cleaner))
        samples = [
            call(traits.sample, census, segment.content, assigned)
            for segment, assigned in zip(draft.segments, draft.assigned, strict=True)
        ]
        terms = call(_choose, census, before, *samples).compute()

    automatic = pa.array(_spell(ids.tolist(), terms), pa.string())
    clusters = clusters.add_column(1, "name", automatic).append_column("auto_name", automatic)
    clusters = clusters.append_column("terms", pa.array(terms, pa.list_(pa.string())))
    # The commit shows the names that people have given by then. The report needs them now.
    newest = head(files)
    clusters = with_names(clusters, given_names(files, newest.tables if newest else {}))
    written = files.write_table(context.space.own("clusters/00000.parquet"), clusters)
    return replace(draft, tables={**draft.tables, "clusters": (written,)})


def _choose(
    census: traits.Census, before: Mapping[int, list[str]], *samples: pa.Table | None
) -> list[list[str]]:
    ranked = traits.rank(census, *samples)
    lasts = [before.get(cluster, []) for cluster in census.ids.tolist()]
    terms = [choose(found, last) for found, last in zip(ranked, lasts, strict=True)]
    # Clusters that would share a name get one more term each.
    uses = Counter(map(frozenset, terms))
    return [
        choose(found, [], TERMS + 1) if uses[frozenset(chosen)] > 1 else chosen
        for found, chosen in zip(ranked, terms, strict=True)
    ]


def _spell(ids: list[int], terms: list[list[str]]) -> list[str]:
    """Of the clusters that still share a name, all but the oldest have their id added."""
    owners: dict[str, int] = {}
    spelled = [", ".join(it) or f"Cluster {at}" for at, it in zip(ids, terms, strict=True)]
    return [
        name if owners.setdefault(name, cluster) == cluster else f"{name} ({cluster})"
        for cluster, name in zip(ids, spelled, strict=True)
    ]
