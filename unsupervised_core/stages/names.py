"""Name the clusters."""

from unsupervised_core.stages.context import Context, Draft


def names(context: Context, draft: Draft) -> Draft:
    return draft
