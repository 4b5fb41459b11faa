"""Sentence-transformers models (Reimers and Gurevych, 2019) on ONNX Runtime.

The graph gives a vector for each token. Pooling, dense layers and normalisation follow in NumPy, as
`sentence_settings` has read them from the model's files.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from unsupervised_core.encoders.base import Embeddings, WindowedEncoder
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.encoders.sentence_settings import activation_of, modules
from unsupervised_core.encoders.sessions import built_session
from unsupervised_core.errors import InputError
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Floats

TOKENS_PER_CALL = 512  # enough rows for the matrix kernels, and few enough to stay in the cache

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


class SentenceEncoder(WindowedEncoder):
    """Windows of equal length share a call. Nothing is padded, so no text can sway another."""

    def __init__(
        self,
        model: ModelFiles,
        settings: Mapping[str, Any],
        run: Callable[[Any], Any] | None = None,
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

    def embed(self, batch: Sequence[str]) -> Embeddings:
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
            step = max(1, TOKENS_PER_CALL // length)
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


def _dense(model: ModelFiles, path: str, residual: bool) -> Callable[[Floats], Floats]:
    from unsupervised_core.encoders.graphs.graph import Weights

    weights, activation = Weights(model.folder / path, "linear"), activation_of(model, path)
    weight, bias = weights["weight"], weights.get("bias", np.float32(0))
    shortcut = weights["residual.weight"] if residual and len(set(weight.shape)) > 1 else None

    def layer(row: Floats) -> Floats:
        # BLAS would order these sums by its number of threads; einsum does not.
        result = ACTIVATIONS[activation](np.einsum("oi,i->o", weight, row) + bias)
        if not residual:
            return result
        return result + (row if shortcut is None else np.einsum("oi,i->o", shortcut, row))

    return layer
