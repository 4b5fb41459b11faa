"""The stage `neighbors`: build or update the index, and the table `neighbors`."""

from dataclasses import replace

from unsupervised_core.context import Context, RunState
from unsupervised_core.engine.tasks import Executor
from unsupervised_core.neighbors.graph import GraphFolders, build_graph, update_graph
from unsupervised_core.neighbors.index import IndexSpec
from unsupervised_core.neighbors.records import StoredGraph, StoredIndex


def neighbors(context: Context, state: RunState) -> RunState:
    job, workspace, features = context.plan.job, context.workspace, state.features
    executor, rows = Executor(context.progress), sum(it.features.rows for it in state.segments)
    spec = IndexSpec(rows, features.dims, features.metric, job.neighbors, job.recall, job.seed)
    folders = GraphFolders(
        workspace.files,
        index=workspace.shared_path("index"),
        scratch=workspace.scratch_path("neighbors"),
        lists=workspace.shared_path("neighbors"),
    )
    if last := context.continued(features, "neighbors", "recall", "seed"):
        lists = last.tables.get("neighbors", ())
        graph = StoredGraph(last.section(StoredIndex), lists, last.counts.recall)
        graph = update_graph(executor, spec, folders, graph, last.segments, state.segments)
    else:
        graph = build_graph(executor, spec, folders, state.segments)
    return replace(
        state.with_sections(graph.index),
        tables={**state.tables, **({"neighbors": graph.tables} if job.neighbors else {})},
        counts=replace(state.counts, recall=graph.recall),
    )
