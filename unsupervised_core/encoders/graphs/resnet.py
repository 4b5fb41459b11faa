"""The graph of ResNet: one normalised image in, the last stage's pooled activations out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unsupervised_core.encoders.graphs.graph import FUSED, Graph, Parameters, Weights, quantise
from unsupervised_core.types import Floats

NORM_EPSILON = 1e-5


class FeatureMap(NamedTuple):
    """A square feature map: (1, channels, side, side), or in 8 bits (side * side, channels)."""

    name: str
    side: int


def build(folder: Path, config: Mapping[str, Any], graph: Graph, side: int) -> str:
    weights = Weights(folder, "resnet")
    convolve = _convolve_in_eight_bits if graph.eight_bits else _convolve

    def relu(x: FeatureMap) -> FeatureMap:
        return FeatureMap(graph.op("Relu", x.name), x.side)

    x = FeatureMap(graph.input("image", np.float32, [1, 3, side, side]), side)
    x = relu(_convolve(graph, x, *_folded(weights, "embedder.embedder"), 2))
    pooled = graph.op("MaxPool", x.name, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    if graph.eight_bits:
        pooled = graph.op("Transpose", graph.op("Reshape", pooled, [config["embedding_size"], -1]))
    x = FeatureMap(pooled, (x.side + 1) // 2)

    bottleneck = config["layer_type"] == "bottleneck"
    strided = int(bottleneck and not config.get("downsample_in_bottleneck"))
    for stage, depth in enumerate(config["depths"]):
        for block in range(depth):
            at = f"encoder.stages.{stage}.layers.{block}."
            stride = 2 if block == 0 and (stage or config.get("downsample_in_first_stage")) else 1
            y = x
            for step in range(3 if bottleneck else 2):
                layer = _folded(weights, f"{at}layer.{step}")
                y = convolve(
                    graph, relu(y) if step else y, *layer, stride if step == strided else 1
                )
            if f"{at}shortcut.convolution.weight" in weights:
                x = convolve(graph, x, *_folded(weights, at + "shortcut"), stride)
            x = relu(FeatureMap(graph.op("Add", y.name, x.name), y.side))
    return graph.op("ReduceMean", x.name, [0] if graph.eight_bits else [2, 3])


def _folded(weights: Weights, at: str) -> Parameters:
    """A convolution's weight and bias, with the batch norm after it folded in."""
    gain, bias = weights.layer(f"{at}.normalization")
    gain = gain / np.sqrt(weights[f"{at}.normalization.running_var"] + NORM_EPSILON)
    weight = weights[f"{at}.convolution.weight"] * gain[:, None, None, None]
    return weight, bias - gain * weights[f"{at}.normalization.running_mean"]


def _convolve(graph: Graph, x: FeatureMap, weight: Floats, bias: Floats, stride: int) -> FeatureMap:
    pads = [weight.shape[-1] // 2] * 4
    result = graph.op("Conv", x.name, weight, bias, strides=[stride, stride], pads=pads)
    return FeatureMap(result, -(-x.side // stride))


def _convolve_in_eight_bits(
    graph: Graph, x: FeatureMap, weight: Floats, bias: Floats, stride: int
) -> FeatureMap:
    """Lay each window out as a row and multiply. QLinearConv would need calibration data."""
    kernel = weight.shape[-1]
    # The input follows a ReLU, so level 0 stands for 0 and serves as the padding.
    levels, step, _ = graph.ops(3, "DynamicQuantizeLinear", x.name)
    if kernel > 1 or stride > 1:
        positions = np.arange(x.side**2).reshape(x.side, x.side)
        positions = np.pad(positions, kernel // 2, constant_values=x.side**2)
        windows = np.lib.stride_tricks.sliding_window_view(positions, (kernel, kernel))
        padded = graph.op("Concat", levels, np.zeros((1, weight.shape[1]), np.uint8), axis=0)
        levels = graph.op("Gather", padded, windows[::stride, ::stride].reshape(-1, kernel**2))
        levels = graph.op("Flatten", levels)
    rounded, scale = quantise(weight.transpose(2, 3, 1, 0).reshape(-1, len(weight)))
    result = graph.op(
        "MatMulIntegerToFloat", levels, rounded, step, scale, "", "", bias, domain=FUSED
    )
    return FeatureMap(result, -(-x.side // stride))
