"""Joint image and text models, such as SigLIP and CLIP, in which words lie near what they describe.

The image tower embeds the items, like any image model. The text tower embeds queries, class names
and the vocabulary of cluster names, always on the CPU. SigLIP, SigLIP 2 at a fixed resolution and
CLIP run on ONNX Runtime, and any other model that has `get_text_features` on PyTorch. A joint
model's settings have `text_tower`, which is that tower's precision.
"""

import string
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unsupervised_core.encoders import models
from unsupervised_core.encoders.base import BatchEncoder, ItemEncoder
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.encoders.sessions import built_session
from unsupervised_core.errors import ModelError
from unsupervised_core.types import Arrays, EncoderSpec

# A config.json leaves out whatever has the default of transformers.
_USUAL = {"num_hidden_layers": 12, "num_attention_heads": 12}
_SIGLIP = _USUAL | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_CLIP = _USUAL | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_DEFAULTS: Mapping[str, Mapping[str, Mapping[str, Any]]] = {
    "siglip": {"vision": _SIGLIP, "text": _SIGLIP | {"max_position_embeddings": 64}},
    "clip": {
        "vision": _CLIP,
        "text": _CLIP | {"max_position_embeddings": 77, "num_attention_heads": 8},
    },
}
_ACTIVATIONS = ("gelu", "gelu_pytorch_tanh", "quick_gelu")


def fits(model: ModelFiles) -> bool:
    """Whether this is a joint model that runs here without PyTorch."""
    return (
        model.read("config.json").get("model_type") in _DEFAULTS
        and all(tower_config(model, it)["hidden_act"] in _ACTIVATIONS for it in ("vision", "text"))
        and all((model.folder / f"{it}.json").is_file() for it in ("tokenizer", "tokenizer_config"))
    )


def tower_config(model: ModelFiles, tower: str) -> dict[str, Any]:
    config = model.read("config.json")
    own = (config.get(f"{tower}_config") or {}) | (config.get(f"{tower}_config_dict") or {})
    return {**_DEFAULTS[config["model_type"]][tower], **own, "model_type": config["model_type"]}


def has_text_tower(model: ModelFiles, precision: str) -> bool:
    """Try it, which also builds its graph before a worker with less memory would have to.

    A captioning model has settings for texts too, and a folder may lack the tokenizer.
    """
    if fits(model):
        return bool(_on_onnx(model, precision))
    if "text_config" not in model.read("config.json") or not model.read("tokenizer_config.json"):
        return False
    try:
        return bool(_on_pytorch(model))
    except ModelError:
        return False


def text_tower(spec: EncoderSpec) -> EncoderSpec:
    """The text tower that belongs to an image encoder. It cuts a text past the model's length."""
    settings = {**spec.settings, "family": "text_tower"}
    return replace(spec, fingerprint=f"{spec.fingerprint} for texts", settings=settings)


def load(spec: EncoderSpec, arrays: Arrays) -> BatchEncoder:
    model = models.find(spec.settings["source"], spec.revision)
    models.check_unchanged(model, spec)
    return _on_onnx(model, spec.settings["text_tower"]) if fits(model) else _on_pytorch(model)


def _on_onnx(model: ModelFiles, precision: str) -> BatchEncoder:
    config, settings = tower_config(model, "text"), model.read("tokenizer_config.json")
    tokenizer = model.tokenizer()
    tokenizer.enable_truncation(length := config["max_position_embeddings"])
    if config["model_type"] == "siglip":  # It was trained with padding, and attends to it.
        pad = settings["pad_token"]
        pad = pad if isinstance(pad, str) else pad["content"]
        tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id(pad))
    run = built_session(model, "text_tower", precision, config)
    # SigLIP was trained without punctuation, but its tokenizer.json keeps the signs /, < and >.
    dropped = string.punctuation * (settings.get("tokenizer_class") == "SiglipTokenizer")

    def encode(text: str) -> Any:
        text = text.translate(dict.fromkeys(map(ord, dropped)))
        ids = tokenizer.encode(text.lower() if settings.get("do_lower_case") else text).ids
        return run(np.array(ids, np.int64)).ravel()

    return ItemEncoder(encode)


def _on_pytorch(model: ModelFiles) -> BatchEncoder:
    from unsupervised_core.encoders.pytorch import SAFE, WEIGHTS

    try:
        import torch
        from transformers import AutoModel, AutoTokenizer

        network = AutoModel.from_pretrained(model.folder, **WEIGHTS, **SAFE)
        tokenizer = AutoTokenizer.from_pretrained(model.folder, **SAFE)
        options = {
            "padding": "max_length" if "siglip" in network.config.model_type else False,
            "max_length": network.config.text_config.max_position_embeddings,
        }
        lock = threading.Lock()  # each call changes the tokenizer's settings

        def encode(text: str) -> Any:
            with lock, torch.inference_mode():
                tokens = tokenizer(text, truncation=True, return_tensors="pt", **options)
                return network.get_text_features(**tokens).pooler_output.ravel().numpy()

        encode("a photo")
    except Exception as error:  # three libraries, each with errors of its own
        raise ModelError(f"{model.source} does not embed texts: {error}") from error
    return ItemEncoder(encode)
