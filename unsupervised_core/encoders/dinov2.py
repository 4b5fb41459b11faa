"""The graph of DINOv2: one normalised image in, its class token out."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unsupervised_core.encoders.graph import Graph, Weights
from unsupervised_core.types import Floats


def build(folder: Path, config: Mapping[str, Any], graph: Graph, side: int) -> str:
    weights = Weights(folder, "dinov2")
    epsilon, width = config["layer_norm_eps"], config["hidden_size"]
    layers = [f"encoder.layer.{index}." for index in range(config["num_hidden_layers"])]
    norms = [weights.layer(name) for name in (*(at + "norm1" for at in layers), "layernorm")]

    def scaled(layer: str, gain: str) -> tuple[Floats, Floats]:
        weight, bias = weights.layer(layer)
        return weight * weights[gain][:, None], bias * weights[gain]

    x = _tokens(graph, weights, side, config["patch_size"])
    normed = graph.op("LayerNormalization", x, *norms[0], epsilon=epsilon)
    for at, next_norm in zip(layers, norms[1:], strict=True):
        parts = (f"{at}attention.attention.{part}" for part in ("query", "key", "value"))
        mixed = graph.attend(
            normed, [1, -1, width], *weights.layer(*parts), config["num_attention_heads"]
        )
        if at == layers[-1]:  # from here on, only the class token reaches the result
            x, mixed = (graph.op("Slice", rows, [0], [1]) for rows in (x, mixed))
        mix, bias = scaled(at + "attention.output.dense", at + "layer_scale1.lambda1")
        (change,) = graph.products(mixed, mix)
        normed, x = graph.add_and_norm(x, change, bias, weights.layer(at + "norm2"), epsilon)
        narrow, bias = scaled(at + "mlp.fc2", at + "layer_scale2.lambda1")
        change = graph.feed_forward(normed, weights.layer(at + "mlp.fc1"), narrow)
        normed, x = graph.add_and_norm(x, change, bias, next_norm, epsilon)
    return normed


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
