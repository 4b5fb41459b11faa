"""Write the manifest and publish the run."""

from dataclasses import replace

from unsupervised_core.context import Context, Draft
from unsupervised_core.draft_manifest import manifest_of
from unsupervised_core.labels.stage import follow
from unsupervised_core.store.commits import publish
from unsupervised_core.store.integrity import check_listed, listed
from unsupervised_core.store.work import Work
from unsupervised_core.store.workspace import erased_meanwhile


def commit(context: Context, draft: Draft) -> Draft:
    manifest = manifest_of(context, draft)
    # No stage need have read what the run takes over from earlier ones.
    taken = [file for file in listed(manifest) if manifest.run not in file.path]
    check_listed(context.space.files, taken)
    context.space.seal(manifest.builds_on)
    publish(context.space.files, manifest, manifest.builds_on, _Carrier(context, draft))
    return draft


class _Carrier:
    """Fits the work that people have committed while the run was under way to its items."""

    def __init__(self, context: Context, draft: Draft) -> None:
        self._context, self._draft = context, draft
        self._seen, self._fitted = draft.work_seen, draft.work
        self._is_pressed = False

    def __call__(self, work: Work) -> Work:
        context, draft, last = self._context, self._draft, self._context.plan.previous
        if work.forgotten != context.plan.work.forgotten:
            raise erased_meanwhile(context.space.files)
        if last and draft.tables["items"] == last.tables["items"]:
            return work
        if work == self._seen:
            return self._fitted
        if self._is_pressed and work.predictions == self._seen.predictions:
            # Labels may come faster than predictions can follow, and the run would never commit.
            # They lag then, as after any import.
            fitted = follow(context, draft, replace(work, predictions=None))
            fitted = replace(fitted, predictions=self._fitted.predictions)
        else:
            fitted = follow(context, draft, work)
        self._seen, self._fitted, self._is_pressed = work, fitted, True
        return fitted
