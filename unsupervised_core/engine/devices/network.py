"""A PyTorch model on the current device, in half precision where that holds."""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel

from unsupervised_core.engine.devices.accelerator import HOST, put
from unsupervised_core.engine.devices.selection import current, open_device
from unsupervised_core.numerics.distances import unit_rows
from unsupervised_core.types import Floats

HALF_AGREEMENT = 0.999  # the least cosine to float32's vectors
# cuDNN's attention would be compiled again for each length and size of a batch.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Network:
    """Calls `forward(model, **inputs)`, which returns a tensor with a row for each item."""

    def __init__(self, model: Any, forward: Callable[..., Any]) -> None:
        """The model stays on the CPU in float32, and the device gets a copy."""
        device = current()
        self.accelerator = open_device(device.name) if device else None
        self.half = bool(device and device.half)
        self._model, self._forward = model.eval(), forward
        self._copy = lru_cache(1)(self._make_copy)

    def __call__(self, **inputs: NDArray[Any]) -> Floats:
        """Arrays of numbers become tensors where the model is, and floats take its precision."""
        if self.accelerator is None:
            with torch.inference_mode():
                return self._run(inputs, HOST, torch.float32)

        def step(batch: slice, where: Any) -> Floats:
            some = {name: array[batch] for name, array in inputs.items()}
            if self.half and where is not HOST:
                vectors = self._run(some, where, torch.float16)
                if np.isfinite(vectors).all():  # Half precision ends at 65,504.
                    return vectors
            return self._run(some, where, torch.float32)

        count = len(next(iter(inputs.values())))
        return np.concatenate(self.accelerator.in_batches(step, count, count))

    def calibrate(self, encode_probes: Callable[[], Floats]) -> None:
        """Give up half precision if it moves the vectors of some fixed inputs."""
        if self.half:
            self.half = False
            true = unit_rows(encode_probes())
            self.half = True
            self.half = bool((true * unit_rows(encode_probes())).sum(1).min() >= HALF_AGREEMENT)

    def _make_copy(self, where: Any, dtype: Any) -> Any:
        with torch.inference_mode(False):  # Weights should be ordinary tensors.
            return deepcopy(self._model).to(where, dtype)

    def _run(self, inputs: dict[str, Any], where: Any, dtype: Any) -> Floats:
        is_original = (where, dtype) == (HOST, torch.float32)
        model = self._model if is_original else self._copy(where, dtype)
        tensors = {name: _tensor(array, where, dtype) for name, array in inputs.items()}
        with sdpa_kernel(_ATTENTION) if where.type == "cuda" else nullcontext():
            return self._forward(model, **tensors).float().cpu().numpy()


def _tensor(array: NDArray[Any], where: Any, dtype: Any) -> Any:
    if array.dtype == object:
        return array
    return put(array, where).to(dtype) if array.dtype.kind == "f" else put(array, where)
