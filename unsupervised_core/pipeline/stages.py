"""The one list of stages. Each is a function `(Context, RunState) -> RunState`."""

from unsupervised_core.clustering.names.stage import names
from unsupervised_core.clustering.stage import cluster
from unsupervised_core.context import Plan, Stage
from unsupervised_core.duplicates.stage import inspect
from unsupervised_core.features.codes.stage import reduce
from unsupervised_core.features.stage import features
from unsupervised_core.ingest.match import match
from unsupervised_core.ingest.read import read
from unsupervised_core.labels.stage import labels
from unsupervised_core.neighbors.stage import neighbors
from unsupervised_core.pipeline.commit import commit
from unsupervised_core.pipeline.unchanged import carry_over, is_unchanged
from unsupervised_core.profiles.stage import profiles
from unsupervised_core.projection.stage import sketch
from unsupervised_core.report.stage import report
from unsupervised_core.trends.stage import trends

STAGES: tuple[Stage, ...] = (
    read,
    match,
    features,
    reduce,
    neighbors,
    cluster,
    sketch,
    inspect,
    names,
    trends,
    profiles,
    labels,
    report,
    commit,
)
# Before the first, the number of items is a guess. Before the second, it is known.
CHECK_MEMORY_BEFORE = (read, features)


def stages_of(plan: Plan) -> tuple[Stage, ...]:
    return (carry_over, commit) if is_unchanged(plan) else STAGES
