"""ONNX Runtime sessions, and the cache of the graphs that were built for them."""

import os
import shutil
from pathlib import Path
from typing import Any

import onnxruntime
from filelock import FileLock
from platformdirs import user_cache_path

from unsupervised_core.encoders.base import fingerprint
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.errors import ModelError

# Raise it whenever a graph's result changes: it is part of cache keys and of fingerprints.
GRAPH_VERSION = 1


def open_session(file: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1  # Dask fills the cores
    options.log_severity_level = 4  # errors arrive as exceptions too
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def built_session(
    model: ModelFiles, architecture: str, precision: str, config: Any = None, **shape: int
) -> Any:
    """The model's graph as a function. The first process to need it builds it, and others wait.

    `config` is that of the part to build, if it is not the whole model.
    """
    cache = Path(os.environ.get("UNSUPERVISED_CACHE") or user_cache_path("unsupervised")) / "graphs"
    folder = cache / fingerprint(GRAPH_VERSION, model.revision, architecture, precision, shape)
    try:
        if not folder.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                if not folder.exists():
                    _build(model, architecture, precision, config, shape, folder)
    except OSError as error:
        raise ModelError(
            f"The graph of {model.label} cannot be written to {cache}: {error}. "
            "Set UNSUPERVISED_CACHE to a writable folder."
        ) from None
    try:
        session = open_session(folder / "model.onnx")
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise ModelError(
            f"The graph of {model.label} does not load ({error}). Delete {folder} to rebuild it."
        ) from None
    name = session.get_inputs()[0].name
    return lambda value: session.run(None, {name: value})[0]


def _build(
    model: ModelFiles, architecture: str, precision: str, config: Any, shape: Any, folder: Path
) -> None:
    from unsupervised_core.encoders.graphs import joint, resnet, transformers
    from unsupervised_core.encoders.graphs.graph import Graph

    graph = Graph(eight_bits=precision == "int8")
    build: Any = {"bert": transformers.bert, "dinov2": transformers.dinov2, "resnet": resnet.build}
    build |= {"image_tower": joint.image_tower, "text_tower": joint.text_tower}
    output = build[architecture](model.folder, config or model.read("config.json"), graph, **shape)
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)  # what a killed build left
    partial.mkdir()
    graph.save(output, partial / "model.onnx")
    partial.rename(folder)
