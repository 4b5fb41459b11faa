"""Write the ONNX graph of a network from its published weights, in float32 or in 8 bits."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, deserialize

from unsupervised_core.errors import ModelError
from unsupervised_core.types import Floats

FUSED = "com.microsoft"  # ONNX Runtime's own operators

# GELU never falls below -0.17, so its output needs few of the 256 levels below zero.
GELU_FLOOR = 0.17
GELU_ZERO = 12


class Weights(dict[str, "Floats"]):
    """The tensors of a model's safetensors files, named without the prefix of a task's head."""

    def __init__(self, folder: Path, prefix: str) -> None:
        for file in sorted(folder.glob("model*.safetensors")):
            try:
                tensors = deserialize(file.read_bytes())
            except SafetensorError as error:
                raise ModelError(f"{file} is damaged ({error}). Download it again.") from None
            for name, tensor in tensors:
                if tensor["dtype"] in _FLOATS:
                    # Checkpoints from TensorFlow's day name a norm's parameters so.
                    name = name.replace("Norm.gamma", "Norm.weight")
                    name = name.replace("Norm.beta", "Norm.bias").removeprefix(f"{prefix}.")
                    self[name] = _FLOATS[tensor["dtype"]](tensor["data"]).reshape(tensor["shape"])

    def __missing__(self, name: str) -> Floats:
        raise ModelError(f"The model's weights lack {name}, which its config.json calls for.")

    def layer(self, *names: str) -> tuple[Floats, Floats]:
        """The weight and the bias of a layer, or of several that read the same input."""
        return (
            np.concatenate([self[f"{name}.weight"] for name in names]),
            np.concatenate([self[f"{name}.bias"] for name in names]),
        )


_FLOATS = {
    "F32": lambda data: np.frombuffer(data, "<f4"),
    "F16": lambda data: np.frombuffer(data, "<f2").astype(np.float32),
    "BF16": lambda data: (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32),
}


def quantise(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Round an (inputs, outputs) matrix to 8 bits, with a scale for each output.

    Without VNNI, x86 adds the products of two adjacent inputs in 16 bits, and saturates. The
    scale keeps each such pair of weights within 128, so 255 times their sum fits. That costs
    less than the whole bit which is usually given up, and every CPU gets the exact product.
    """
    pairs = np.add.reduceat(weight, np.arange(0, len(weight), 2))
    reach = np.maximum(np.abs(weight).max(axis=0), np.abs(pairs).max(axis=0))
    scale = np.maximum(reach / 127, np.finfo(np.float32).tiny)  # rounding adds at most 1 to a pair
    return np.rint(weight / scale).astype(np.int8), scale


class Graph:
    """A graph under construction. A method adds nodes and returns the name of their result."""

    def __init__(self, eight_bits: bool) -> None:
        self.eight_bits = eight_bits
        self._graph = onnx.GraphProto(name="encoder")

    def input(self, name: str, dtype: type[np.generic], shape: Sequence[int | str]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, results: int, kind: str, *inputs: Any, **attributes: Any) -> list[str]:
        """Add a node. An input is the name of an earlier result, or else a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"{kind}{len(self._graph.node)}.{index}" for index in range(results)]
        self._graph.node.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def _constant(self, value: Any) -> str:
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def products(self, x: str, *weights: Floats, after_gelu: bool = False) -> list[str]:
        """Multiply (rows, inputs) by each of some (outputs, inputs) weights.

        In 8 bits each row has a scale of its own, so no row depends on another.
        """
        if not self.eight_bits:
            return [self.op("MatMul", x, weight.T) for weight in weights]
        zero = GELU_ZERO if after_gelu else 128
        peak = self.op("ReduceMax", x if after_gelu else self.op("Abs", x), [1])
        least = GELU_FLOOR / GELU_ZERO if after_gelu else 1e-20
        step = self.op("Max", self.op("Mul", peak, np.float32(1 / (255 - zero))), np.float32(least))
        steps = self.op("Reshape", step, [-1])
        zeros = self.op("Expand", np.uint8(zero), self.op("Shape", steps))
        levels = self.op("QuantizeLinear", x, steps, zeros, axis=0)
        results = []
        for weight in weights:
            rounded, scale = quantise(weight.T)
            product = self.op(
                "MatMulIntegerToFloat",
                *(levels, rounded, np.float32(1), scale, np.uint8(zero)),
                domain=FUSED,
            )
            results.append(self.op("Mul", product, step))
        return results

    def attend(
        self, x: str, shape: Any, weight: Floats, bias: Floats, heads: int, offsets: str = ""
    ) -> str:
        """Self-attention over (rows, width), which `shape` cuts into (items, tokens, width)."""
        parts = [self.op("Reshape", part, shape) for part in self.products(x, *np.split(weight, 3))]
        mixed = self.op(
            "MultiHeadAttention", *parts, bias, "", offsets, num_heads=heads, domain=FUSED
        )
        return self.op("Reshape", mixed, [-1, weight.shape[1]])

    def feed_forward(self, x: str, widen: tuple[Floats, Floats], narrow: Floats) -> str:
        """A transformer's two dense layers, short of the second one's bias."""
        (wide,) = self.products(x, widen[0])
        wide = self.op("BiasGelu", wide, widen[1], domain=FUSED)
        return self.products(wide, narrow, after_gelu=True)[0]

    def add_and_norm(
        self, x: str, change: str, bias: Floats, norm: tuple[Floats, Floats], epsilon: float
    ) -> tuple[str, str]:
        """Return the layer norm of x + change + bias, and that sum."""
        normed, _, _, total = self.ops(
            4, "SkipLayerNormalization", change, x, *norm, bias, epsilon=epsilon, domain=FUSED
        )
        return normed, total

    def save(self, output: str, file: Path) -> None:
        self._graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(self._graph, ir_version=10, opset_imports=opsets)
        # Weights in a file of their own are mapped into memory, and so shared among workers.
        onnx.save_model(model, file, save_as_external_data=True, location="weights")
