"""The one list of stages."""

from unsupervised_core.stages.carry_over import carry_over, is_unchanged
from unsupervised_core.stages.cluster import cluster
from unsupervised_core.stages.commit import commit
from unsupervised_core.stages.context import Plan, Stage
from unsupervised_core.stages.features import features
from unsupervised_core.stages.inspect import inspect
from unsupervised_core.stages.labels.nightly import labels
from unsupervised_core.stages.match import match
from unsupervised_core.stages.names import names
from unsupervised_core.stages.neighbors import neighbors
from unsupervised_core.stages.read import read
from unsupervised_core.stages.reduce import reduce
from unsupervised_core.stages.report import report
from unsupervised_core.stages.sketch import sketch

STAGES: tuple[Stage, ...] = (
    read,
    match,
    features,
    reduce,
    cluster,
    sketch,
    neighbors,
    inspect,
    names,
    labels,
    report,
    commit,
)


def stages_of(plan: Plan) -> tuple[Stage, ...]:
    return (carry_over, commit) if is_unchanged(plan) else STAGES
