"""Write the ONNX graph of a network from its published weights, in float32 or in 8 bits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors import SafetensorError, safe_open

from unsupervised_core.errors import ModelError
from unsupervised_core.types import Floats

FUSED = "com.microsoft"  # ONNX Runtime's own operators

Parameters: TypeAlias = "tuple[Floats, Floats]"  # a weight, (outputs, inputs, ...), and a bias


class Weights(dict[str, "Floats"]):
    """The tensors of a model's safetensors files, named without the prefix of a task's head."""

    def __init__(self, folder: Path, prefix: str, without: str = "") -> None:
        """The part of the model that is called `without` stays on the disk."""
        for file in sorted(folder.glob("model*.safetensors")):
            try:  # NumPy knows bfloat16 once `onnx` is imported.
                with safe_open(file, "numpy") as stored:
                    names = [it for it in stored.offset_keys() if not it.startswith(f"{without}.")]
                    tensors = {name: stored.get_tensor(name) for name in names}
            except SafetensorError as error:
                raise ModelError(f"{file} is damaged ({error}). Download it again.") from None
            for name, tensor in tensors.items():
                # Checkpoints from TensorFlow's day name a norm's parameters so.
                name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
                if tensor.dtype.name in ("float32", "float16", "bfloat16"):
                    self[name.removeprefix(f"{prefix}.")] = tensor.astype(np.float32, copy=False)

    def __missing__(self, name: str) -> Floats:
        raise ModelError(f"The model's weights lack {name}, which its config.json calls for.")

    def layer(self, name: str) -> Parameters:
        return self[f"{name}.weight"], self[f"{name}.bias"]


def quantise(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Round an (inputs, outputs) matrix to 8 bits, with a scale for each output.

    Without VNNI, x86 adds the products of two adjacent inputs in 16 bits, and saturates. The
    scale keeps each such pair of weights within 128, so 255 times their sum fits. That costs
    less than the whole bit which is usually given up, and every CPU gets the exact product.
    """
    pairs = np.add.reduceat(weight, np.arange(0, len(weight), 2))
    peak = np.maximum(np.abs(weight).max(axis=0), np.abs(pairs).max(axis=0))
    scale = np.maximum(peak / 127, np.finfo(np.float32).tiny)  # rounding adds at most 1 to a pair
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

    def save(self, output: str, file: Path) -> None:
        self._graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        model = helper.make_model(self._graph, ir_version=10, opset_imports=opsets)
        # In a file of their own, weights escape protobuf's limit of 2 GB and can be memory-mapped.
        onnx.save_model(model, file, save_as_external_data=True, location="weights")
