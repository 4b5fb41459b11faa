"""Sentence-transformers models on ONNX Runtime, with their own pooling, prefix and length."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from unsupervised_core.encoders.base import Embedded, Reporting, unit_rows
from unsupervised_core.encoders.models import Model
from unsupervised_core.encoders.sessions import built_session
from unsupervised_core.errors import InputError
from unsupervised_core.types import Floats

ARCHITECTURES = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
TOKENS_A_CALL = 512  # enough rows for the matrix kernels, and few enough to stay in the cache
CHARACTERS_A_TOKEN = 64  # far above any real mean, so a huge text need not be tokenised whole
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


def modules(model: Model) -> list[tuple[str, str]]:
    """The class and the folder of each step of the model."""
    return [(step["type"].rpartition(".")[2], step["path"]) for step in model.read("modules.json")]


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
    )


def read_settings(model: Model) -> dict[str, Any]:
    """How the model's publisher wants a text prepared and its tokens pooled."""
    steps = dict(modules(model))
    pooling = model.read(f"{steps['Pooling']}/config.json") if "Pooling" in steps else {}
    modes = pooling.get("pooling_mode") or [
        mode
        for mode in POOLINGS
        if any(pooling.get(f"pooling_mode_{mode}{end}") for end in ("", "_token", "_tokens"))
    ]
    config, own = model.read("config.json"), model.read("sentence_bert_config.json")
    positions = config.get("max_position_embeddings", DEFAULT_TOKENS)
    if config.get("model_type") in ("mpnet", "roberta", "xlm-roberta"):
        positions -= config["pad_token_id"] + 1
    limit = own.get("max_seq_length") or model.read("tokenizer_config.json").get("model_max_length")
    return {
        "prefix": _prefix(model),
        "lower_case": own.get("do_lower_case", False),
        "max_tokens": int(min(limit or positions, positions)),
        "pooling": [modes] if isinstance(modes, str) else modes or ["mean"],
        "pool_prefix": pooling.get("include_prompt", True),
        "normalize": "Normalize" in steps,
    }


def _prefix(model: Model) -> str:
    config = model.read("config_sentence_transformers.json")
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    # E5's model cards ask for this prefix in clustering, but its files do not record it.
    e5 = "query: " if re.search(r"\be5-(small|base|large)(?!.*instruct)", model.label) else None
    default = (config.get("default_prompt_name") or "").lower()
    wishes = (prompts.get(default), prompts.get("clustering"), e5, prompts.get("document"))
    return next(filter(None, wishes), "")


def _activation(model: Model, path: str) -> str:
    return model.read(f"{path}/config.json").get("activation_function", "Tanh").rpartition(".")[2]


class SentenceEncoder(Reporting):
    """Texts of equal length share a call. Nothing is padded, so no text can sway another."""

    def __init__(
        self, model: Model, settings: Mapping[str, Any], run: Callable[[Any], Any] | None = None
    ) -> None:
        """`run` maps (texts, tokens) ids to vectors, in place of the graph built from weights."""
        self._settings = settings
        try:
            self._tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(
                f"The tokenizer.json of {model.source} is unusable: {error}."
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(settings["max_tokens"])
        self._unpooled = 0
        if settings["prefix"] and not settings["pool_prefix"]:
            special = self._tokenizer.encode(settings["prefix"]).special_tokens_mask
            self._unpooled = len(special) - special[-1]
        if run is None:
            session = built_session(model, "bert", settings["precision"])
            run = lambda ids: session.run(None, {"ids": ids})[0]  # noqa: E731
        self._run = run
        self._dense = [_dense(model, path) for kind, path in modules(model) if kind == "Dense"]

    def embed(self, batch: Sequence[str]) -> Embedded:
        limit = self._settings["max_tokens"]
        characters = limit * CHARACTERS_A_TOKEN
        by_length: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        cut = 0
        for position, whole in enumerate(batch):
            text = self._settings["prefix"] + whole.strip()[:characters]
            tokens = self._tokenizer.encode(text.lower() if self._settings["lower_case"] else text)
            cut += bool(tokens.overflowing) or len(whole) > characters
            by_length[len(tokens)].append((position, tokens.ids))
        rows: dict[int, Floats] = {}
        for length, texts in by_length.items():
            step = max(1, TOKENS_A_CALL // length)
            for start in range(0, len(texts), step):
                positions, ids = zip(*texts[start : start + step], strict=True)
                rows.update(zip(positions, self._pool(np.array(ids, np.int64)), strict=True))
        vectors = np.array([rows[position] for position in range(len(batch))], np.float32)
        if self._settings["normalize"]:
            vectors = unit_rows(vectors)
        return Embedded(vectors, counts={f"texts cut at {limit} tokens": cut})

    def _pool(self, ids: Any) -> Any:
        result = self._run(ids)
        if result.ndim == 2:  # a user's graph that pools by itself
            return result
        tokens = result[:, self._unpooled :]
        pooled = np.hstack([POOLINGS[mode](tokens) for mode in self._settings["pooling"]])
        for layer in self._dense:
            pooled = np.array([layer(row) for row in pooled])
        return pooled


def _dense(model: Model, path: str) -> Callable[[Floats], Floats]:
    from unsupervised_core.encoders.graphs.graph import Weights

    weights, activation = Weights(model.folder / path, "linear"), _activation(model, path)
    weight, bias = weights["weight"], weights.get("bias", np.float32(0))
    # BLAS would order this sum by its number of threads; einsum does not.
    return lambda row: ACTIVATIONS[activation](np.einsum("oi,i->o", weight, row) + bias)
