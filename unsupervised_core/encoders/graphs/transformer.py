"""The layers of a transformer, over a (rows, width) matrix with a row for each token."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unsupervised_core.encoders.graphs.graph import FUSED, Graph, Parameters, quantise
from unsupervised_core.types import Floats

# GELU never falls below -0.17, so its output needs few of the 256 levels below zero.
GELU_FLOOR = 0.1701
GELU_ZERO = 12


class Quantised(NamedTuple):
    """Activations in 8 bits, which stand for (levels - zero) * step."""

    levels: str
    step: str
    zero: Any


class TransformerLayers:
    """Adds attention and feed-forward layers to a graph, in float32 or in 8 bits.

    Where a call holds several items, each row is rounded on a scale of its own, so that no
    item depends on another. A single item has one scale, which ONNX Runtime applies for free.
    """

    def __init__(self, graph: Graph, epsilon: float, one_item: bool) -> None:
        self._graph, self._epsilon, self._one_item = graph, epsilon, one_item
        self._rounded: dict[str, Quantised] = {}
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
        # GELU's tanh form costs half as much, and its error of 0.0005 vanishes in 8 bits.
        gelu = "FastGelu" if self._graph.eight_bits else "BiasGelu"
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

    def _round(self, x: str, after_gelu: bool) -> Quantised:
        op = self._graph.op
        if self._one_item:
            return Quantised(*self._graph.ops(3, "DynamicQuantizeLinear", x))
        zero = GELU_ZERO if after_gelu else 128
        peak = op("ReduceMax", x if after_gelu else op("Abs", x), [1])
        step = op("Mul", peak, np.float32(1 / (255 - zero)))
        if after_gelu:
            step = op("Max", step, np.float32(GELU_FLOOR / zero))
        steps = op("Reshape", step, [-1])
        if zero not in self._zeros:  # every layer has the same rows
            self._zeros[zero] = op("Expand", np.uint8(zero), op("Shape", steps))
        levels = op("QuantizeLinear", x, steps, self._zeros[zero], axis=0)
        return Quantised(levels, step, np.uint8(zero))
