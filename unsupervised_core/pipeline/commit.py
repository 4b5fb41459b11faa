"""The last stage: verify the run's files, and publish it together with people's work.

Labels, audits, predictions and splits belong to no run: each commit carries them as one record,
`Work`. The stage `labels` has fitted that record to this run's items. If people have committed more
work since, the same steps are taken again here, so that neither side has to wait for the other.
"""

from collections.abc import Callable
from dataclasses import replace

from unsupervised_core.clustering.names.given import show_names
from unsupervised_core.context import Context, RunState, build_manifest
from unsupervised_core.labels.records import Work
from unsupervised_core.labels.stage import update_work
from unsupervised_core.pipeline.unchanged import is_unchanged
from unsupervised_core.report.records import Page
from unsupervised_core.store.commits import Commit, has_committed, publish
from unsupervised_core.store.files import Files
from unsupervised_core.store.manifest import Manifest, Tables, listed_files, verify_files
from unsupervised_core.store.workspace import erased_meanwhile


def commit(context: Context, state: RunState) -> RunState:
    workspace = context.workspace
    if has_committed(workspace.files, workspace.run, workspace.base):  # This call is a retry.
        return state
    manifest = build_manifest(context, state)
    if not manifest.optional_section(Page):  # The format has this key even with --no-report.
        manifest = manifest.without_section(Page)
    # Perhaps no stage has read the files that this run inherits from earlier ones.
    inherited = [file for file in listed_files(manifest) if manifest.run not in file.path]
    verify_files(workspace.files, inherited)
    workspace.prepare_commit(manifest.builds_on)
    publish_run(workspace.files, manifest, manifest.builds_on, _WorkRebaser(context, state))
    return state


def publish_run(
    files: Files,
    manifest: Manifest,
    base: str | None,
    rebase: Callable[[Work], Work] = lambda work: work,
) -> Commit:
    """Commit a run with the newest labels and cluster names. `rebase` fits those to its items."""

    def contents(parent: Commit | None) -> tuple[Tables, Work]:
        work = rebase(parent.section(Work) if parent else Work())
        names = {"names": parent.tables["names"]} if parent and "names" in parent.tables else {}
        return show_names(files, manifest.run, {**manifest.tables, **names, **work.tables}), work

    return publish(files, manifest, base, contents)


class _WorkRebaser:
    """Fits the work that people have committed since the stage `labels` to this run's items."""

    def __init__(self, context: Context, state: RunState) -> None:
        self._context, self._state = context, state
        self._seen = state.work_base.section(Work) if state.work_base else Work()
        self._rebased = state.section(Work)
        self._has_rebased = False

    def __call__(self, work: Work) -> Work:
        context, state = self._context, self._state
        if work.forgotten != context.plan.forgotten:
            raise erased_meanwhile(context.workspace.files)
        if is_unchanged(context.plan):  # The last run is carried over, and any work fits it.
            return work
        if work == self._seen:
            return self._rebased
        if self._has_rebased and work.predictions == self._seen.predictions:
            # Labels may come faster than predictions can follow, and the run would never commit.
            # The predictions then stay stale, as they are after any import.
            rebased = update_work(context, state, replace(work, predictions=None))
            rebased = replace(rebased, predictions=self._rebased.predictions)
        else:
            rebased = update_work(context, state, work)
        self._seen, self._rebased, self._has_rebased = work, rebased, True
        return rebased
