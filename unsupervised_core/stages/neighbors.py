"""Build the index, and write the table `neighbors`."""

from dataclasses import replace

from unsupervised_core.blocks.index.stored import Graph, build_graph
from unsupervised_core.stages.context import Context, Draft


def neighbors(context: Context, draft: Draft) -> Draft:
    job, last, space = context.plan.job, context.plan.previous, context.space
    if last and draft.repeats_run(last, job, "neighbors", "recall"):
        graph = Graph(last.index, last.tables.get("neighbors", ()), last.counts.recall or 0.0)
    else:
        graph = build_graph(
            space.files,
            [segment.features for segment in draft.segments],
            dims=draft.features.dims,
            metric=draft.features.metric,
            n_neighbors=job.neighbors,
            recall=job.recall,
            seed=job.seed,
            index_folder=space.shared("index"),
            table_folder=space.shared("neighbors"),
            scratch_folder=space.scratch("neighbors"),
            progress=context.progress,
        )
    return replace(
        draft,
        index=graph.index,
        tables={**draft.tables, **({"neighbors": graph.tables} if job.neighbors else {})},
        counts=replace(draft.counts, recall=graph.recall if job.neighbors else None),
    )
