"""Build or update the index, and the table `neighbors`."""

from dataclasses import replace

from unsupervised_core.context import Context, Draft
from unsupervised_core.engine.executor import Crew
from unsupervised_core.neighbors.tasks.stored import Graph, Settings, Site, build_graph
from unsupervised_core.neighbors.tasks.update import update_graph


def neighbors(context: Context, draft: Draft) -> Draft:
    job, space, made = context.plan.job, context.space, draft.features
    crew = Crew(progress=context.progress)
    folders = space.shared("index"), space.shared("neighbors"), space.scratch("neighbors")
    site = Site(space.files, *folders)
    settings = Settings(made.dims, made.metric, job.neighbors, job.recall, job.seed)
    if last := context.continued(made, "neighbors", "recall", "seed"):
        graph = Graph(last.index, last.tables.get("neighbors", ()), last.counts.recall)
        graph = update_graph(crew, site, settings, graph, last.segments, draft.segments)
    else:
        graph = build_graph(crew, site, settings, [it.features for it in draft.segments])
    return replace(
        draft,
        index=graph.index,
        tables={**draft.tables, **({"neighbors": graph.tables} if job.neighbors else {})},
        counts=replace(draft.counts, recall=graph.recall),
    )
