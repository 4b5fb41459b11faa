"""The graph of DINOv2: one normalised image in, its class token out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unsupervised_core.encoders.graphs.graph import Graph, Parameters, Weights
from unsupervised_core.encoders.graphs.transformer import TransformerLayers


def build(folder: Path, config: Mapping[str, Any], graph: Graph, side: int) -> str:
    weights = Weights(folder, "dinov2")
    layers = TransformerLayers(graph, config["layer_norm_eps"], one_item=True)
    shape, depth = [1, -1, config["hidden_size"]], config["num_hidden_layers"]

    def scaled(layer: str, gain: str) -> Parameters:
        weight, bias = weights.layer(layer)
        return weight * weights[gain][:, None], bias * weights[gain]

    x = _tokens(graph, weights, side, config["patch_size"])
    for index in range(depth):
        at = f"encoder.layer.{index}."
        queries = normed = layers.norm(x, weights.layer(at + "norm1"))
        if index == depth - 1:  # from here on, only the class token reaches the result
            x, queries = (graph.op("Slice", rows, [0], [1]) for rows in (x, normed))
        projections = [
            *(weights.layer(f"{at}attention.attention.{p}") for p in ("query", "key", "value")),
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
