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
    from unsupervised_core.clustering.estimator import CompetitiveLearning, KMeans
    from unsupervised_core.errors import InputError, UnsupervisedError
    from unsupervised_core.features.codes.estimator import Autoencoder
    from unsupervised_core.forgetting.command import forget
    from unsupervised_core.job import Job
    from unsupervised_core.labels.importing.command import import_labels
    from unsupervised_core.labels.leave_out import leave_out
    from unsupervised_core.labels.pick.command import pick
    from unsupervised_core.labels.predict.command import predict
    from unsupervised_core.labels.predict.estimator import KNeighborsClassifier, KNeighborsRegressor
    from unsupervised_core.labels.split.command import split
    from unsupervised_core.modalities import Modality, Trait, register_modality
    from unsupervised_core.neighbors.estimator import NeighborIndex
    from unsupervised_core.pipeline.reshape import merge_clusters, split_cluster, undo_reshape
    from unsupervised_core.pipeline.results import Results, open
    from unsupervised_core.pipeline.run import run
    from unsupervised_core.sources import Partition, Source, register_source
    from unsupervised_core.types import Encoder

_MODULES = {
    "Autoencoder": "features.codes.estimator",
    "CompetitiveLearning": "clustering.estimator",
    "Encoder": "types",
    "InputError": "errors",
    "Job": "job",
    "KMeans": "clustering.estimator",
    "KNeighborsClassifier": "labels.predict.estimator",
    "KNeighborsRegressor": "labels.predict.estimator",
    "Modality": "modalities",
    "NeighborIndex": "neighbors.estimator",
    "Partition": "sources",
    "Results": "pipeline.results",
    "Source": "sources",
    "Trait": "modalities",
    "UnsupervisedError": "errors",
    "forget": "forgetting.command",
    "import_labels": "labels.importing.command",
    "leave_out": "labels.leave_out",
    "merge_clusters": "pipeline.reshape",
    "open": "pipeline.results",
    "pick": "labels.pick.command",
    "predict": "labels.predict.command",
    "register_modality": "modalities",
    "register_source": "sources",
    "run": "pipeline.run",
    "split": "labels.split.command",
    "split_cluster": "pipeline.reshape",
    "undo_reshape": "pipeline.reshape",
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
    "Modality",
    "NeighborIndex",
    "Partition",
    "Results",
    "Source",
    "Trait",
    "UnsupervisedError",
    "forget",
    "import_labels",
    "leave_out",
    "merge_clusters",
    "open",
    "pick",
    "predict",
    "register_modality",
    "register_source",
    "run",
    "split",
    "split_cluster",
    "undo_reshape",
]


def __dir__() -> list[str]:
    return list(__all__)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
