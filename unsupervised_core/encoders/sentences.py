"""Sentence-transformers models on ONNX Runtime, with their own pooling, prefix and length."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from unsupervised_core.encoders import sentence_configs
from unsupervised_core.encoders.base import Embedded, unit_rows
from unsupervised_core.encoders.models import Model
from unsupervised_core.encoders.sentence_configs import MODEL_FILE, POOLING_FLAGS, modules
from unsupervised_core.encoders.sessions import built_session
from unsupervised_core.encoders.windows import Windowed
from unsupervised_core.errors import InputError
from unsupervised_core.types import Floats

ARCHITECTURES = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
TOKENS_A_CALL = 512  # enough rows for the matrix kernels, and few enough to stay in the cache
DEFAULT_TOKENS = 512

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


def fits(model: Model) -> bool:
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
        and all(_activation(model, path) in ACTIVATIONS for kind, path in steps if kind == "Dense")
        and not sentence_configs.needs_library(model)
    )


def read_settings(model: Model) -> dict[str, Any]:
    """How the model's publisher wants a text prepared and its tokens pooled."""
    sentence_configs.refuse_unknown(model)
    steps = dict(modules(model))
    pooling = model.read(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if pooling.get(flag)]
    modes = pooling.get("pooling_mode") or flagged or ["mean"]
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := set(modes) - POOLINGS.keys():
        raise InputError(
            f'{model.source} pools its tokens by "{unknown.pop()}", which is unknown here. '
            "Choose another model."
        )
    config, own = model.read("config.json"), model.read(sentence_configs.transformer_file(model))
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


def _prefix(model: Model) -> str:
    config = model.read(MODEL_FILE)
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    # E5's model cards ask for this prefix in clustering, but its files do not record it.
    e5 = "query: " if re.search(r"\be5-(small|base|large)(?!.*instruct)", model.label) else None
    default = (config.get("default_prompt_name") or "").lower()
    wishes = (prompts.get(default), prompts.get("clustering"), e5, prompts.get("document"))
    return next(filter(None, wishes), "")


def _activation(model: Model, path: str) -> str:
    return model.read(f"{path}/config.json").get("activation_function", "Tanh").rpartition(".")[2]


class SentenceEncoder(Windowed):
    """Windows of equal length share a call. Nothing is padded, so no text can sway another."""

    def __init__(
        self, model: Model, settings: Mapping[str, Any], run: Callable[[Any], Any] | None = None
    ) -> None:
        """`run` maps (texts, tokens) ids to vectors, in place of the graph built from weights."""
        super().__init__(settings)
        try:
            self._tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"The tokenizer.json of {model.source} is unusable: {error}."
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._unpooled = 0
        if settings["prefix"] and not settings["pool_prefix"]:
            special = self._tokenizer.encode(settings["prefix"]).special_tokens_mask
            self._unpooled = len(special) - special[-1]
        if run is None:
            session = built_session(model, "bert", settings["precision"])
            run = lambda ids: session.run(None, {"ids": ids})[0]  # noqa: E731
        self._run = run
        paths = [path for kind, path in modules(model) if kind == "Dense"]
        residual = settings.get("residual") or [False] * len(paths)
        self._dense = [_dense(model, *layer) for layer in zip(paths, residual, strict=True)]

    def embed(self, batch: Sequence[str]) -> Embedded:
        found = super().embed([text.strip() for text in batch])
        return replace(found, vectors=found.vectors[:, : self._settings.get("truncate_dim")])

    def split(self, text: str) -> list[tuple[list[int], int]]:
        prefix, limit = self._settings["prefix"], self._settings["max_tokens"]
        text = prefix + text
        tokens = self._tokenizer.encode(text.lower() if self._settings["lower_case"] else text)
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
            step = max(1, TOKENS_A_CALL // length)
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
        pooled = np.hstack([POOLINGS[mode](tokens) for mode in self._settings["pooling"]])
        for layer in self._dense:
            pooled = np.array([layer(row) for row in pooled])
        return pooled


def _dense(model: Model, path: str, residual: bool) -> Callable[[Floats], Floats]:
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
