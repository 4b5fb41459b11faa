"""Turn a large unlabeled dataset into an organised one.

The public names load on first use, so that a quick command pays only for what it needs.
"""

import os
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

# These libraries report usage unless told otherwise, and read the switch on import. Every worker
# imports this package before it runs a task, so the switches reach workers too.
for _name, _value in {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}.items():
    os.environ.setdefault(_name, _value)

# A table that came over the network may lie at an odd address. Arrow would warn of it on stderr.
os.environ.setdefault("ACERO_ALIGNMENT_HANDLING", "reallocate")

__version__ = version("unsupervised")

if TYPE_CHECKING:
    from unsupervised_core.errors import InputError, UnsupervisedError
    from unsupervised_core.estimators.autoencoder import Autoencoder
    from unsupervised_core.estimators.competitive import CompetitiveLearning
    from unsupervised_core.estimators.kmeans import KMeans
    from unsupervised_core.estimators.neighbors import NeighborIndex
    from unsupervised_core.estimators.voting import KNeighborsClassifier, KNeighborsRegressor
    from unsupervised_core.forgetting.command import forget
    from unsupervised_core.job import Job
    from unsupervised_core.labelling.importing import import_labels
    from unsupervised_core.labelling.picking import pick
    from unsupervised_core.labelling.predicting import predict
    from unsupervised_core.labelling.splitting import split
    from unsupervised_core.pipeline import run
    from unsupervised_core.results import Results, open
    from unsupervised_core.types import Encoder

_HOMES = {
    "Autoencoder": "estimators.autoencoder",
    "CompetitiveLearning": "estimators.competitive",
    "Encoder": "types",
    "InputError": "errors",
    "Job": "job",
    "KMeans": "estimators.kmeans",
    "KNeighborsClassifier": "estimators.voting",
    "KNeighborsRegressor": "estimators.voting",
    "NeighborIndex": "estimators.neighbors",
    "Results": "results",
    "UnsupervisedError": "errors",
    "forget": "forgetting.command",
    "import_labels": "labelling.importing",
    "open": "results",
    "pick": "labelling.picking",
    "predict": "labelling.predicting",
    "run": "pipeline",
    "split": "labelling.splitting",
}
__all__ = [
    "Autoencoder",
    "CompetitiveLearning",
    "Encoder",
    "InputError",
    "Job",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "NeighborIndex",
    "Results",
    "UnsupervisedError",
    "forget",
    "import_labels",
    "open",
    "pick",
    "predict",
    "run",
    "split",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
