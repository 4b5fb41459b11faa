"""Reads the files in which sentence-transformers saves a model.

A model keeps its pooling, dense layers, length, `truncate_dim` and prefix. The prefix is its
default prompt, else its `clustering` prompt, else `query: ` for an E5 model, else its `document`
prompt. A plain transformer gets the mean of its tokens. A setting that only the library applies
makes the model run on PyTorch, and an unknown setting is refused.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.errors import InputError

ARCHITECTURES = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
DEFAULT_TOKENS = 512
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


def fits(model: ModelFiles) -> bool:
    """Whether the model runs here without PyTorch."""
    config, steps = model.read("config.json"), modules(model)
    order = " ".join(kind for kind, _ in steps)
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and (model.folder / "tokenizer.json").is_file()
        and re.fullmatch("(Transformer Pooling( Dense)*( Normalize)?)?", order) is not None
        and all(
            activation_of(model, path) in ("Tanh", "Identity")
            for kind, path in steps
            if kind == "Dense"
        )
        and not _needs_library(model)
    )


def read_settings(model: ModelFiles) -> dict[str, Any]:
    """How the model's publisher wants a text prepared and its tokens pooled."""
    _refuse_unknown(model)
    steps = dict(modules(model))
    pooling = model.read(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if pooling.get(flag)]
    modes = pooling.get("pooling_mode") or flagged or ["mean"]
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := set(modes) - set(POOLING_FLAGS.values()):
        raise InputError(
            f'{model.source} pools its tokens by "{unknown.pop()}", which is unknown here. '
            "Choose another model."
        )
    config, own = model.read("config.json"), model.read(_transformer_file(model))
    positions = config.get("max_position_embeddings", DEFAULT_TOKENS)
    if config.get("model_type") in ("mpnet", "roberta", "xlm-roberta"):
        positions -= config["pad_token_id"] + 1
    limit = own.get("max_seq_length") or model.read("tokenizer_config.json").get("model_max_length")
    settings = {
        "prefix": _prefix(model),
        "lower_case": own.get("do_lower_case", False),
        "max_tokens": int(min(limit or positions, positions)),
        "pooling": modes,
        "pool_prefix": pooling.get("include_prompt", True),
        "normalize": "Normalize" in steps,
    }
    # Absent unless set, so that the fingerprint of every other model stays as its stores have it.
    dense = [model.read(f"{path}/config.json") for kind, path in modules(model) if kind == "Dense"]
    if any(residual := [bool(it.get("use_residual")) for it in dense]):
        settings["residual"] = residual
    if dims := model.read(MODEL_FILE).get("truncate_dim"):
        settings["truncate_dim"] = dims
    return settings


def _prefix(model: ModelFiles) -> str:
    config = model.read(MODEL_FILE)
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    # E5's model cards ask for this prefix in clustering, but its files do not record it.
    e5 = "query: " if re.search(r"\be5-(small|base|large)(?!.*instruct)", model.label) else None
    default = (config.get("default_prompt_name") or "").lower()
    wishes = (prompts.get(default), prompts.get("clustering"), e5, prompts.get("document"))
    return next(filter(None, wishes), "")


def activation_of(model: ModelFiles, path: str) -> str:
    return model.read(f"{path}/config.json").get("activation_function", "Tanh").rpartition(".")[2]


def modules(model: ModelFiles) -> list[tuple[str, str]]:
    """The class and the folder of each step of the model."""
    return [(step["type"].rpartition(".")[2], step["path"]) for step in model.read("modules.json")]


def _transformer_file(model: ModelFiles) -> str:
    """Early versions named it after the architecture."""
    found = sorted(file.name for file in model.folder.glob("sentence_*_config.json"))
    usual = "sentence_bert_config.json"
    return found[0] if found and usual not in found else usual


def _needs_library(model: ModelFiles) -> bool:
    return any(
        value and value != _DEFAULTS[kind][key]
        for kind, _, key, value in _settings(model)
        if key in _DEFAULTS.get(kind, {})
    )


def _refuse_unknown(model: ModelFiles) -> None:
    """The library passes over a setting that it does not know, and gives other vectors."""
    for kind, file, key, _ in _settings(model):
        if key not in _HANDLED[kind].split() and key not in _DEFAULTS.get(kind, {}):
            raise InputError(
                f'{model.source} has the setting "{key}" in {file}, which is unknown here and may '
                "change its vectors. Remove it if it does not, or export the whole model to an "
                ".onnx file in a folder with only its tokenizer.json, and give that to --features."
            )


def _settings(model: ModelFiles) -> Iterator[tuple[str, str, str, Any]]:
    """The module's class, the file, the key and the value of each setting."""
    files = [("model", MODEL_FILE), ("Transformer", _transformer_file(model))]
    files += [
        (kind, f"{path}/config.json") for kind, path in modules(model) if kind != "Transformer"
    ]
    for kind, file in files:
        if kind in _HANDLED:
            yield from ((kind, file, key, value) for key, value in model.read(file).items())
