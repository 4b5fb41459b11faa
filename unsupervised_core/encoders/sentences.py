"""Sentence-transformers models (Reimers and Gurevych, 2019): their settings, and how they run.

An ONNX graph gives a vector for each token. Pooling, dense layers and normalisation follow in
NumPy. A model keeps its pooling, dense layers, length, `truncate_dim` and prefix. The prefix is its
default prompt, else its `clustering` prompt, else `query: ` for an E5 model, else its `document`
prompt. A plain transformer gets the mean of its tokens. A setting that only the library applies
makes the model run on PyTorch, and an unknown setting is refused.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from unsupervised_core.encoders.base import Embeddings, WindowedEncoder
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Floats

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

# (texts, tokens, width) -> (texts, width), in the order in which several are joined.
POOLINGS: dict[str, Callable[[Any], Any]] = {
    "cls": lambda x: x[:, 0],
    "max": lambda x: x.max(axis=1),
    "mean": lambda x: x.mean(axis=1),
    "mean_sqrt_len_tokens": lambda x: x.sum(axis=1) / x.shape[1] ** 0.5,
    "weightedmean": lambda x: np.average(x, axis=1, weights=np.arange(1, x.shape[1] + 1)),
    "lasttoken": lambda x: x[:, -1],
}
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {"Tanh": np.tanh, "Identity": np.asarray}


def fits(model: ModelFiles) -> bool:
    """Whether the model runs here without PyTorch."""
    config, order = model.read("config.json"), " ".join(kind for kind, _ in _modules(model))
    return (
        config.get("model_type") in ARCHITECTURES
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and (model.folder / "tokenizer.json").is_file()
        and re.fullmatch("(Transformer Pooling( Dense)*( Normalize)?)?", order) is not None
        and all(_activation(model, path) in ACTIVATIONS for path in _dense_paths(model))
        and not _needs_library(model)
    )


def read_settings(model: ModelFiles) -> dict[str, Any]:
    """How the model's publisher wants a text prepared and its tokens pooled."""
    _refuse_unknown(model)
    steps = dict(_modules(model))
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
    dense = [model.read(f"{path}/config.json") for path in _dense_paths(model)]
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


def _activation(model: ModelFiles, path: str) -> str:
    return model.read(f"{path}/config.json").get("activation_function", "Tanh").rpartition(".")[2]


def _modules(model: ModelFiles) -> list[tuple[str, str]]:
    """The class and the folder of each step of the model."""
    return [(step["type"].rpartition(".")[2], step["path"]) for step in model.read("modules.json")]


def _dense_paths(model: ModelFiles) -> list[str]:
    return [path for kind, path in _modules(model) if kind == "Dense"]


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
    files += [(kind, f"{at}/config.json") for kind, at in _modules(model) if kind != "Transformer"]
    for kind, file in files:
        if kind in _HANDLED:
            yield from ((kind, file, key, value) for key, value in model.read(file).items())


class SentenceEncoder(WindowedEncoder):
    """Windows of equal length share a call. Nothing is padded, so no text can sway another."""

    tokens_per_call = 512  # enough rows for the matrix kernels, and few enough to stay in the cache

    def __init__(
        self, model: ModelFiles, settings: Mapping[str, Any], run: Callable[[Any], Any]
    ) -> None:
        """`run` maps (texts, tokens) ids to a vector for each token, or for each text."""
        super().__init__(settings)
        self._tokenizer: Tokenizer = model.tokenizer()
        self._unpooled = 0
        if settings["prefix"] and not settings["pool_prefix"]:
            special = self._tokenizer.encode(settings["prefix"]).special_tokens_mask
            self._unpooled = len(special) - special[-1]
        self._run = run
        paths = _dense_paths(model)
        residual = settings.get("residual") or [False] * len(paths)
        self._dense = [_dense(model, *layer) for layer in zip(paths, residual, strict=True)]

    def embed(self, batch: Sequence[str]) -> Embeddings:
        found = super().embed([text.strip() for text in batch])
        return replace(found, vectors=found.vectors[:, : self._settings.get("truncate_dim")])

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    def split(self, text: str) -> list[tuple[list[int], int]]:
        return self._windows(self._tokenizer.encode(self._input(text)))

    def _input(self, text: str) -> str:
        text = self._settings["prefix"] + text
        return text.lower() if self._settings["lower_case"] else text

    def _windows(self, tokens: Any) -> list[tuple[list[int], int]]:
        prefix, limit = self._settings["prefix"], self._settings["max_tokens"]
        if len(ids := tokens.ids) <= limit:
            return [(ids, len(ids))]
        # Each window has the special tokens and the prefix, unless that would fill it.
        own = [at for at, sequence in enumerate(tokens.sequence_ids) if sequence is not None]
        offsets, stop = tokens.offsets, own[-1] + 1
        start = next((at for at in own if offsets[at][1] > len(prefix)), stop)
        start = start if start + len(ids) - stop < limit else own[0]
        head, body, tail = ids[:start], ids[start:stop], ids[stop:]
        room = limit - len(head) - len(tail)
        pieces = (body[at : at + room] for at in range(0, len(body), room))
        return [(head + piece + tail, len(piece)) for piece in pieces]

    def embed_windows(self, windows: Sequence[list[int]]) -> Floats:
        by_length: dict[int, list[int]] = defaultdict(list)
        for position, ids in enumerate(windows):
            by_length[len(ids)].append(position)
        rows: dict[int, Floats] = {}
        for length, positions in by_length.items():
            step = max(1, self.tokens_per_call // length)
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                pooled = self._pool(np.array([windows[it] for it in some], np.int64))
                rows.update(zip(some, pooled, strict=True))
        vectors = np.array([rows[position] for position in range(len(windows))], np.float32)
        return unit_rows(vectors) if self._settings["normalize"] else vectors

    def _pool(self, ids: Any) -> Any:
        result = self._run(ids)
        if result.ndim == 2:  # a user's graph that pools by itself
            return result
        tokens = result[:, self._unpooled :]
        return self._project(np.hstack([POOLINGS[it](tokens) for it in self._settings["pooling"]]))

    def _project(self, pooled: Any) -> Any:
        for layer in self._dense:
            pooled = np.array([layer(row) for row in pooled])
        return pooled


def _dense(model: ModelFiles, path: str, residual: bool) -> Callable[[Floats], Floats]:
    from unsupervised_core.encoders.graphs.graph import Weights

    weights, activation = Weights(model.folder / path, "linear"), _activation(model, path)
    weight, bias = weights["weight"], weights.get("bias", np.float32(0))
    shortcut = weights["residual.weight"] if residual and len(set(weight.shape)) > 1 else None

    def layer(row: Floats) -> Floats:
        # BLAS would order these sums by its number of threads; einsum does not.
        result = ACTIVATIONS[activation](np.einsum("oi,i->o", weight, row) + bias)
        if not residual:
            return result
        return result + (row if shortcut is None else np.einsum("oi,i->o", shortcut, row))

    return layer
