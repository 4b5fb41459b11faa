"""Write the table `map` and the report."""

from unsupervised_core.stages.context import Context, Draft


def report(context: Context, draft: Draft) -> Draft:
    return draft
