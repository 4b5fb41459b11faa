"""The files in which sentence-transformers saves a model, and which of their settings are known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from unsupervised_core.encoders.models import Model
from unsupervised_core.errors import InputError

MODEL_FILE = "config_sentence_transformers.json"
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Settings that are applied here, or that change no vector.
_HANDLED = {
    "model": "__version__ requirements model_type similarity_fn_name prompts default_prompt_name "
    "truncate_dim",
    "Transformer": "max_seq_length do_lower_case unpad_inputs backend",
    "Pooling": "embedding_dimension word_embedding_dimension include_prompt pooling_mode "
    + " ".join(POOLING_FLAGS),
    "Dense": "in_features out_features bias activation_function use_residual",
    "Normalize": "",
}
# Settings that only the library itself applies, unless they are empty or have these values.
_POOLED = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "Transformer": {
        "transformer_task": "feature-extraction",
        "modality_config": {
            "text": {"method": "forward", "method_output_name": "last_hidden_state"}
        },
        "module_output_name": "token_embeddings",
        **dict.fromkeys(["model_args", "tokenizer_args", "config_args", "tokenizer_name_or_path"]),
        **dict.fromkeys(["model_kwargs", "processor_kwargs", "config_kwargs", "processing_kwargs"]),
        **dict.fromkeys(["query_length", "document_length", "query_expansion"]),
    },
    "Dense": _POOLED,
    "Normalize": _POOLED,
}


def modules(model: Model) -> list[tuple[str, str]]:
    """The class and the folder of each step of the model."""
    return [(step["type"].rpartition(".")[2], step["path"]) for step in model.read("modules.json")]


def transformer_file(model: Model) -> str:
    """Early versions named it after the architecture."""
    found = sorted(file.name for file in model.folder.glob("sentence_*_config.json"))
    usual = "sentence_bert_config.json"
    return found[0] if found and usual not in found else usual


def needs_library(model: Model) -> bool:
    return any(
        value and value != _DEFAULTS[kind][key]
        for kind, _, key, value in _settings(model)
        if key in _DEFAULTS.get(kind, {})
    )


def refuse_unknown(model: Model) -> None:
    """The library passes over a setting that it does not know, and gives other vectors."""
    for kind, file, key, _ in _settings(model):
        if key not in _HANDLED[kind].split() and key not in _DEFAULTS.get(kind, {}):
            raise InputError(
                f'{model.source} has the setting "{key}" in {file}, which is unknown here and may '
                "change its vectors. Remove it if it does not, or export the whole model to an "
                ".onnx file in a folder with only its tokenizer.json, and give that to --features."
            )


def _settings(model: Model) -> Iterator[tuple[str, str, str, Any]]:
    """The module's class, the file, the key and the value of each setting."""
    files = [("model", MODEL_FILE), ("Transformer", transformer_file(model))]
    files += [
        (kind, f"{path}/config.json") for kind, path in modules(model) if kind != "Transformer"
    ]
    for kind, file in files:
        if kind in _HANDLED:
            yield from ((kind, file, key, value) for key, value in model.read(file).items())
