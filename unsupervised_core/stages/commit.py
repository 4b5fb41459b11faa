"""Write the manifest and publish the run."""

from unsupervised_core.stages.context import Context, Draft
from unsupervised_core.stages.labels.nightly import follow
from unsupervised_core.stages.manifest import manifest_of
from unsupervised_core.store.commits import publish
from unsupervised_core.store.integrity import check_listed, listed
from unsupervised_core.store.work import Work


def commit(context: Context, draft: Draft) -> Draft:
    manifest, last = manifest_of(context, draft), context.plan.previous

    def carried(work: Work) -> Work:
        """People may have gone on working while the run was under way."""
        if last and draft.tables["items"] == last.tables["items"]:
            return work
        return draft.work if work == draft.work_seen else follow(context, draft, work)

    # No stage need have read what the run takes over from earlier ones.
    taken = [file for file in listed(manifest) if manifest.run not in file.path]
    check_listed(context.space.files, taken)
    context.space.seal(manifest.builds_on)
    publish(context.space.files, manifest, manifest.builds_on, carried)
    return draft
