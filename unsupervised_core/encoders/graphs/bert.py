"""The graph of BERT (Devlin et al., 2019) and its relatives.

It takes the token ids of equally long texts, and gives a vector for each token.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unsupervised_core.encoders.graphs.graph import Graph, Weights
from unsupervised_core.encoders.graphs.transformer import TransformerLayers
from unsupervised_core.types import Floats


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


def first_position(config: Mapping[str, Any]) -> int:
    """The row of the position table that a text's first token takes."""
    return 0 if config["model_type"] in ("bert", "distilbert") else config["pad_token_id"] + 1


def build(folder: Path, config: Mapping[str, Any], graph: Graph) -> str:
    names = NAMES[config["model_type"]]
    weights = Weights(folder, names.prefix)
    heads = config.get("num_attention_heads") or config["n_heads"]
    layers = TransformerLayers(graph, config.get("layer_norm_eps", 1e-12), one_item=False)
    positions = weights["embeddings.position_embeddings.weight"][first_position(config) :]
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
