"""A published model: which engine runs it, and at what precision.

BERT and its relatives, DINOv2, ResNet, SigLIP and CLIP run on ONNX Runtime, by default with 8-bit
weights and dynamically quantised activations. Any model but the built-in ones is first tried both
ways on a few fixed inputs, and runs in float32 if 8 bits move its vectors too far. Other
architectures run on PyTorch, as all do on a GPU. Code from a model's repository and pickled
weights are never loaded.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unsupervised_core.encoders import images, joint, models, sentences
from unsupervised_core.encoders.base import BatchEncoder, fingerprint, probe_items
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.encoders.sessions import GRAPH_VERSION, built_session
from unsupervised_core.engine import devices
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Arrays, EncoderSpec, Kind

# 8 bits hold where the probes' vectors, less their mean, keep this cosine to float32's.
AGREEMENT = 0.97
# The default image encoder's fast form: the same view in 14 by 14 patches instead of 16 by 16.
# It runs a third faster, and clusters nearly as well (docs/performance.md).
FEWER_PATCHES = {"crop": [196, 196]}
# Roughly, the items that a core embeds in a second times the model's number of weights.
THROUGHPUT = {"text": 1e10, "image": 3.5e8}


def kind_of(model: ModelFiles) -> Kind:
    config = model.read("config.json")
    is_visual = "pretrained_cfg" in config or "num_channels" in config or "vision_config" in config
    return "image" if is_visual else "text"


def describe(name: str, model: ModelFiles, precision: str, measured: bool) -> EncoderSpec:
    """Build what the model needs. `measured` says that 8 bits are known to suit it."""
    _refuse_code(model)
    kind = kind_of(model)
    reader = sentences if kind == "text" else images
    settings: dict[str, Any] = {"family": "pretrained", "kind": kind, "precision": "float32"}
    settings |= {"engine": "onnx" if reader.fits(model) or joint.fits(model) else "torch"}
    if kind == "text" or settings["engine"] == "onnx":
        settings |= reader.read_settings(model)
    if kind == "image":
        settings |= images.framing(settings, precision)
    if precision == "auto" and settings["engine"] == "onnx":
        quantised = settings | {"precision": "int8"}
        if name == "dinov2":
            quantised |= FEWER_PATCHES | {"smoothed": True}
        if measured or _agreement(model, quantised, settings) >= AGREEMENT:
            settings = quantised
    dims = open_model(model, settings).encode(probe_items(kind)[:1]).shape[1]
    how = "in 8 bits" if settings["precision"] == "int8" else "in float32"
    how += " on PyTorch" if settings["engine"] == "torch" else ""
    how += f', with the prefix "{settings["prefix"]}"' if settings.get("prefix") else ""
    derived = {"source": model.source}  # These change no item's vector.
    for_words = settings["precision"] if measured else "float32"  # So few are not worth a trial.
    if joint.has_text_tower(model, for_words):
        derived["text_tower"] = for_words
    return EncoderSpec(
        name=name,
        description=f"{model.label} {how}",
        metric="cosine",
        fingerprint=fingerprint(GRAPH_VERSION, model.revision, settings),
        dims=dims,
        task_rows=2 ** int(np.clip(np.rint(np.log2(THROUGHPUT[kind] / model.weights)), 2, 12)),
        revision=model.revision,
        settings=settings | derived,
    )


def load(spec: EncoderSpec, arrays: Arrays) -> BatchEncoder:
    model = models.find(spec.settings["source"], spec.revision)
    models.check_unchanged(model, spec)
    return open_model(model, spec.settings)


def open_model(model: ModelFiles, settings: Mapping[str, Any]) -> BatchEncoder:
    if settings["engine"] == "torch" or devices.current():
        from unsupervised_core.encoders import pytorch

        _refuse_code(model)
        return pytorch.open_model(model, settings)
    if settings["kind"] == "text":
        run = built_session(model, "bert", settings["precision"])
        return sentences.SentenceEncoder(model, settings, run)
    architecture, side = model.read("config.json")["model_type"], settings["crop"][0]
    config, options = None, {"smoothed": True} if settings.get("smoothed") else {}
    if joint.fits(model):
        architecture, config = "image_tower", joint.tower_config(model, "vision")
    run = built_session(model, architecture, settings["precision"], config, side=side, **options)
    return images.image_encoder(settings, run)


def _agreement(model: ModelFiles, quantised: Mapping[str, Any], exact: Mapping[str, Any]) -> float:
    values = probe_items(quantised["kind"])
    rough, true = (open_model(model, settings).encode(values) for settings in (quantised, exact))
    # Some models crowd all vectors into a narrow cone, where any plain cosine is high.
    mean = true.mean(axis=0)
    return float((unit_rows(rough - mean) * unit_rows(true - mean)).sum(axis=1).mean())


def _refuse_code(model: ModelFiles) -> None:
    steps = model.read("modules.json")
    foreign = any(not step["type"].startswith("sentence_transformers.") for step in steps)
    if foreign or "auto_map" in model.read("config.json"):
        raise InputError(
            f"{model.source} needs code from its own repository, which is never run. "
            "Export it to an .onnx file for --features, or choose another model."
        )
    for step in steps:
        folder = model.folder / step["path"]
        weighted = step["type"].endswith("Dense") or any(folder.rglob("*.bin"))
        if weighted and not any(folder.glob("model*.safetensors")):
            raise InputError(
                f"{model.source} has no safetensors for its step {step['path']}, and pickled "
                "weights are never loaded. Save it again with a current sentence-transformers."
            )
