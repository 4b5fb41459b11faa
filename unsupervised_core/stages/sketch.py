"""Start drawing the map."""

from unsupervised_core.stages.context import Context, Draft


def sketch(context: Context, draft: Draft) -> Draft:
    return draft
