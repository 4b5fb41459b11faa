"""The graphs of BERT (Devlin et al., 2019), its relatives, and DINOv2 (Oquab et al., 2023).

Their layers work on a (rows, width) matrix with a row for each token.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unsupervised_core.encoders.graphs.graph import FUSED, Graph, Parameters, Weights, quantise
from unsupervised_core.types import Floats

# GELU never falls below -0.17, so its output needs few of the 256 levels below zero.
GELU_FLOOR = 0.1701
GELU_ZERO = 12


class TransformerLayers:
    """Adds attention and feed-forward layers to a graph, in float32 or in 8 bits.

    Where a call holds several items, each row is rounded on a scale of its own, so that no
    item depends on another. A single item has one scale, which ONNX Runtime applies for free.
    """

    def __init__(
        self, graph: Graph, epsilon: float, one_item: bool, activation: str = "gelu"
    ) -> None:
        self._graph, self._epsilon, self._one_item = graph, epsilon, one_item
        self._activation = activation  # a form of GELU, as a config.json calls it
        self._rounded: dict[str, Sequence[Any]] = {}
        self._zeros: dict[int, str] = {}

    def norm(self, x: str, layer: Parameters) -> str:
        # Not the fused SkipLayerNormalization, which takes eight times as long.
        return self._graph.op("LayerNormalization", x, *layer, epsilon=self._epsilon)

    def attend(
        self,
        queries: str,
        x: str,
        shape: Any,
        projections: Sequence[Parameters],
        heads: int,
        offsets: str = "",
    ) -> str:
        """Attention from the rows `queries` to the rows `x`, cut by `shape` into items."""
        op = self._graph.op
        query, (key, _), (value, value_bias), (mix, mix_bias) = projections
        # The key's bias cancels in the softmax, and the value's passes through it unchanged.
        mix_bias = mix_bias + np.einsum("oi,i->o", mix, value_bias)
        parts = self._dense(queries, *query), self._dense(x, key), self._dense(x, value)
        inputs = (*(op("Reshape", part, shape) for part in parts), "", "", offsets)
        mixed = op("MultiHeadAttention", *inputs, num_heads=heads, domain=FUSED)
        return self._dense(op("Reshape", mixed, [-1, len(value)]), mix, mix_bias)

    def feed_forward(self, x: str, widen: Parameters, narrow: Parameters) -> str:
        if self._activation == "quick_gelu":
            wide = self._graph.op("QuickGelu", self._dense(x, *widen), domain=FUSED)
        else:
            # GELU's tanh form costs half as much, and its error of 0.0005 vanishes in 8 bits.
            is_exact = self._activation == "gelu" and not self._graph.eight_bits
            gelu = "BiasGelu" if is_exact else "FastGelu"
            wide = self._graph.op(gelu, self._dense(x, widen[0]), widen[1], domain=FUSED)
        return self._dense(wide, *narrow, after_gelu=True)

    def _dense(
        self, x: str, weight: Floats, bias: Floats | None = None, after_gelu: bool = False
    ) -> str:
        op = self._graph.op
        if not self._graph.eight_bits:
            return op("Gemm", x, weight.T, "" if bias is None else bias)
        if x not in self._rounded:
            self._rounded[x] = self._round(x, after_gelu)
        levels, step, zero = self._rounded[x]
        rounded, scale = quantise(weight.T)
        inputs = levels, rounded, step, scale, zero
        if bias is not None and self._one_item:
            return op("MatMulIntegerToFloat", *inputs, "", bias, domain=FUSED)
        # The operator would add a bias before it applies the steps of single rows.
        y = op("MatMulIntegerToFloat", *inputs, domain=FUSED)
        return y if bias is None else op("Add", y, bias)

    def _round(self, x: str, after_gelu: bool) -> Sequence[Any]:
        """The activations in 8 bits: levels, step and zero, for (levels - zero) * step."""
        op = self._graph.op
        if self._one_item:
            return self._graph.ops(3, "DynamicQuantizeLinear", x)
        zero = GELU_ZERO if after_gelu else 128
        peak = op("ReduceMax", x if after_gelu else op("Abs", x), [1])
        step = op("Mul", peak, np.float32(1 / (255 - zero)))
        if after_gelu:
            step = op("Max", step, np.float32(GELU_FLOOR / zero))
        steps = op("Reshape", step, [-1])
        if zero not in self._zeros:  # every layer has the same rows
            self._zeros[zero] = op("Expand", np.uint8(zero), op("Shape", steps))
        levels = op("QuantizeLinear", x, steps, self._zeros[zero], axis=0)
        return levels, step, np.uint8(zero)


class LayerNames(NamedTuple):
    """What an architecture calls the parts of a layer."""

    prefix: str
    layer: str = "encoder.layer"
    attention: tuple[str, ...] = (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    )
    mix: str = "attention.output.dense"
    first_norm: str = "attention.output.LayerNorm"
    widen: str = "intermediate.dense"
    narrow: str = "output.dense"
    second_norm: str = "output.LayerNorm"


NAMES = {
    "bert": LayerNames("bert"),
    "roberta": LayerNames("roberta"),
    "xlm-roberta": LayerNames("roberta"),
    "mpnet": LayerNames(
        "mpnet",
        attention=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        mix="attention.attn.o",
        first_norm="attention.LayerNorm",
    ),
    "distilbert": LayerNames(
        "distilbert",
        "transformer.layer",
        ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        *("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
    ),
}


def bert(folder: Path, config: Mapping[str, Any], graph: Graph) -> str:
    """The token ids of equally long texts in, a vector for each token out."""
    names = NAMES[config["model_type"]]
    weights = Weights(folder, names.prefix)
    heads = config.get("num_attention_heads") or config["n_heads"]
    layers = TransformerLayers(graph, config.get("layer_norm_eps", 1e-12), one_item=False)
    first = 0 if config["model_type"] in ("bert", "distilbert") else config["pad_token_id"] + 1
    positions = weights["embeddings.position_embeddings.weight"][first:]
    if (segments := weights.get("embeddings.token_type_embeddings.weight")) is not None:
        positions = positions + segments[0]

    ids = graph.input("ids", np.int64, ["texts", "tokens"])
    tokens = graph.op("Shape", ids, start=1)
    x = graph.op("Gather", weights["embeddings.word_embeddings.weight"], ids)
    x = graph.op("Add", x, graph.op("Slice", positions, [0], tokens))
    shape = graph.op("Shape", x)
    x = graph.op("Reshape", x, [-1, positions.shape[1]])
    x = layers.norm(x, weights.layer("embeddings.LayerNorm"))
    offsets = ""
    if (table := weights.get("encoder.relative_attention_bias.weight")) is not None:
        square = graph.op("Concat", tokens, tokens, axis=0)
        offsets = graph.op("Slice", _by_distance(table, len(positions)), [0, 0], square, [2, 3])

    for index in range(config.get("num_hidden_layers") or config["n_layers"]):
        at = f"{names.layer}.{index}."
        projections = [weights.layer(at + name) for name in (*names.attention, names.mix)]
        change = layers.attend(x, x, shape, projections, heads, offsets)
        x = layers.norm(graph.op("Add", x, change), weights.layer(at + names.first_norm))
        widen, narrow = weights.layer(at + names.widen), weights.layer(at + names.narrow)
        change = layers.feed_forward(x, widen, narrow)
        x = layers.norm(graph.op("Add", x, change), weights.layer(at + names.second_norm))
    return graph.op("Reshape", x, shape)


def _by_distance(table: Floats, tokens: int) -> Floats:
    """MPNet's attention offsets, (1, heads, tokens, tokens), from its (32, heads) table.

    Each direction has 16 buckets: one for each distance below 8, then ever wider ones up to 128.
    """
    ahead = np.arange(tokens) - np.arange(tokens)[:, None]
    distance = np.abs(ahead)
    far = np.searchsorted(8 * 2 ** (np.arange(1, 8) / 2), distance, side="right")
    bucket = np.where(distance < 8, distance, 8 + far) + 16 * (ahead > 0)
    return table[bucket].transpose(2, 0, 1)[None]


def dinov2(
    folder: Path, config: Mapping[str, Any], graph: Graph, side: int, smoothed: bool = False
) -> str:
    """One normalised image in, its class token out."""
    weights = Weights(folder, "dinov2")
    layers = TransformerLayers(graph, config["layer_norm_eps"], one_item=True)
    shape, depth = [1, -1, config["hidden_size"]], config["num_hidden_layers"]

    def scaled(layer: str, gain: str) -> Parameters:
        weight, bias = weights.layer(layer)
        return weight * weights[gain][:, None], bias * weights[gain]

    x = _tokens(graph, weights, side, config["patch_size"])
    for index in range(depth):
        at = f"encoder.layer.{index}."
        attention = [f"{at}attention.attention.{it}" for it in ("query", "key", "value")]
        if smoothed:
            _smooth(weights, at + "norm1", attention)
            _smooth(weights, at + "norm2", [at + "mlp.fc1"])
        queries = normed = layers.norm(x, weights.layer(at + "norm1"))
        if index == depth - 1:  # from here on, only the class token reaches the result
            x, queries = (graph.op("Slice", rows, [0], [1]) for rows in (x, normed))
        projections = [
            *map(weights.layer, attention),
            scaled(at + "attention.output.dense", at + "layer_scale1.lambda1"),
        ]
        change = layers.attend(queries, normed, shape, projections, config["num_attention_heads"])
        x = graph.op("Add", x, change)
        change = layers.feed_forward(
            layers.norm(x, weights.layer(at + "norm2")),
            weights.layer(at + "mlp.fc1"),
            scaled(at + "mlp.fc2", at + "layer_scale2.lambda1"),
        )
        x = graph.op("Add", x, change)
    return layers.norm(x, weights.layer("layernorm"))


def _smooth(weights: Weights, norm: str, readers: Sequence[str]) -> None:
    """Move the scale of a norm's outputs into the layers that read it, as SmoothQuant does.

    The result stays the same, but no loud channel takes the 8 bits of the others.
    """
    gain, bias = weights.layer(norm)
    scale: Any = np.maximum(np.hypot(gain, bias), np.finfo(np.float32).eps)
    weights[f"{norm}.weight"], weights[f"{norm}.bias"] = gain / scale, bias / scale
    for reader in readers:
        weights[f"{reader}.weight"] = weights[f"{reader}.weight"] * scale


def _tokens(graph: Graph, weights: Weights, side: int, patch: int) -> str:
    """The class token and then each patch, with their positions: (1 + patches, width)."""
    weight, bias = weights.layer("embeddings.patch_embeddings.projection")
    first, learned = np.split(weights["embeddings.position_embeddings"][0], [1])
    width, grid, trained = len(bias), side // patch, round(len(learned) ** 0.5)
    positions = graph.op(
        "Resize",
        *(learned.T.reshape(1, width, trained, trained), "", "", [1, width, grid, grid]),
        mode="cubic",
    )
    image = graph.input("image", np.float32, [1, 3, side, side])
    x = graph.op("Add", graph.op("Conv", image, weight, bias, strides=[patch, patch]), positions)
    x = graph.op("Transpose", graph.op("Reshape", x, [width, -1]))
    return graph.op("Concat", weights["embeddings.cls_token"][0] + first, x, axis=0)
