"""The graphs of SigLIP (Zhai et al., 2023) and CLIP (Radford et al., 2021).

Each model has a tower for images and one for texts, whose vectors share a space. A tower takes one
item, and gives a vector of length 1.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unsupervised_core.encoders.graphs.graph import Graph, Weights
from unsupervised_core.encoders.graphs.transformers import TransformerLayers

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")
_HIDDEN = -1e30  # added to the attention that a token of CLIP would pay to later ones


class _Tower:
    """Pre-norm transformer layers, as both towers of both models have them.

    A few tokens have far larger activations than the rest, so each is rounded on its own scale.
    """

    def __init__(
        self, weights: Weights, config: Mapping[str, Any], graph: Graph, one_item: bool = False
    ) -> None:
        self._weights, self._config, self._graph = weights, config, graph
        epsilon, activation = config["layer_norm_eps"], config["hidden_act"]
        self._layers = TransformerLayers(graph, epsilon, one_item, activation)
        self.width = len(weights["encoder.layers.0.layer_norm1.bias"])

    def norm(self, x: str, name: str) -> str:
        return self._layers.norm(x, self._weights.layer(name))

    def attend(self, queries: str, x: str, projections: Any, offsets: str = "") -> str:
        shape, heads = [1, -1, self.width], self._config["num_attention_heads"]
        return self._layers.attend(queries, x, shape, projections, heads, offsets)

    def add_feed_forward(self, x: str, at: str, norm: str) -> str:
        dense = (self._weights.layer(f"{at}mlp.{name}") for name in ("fc1", "fc2"))
        return self._graph.op("Add", x, self._layers.feed_forward(self.norm(x, at + norm), *dense))

    def encode(self, x: str, offsets: str = "") -> str:
        for index in range(self._config["num_hidden_layers"]):
            at = f"encoder.layers.{index}."
            projections = [self._weights.layer(f"{at}self_attn.{it}") for it in _PROJECTIONS]
            normed = self.norm(x, at + "layer_norm1")
            x = self._graph.op("Add", x, self.attend(normed, normed, projections, offsets))
            x = self.add_feed_forward(x, at, "layer_norm2")
        return x


def image_tower(folder: Path, config: Mapping[str, Any], graph: Graph, side: int) -> str:
    """One normalised image in. `config` is that of the tower."""
    weights, op = Weights(folder, "vision_model", without="text_model"), graph.op
    tower, kernel = _Tower(weights, config, graph), weights["embeddings.patch_embedding.weight"]
    image = graph.input("image", np.float32, [1, 3, side, side])
    bias = weights.get("embeddings.patch_embedding.bias", "")
    x = op("Conv", image, kernel, bias, strides=kernel.shape[2:])
    x = op("Transpose", op("Reshape", x, [tower.width, -1]))
    positions = weights["embeddings.position_embedding.weight"]
    if config["model_type"] == "clip":  # It reads the result off a class token.
        x = op("Concat", weights["embeddings.class_embedding"][None], x, axis=0)
        x = tower.encode(tower.norm(op("Add", x, positions), "pre_layrnorm"))
        x = tower.norm(op("Gather", x, [0]), "post_layernorm")
        x = op("MatMul", x, weights["visual_projection.weight"].T)
    else:  # SigLIP pools the patches by their attention from a learned query.
        x = tower.norm(tower.encode(op("Add", x, positions)), "post_layernorm")
        stacked = (
            np.split(weights[f"head.attention.in_proj_{it}"], 3) for it in ("weight", "bias")
        )
        projections = [*zip(*stacked, strict=True), weights.layer("head.attention.out_proj")]
        head = _Tower(weights, config, graph, one_item=True)
        x = head.attend(op("Identity", weights["head.probe"][0]), x, projections)
        x = head.add_feed_forward(x, "head.", "layernorm")
    return op("LpNormalization", x)


def text_tower(folder: Path, config: Mapping[str, Any], graph: Graph) -> str:
    """The token ids of one text in. The result is read off the last token."""
    weights, op = Weights(folder, "text_model", without="vision_model"), graph.op
    tower, is_clip = _Tower(weights, config, graph), config["model_type"] == "clip"
    positions = weights["embeddings.position_embedding.weight"]
    ids = graph.input("ids", np.int64, ["tokens"])
    tokens, offsets = op("Shape", ids), ""
    x = op("Gather", weights["embeddings.token_embedding.weight"], ids)
    x = op("Add", x, op("Slice", positions, [0], tokens))
    if is_clip:
        causal = np.triu(np.full((1, 1, *[len(positions)] * 2), _HIDDEN, np.float32), 1)
        offsets = op("Slice", causal, [0, 0], op("Concat", tokens, tokens, axis=0), [2, 3])
    x = tower.norm(op("Gather", tower.encode(x, offsets), [-1]), "final_layer_norm")
    weight, bias = (weights["text_projection.weight"], "") if is_clip else weights.layer("head")
    return op("LpNormalization", op("Gemm", x, weight.T, bias))
