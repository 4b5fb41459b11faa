"""The shortcut for a run in which neither the input nor the job has changed.

It needs no workers: it commits the previous run's files again, with a fresh report. Settings that
only say where and when the job runs, such as --workers and --keep, don't count as changes.
"""

from dataclasses import replace
from importlib.metadata import version

from unsupervised_core.clustering.names.given import show_names
from unsupervised_core.clustering.names.vocabulary import keeps_vocabulary
from unsupervised_core.clustering.tables import keep_clusters
from unsupervised_core.context import Context, Plan, RunState, build_manifest
from unsupervised_core.duplicates.records import RULES, Findings
from unsupervised_core.features.embedding import needs_preparation
from unsupervised_core.ingest import checks
from unsupervised_core.ingest.records import Listing
from unsupervised_core.job import OPERATING
from unsupervised_core.labels.records import Work
from unsupervised_core.report.render import write_page
from unsupervised_core.store.commits import head
from unsupervised_core.store.manifest import Manifest
from unsupervised_core.store.workspace import Workspace
from unsupervised_core.types import StoredFile


def is_unchanged(plan: Plan) -> bool:
    """Whether all the stages would only arrive at the last run's tables."""
    last, job = plan.previous, plan.recorded_job
    return bool(
        last
        and plan.dataset.snapshot
        and plan.dataset.snapshot == last.section(Listing).digest
        and plan.keeps_segments
        and not needs_preparation(plan.features)
        and last.section(Findings).rules == RULES
        and plan.head
        and plan.head.section(Work).is_settled
        and not plan.job.refit
        and keeps_vocabulary(plan)
        and last.versions["unsupervised"] == version("unsupervised")
        and all(last.job.get(key) == job[key] for key in job.keys() - {*OPERATING, "refit"})
    )


def carried_state(context: Context) -> RunState:
    """The state of a run that has the last one's items, and no tables yet."""
    last, commit = context.plan.previous, context.plan.head
    assert last
    assert commit
    counts = replace(
        last.counts,
        rows_embedded=0,
        rows_reused=last.counts.items,
        items_new=0,
        items_edited=0,
        items_removed=0,
        remarks={},
    )
    return RunState(
        last.features,
        counts,
        benign_rejects=last.tables["rejects"],  # none of them is new
        next_key=last.next_key,
        segments=last.segments,
        sections=last.sections,
    ).with_sections(commit.section(Work))


def carry_over(context: Context, state: RunState) -> RunState:
    """List the last run's files again."""
    last, state = context.plan.previous, carried_state(context)
    assert last
    checks.check_counts(context, state)
    clustering, tables = keep_clusters(context.workspace, last)
    tables = {**last.tables, **tables, "clusters": _named_clusters(context.workspace, last)}
    state = replace(state, tables=tables).with_sections(clustering)
    rendered = write_page(context.workspace.files, build_manifest(context, state))
    return replace(state, sections=rendered.sections)


def _named_clusters(workspace: Workspace, last: Manifest) -> tuple[StoredFile, ...]:
    """The report shows the names that people have given since the last run."""
    newest = head(workspace.files)
    tables = {**(newest.tables if newest else {}), **last.tables}
    return show_names(workspace.files, workspace.run, tables)["clusters"]
