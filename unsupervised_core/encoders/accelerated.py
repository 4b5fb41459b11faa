"""The models that otherwise run on ONNX Runtime, on a GPU through transformers.

Items are prepared by the same code and settings as on the CPU, so both give the same vectors but
for rounding. Several threads may call an encoder: each prepares a batch while another has the GPU.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from unsupervised_core.encoders import images, joint, pytorch, sentences
from unsupervised_core.encoders.models import ModelFiles
from unsupervised_core.engine.devices.network import Network

# Where PyTorch's spelling differs from NumPy's.
_POOLINGS = sentences.POOLINGS | {
    "max": lambda x: x.amax(dim=1),
    "weightedmean": lambda x: x.flip(1).cumsum(1).sum(1) / sum(range(x.shape[1] + 1)),
}


class SentenceBatches(sentences.SentenceEncoder):
    """Texts of equal length share a call, so the many of one batch need no padding."""

    batch_size = 8192
    tokens_per_call = 16_384

    def __init__(self, model: ModelFiles, settings: Mapping[str, Any]) -> None:
        self.network = Network(pytorch.pretrained(model, fast=True)[0], self._forward)
        super().__init__(model, settings, lambda ids: self.network(ids=ids))

    def split_all(self, texts: Sequence[str]) -> list[list[tuple[list[int], int]]]:
        """The tokenizer's own threads do this, without the GIL."""
        return list(map(self._windows, self._tokenizer.encode_batch([*map(self._input, texts)])))

    def _pool(self, ids: Any) -> Any:
        return self._project(self._run(ids))

    def _forward(self, model: Any, ids: Any) -> Any:
        tokens = model(input_ids=ids).last_hidden_state[:, self._unpooled :].float()
        return torch.cat([_POOLINGS[mode](tokens) for mode in self._settings["pooling"]], dim=1)


def image_batches(model: ModelFiles, settings: Mapping[str, Any]) -> pytorch.ImageBatches:
    flat, (width, height) = images.image_encoder(settings, np.asarray), settings["crop"]
    return pytorch.ImageBatches(
        lambda image: {"pixel_values": flat.encode([image]).reshape(1, 3, height, width)},
        pytorch.vision_network(model, fast=True, unit=joint.fits(model)),
    )
