"""A learned code: dense layers that shorten a vector, and layers that rebuild it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.types import Arrays, Floats

Activation = Literal["linear", "relu", "logistic"]
SCALING_ROWS = 4096


@dataclass(frozen=True)
class Layer:
    weights: Floats  # (inputs, outputs)
    bias: Floats  # (outputs,)
    activation: Activation = "linear"

    def __call__(self, rows: Floats) -> Floats:
        out = rows @ self.weights
        out += self.bias
        if self.activation == "relu":
            return np.maximum(out, 0, out=out)
        if self.activation == "logistic":
            np.tanh(out / 2, out=out)  # the same curve, and it cannot overflow
            out += 1
            out /= 2
        return out


@dataclass(frozen=True)
class Codec:
    """The layers see `(rows - shift) / scale`."""

    shift: NDArray[Any]  # (d,)
    scale: NDArray[Any]  # (d,)
    encoder: tuple[Layer, ...]
    decoder: tuple[Layer, ...]

    def standardise(self, rows: Floats) -> Floats:
        return ((rows - self.shift) / self.scale).astype(np.float32, copy=False)

    def encode(self, rows: Floats) -> Floats:
        rows = self.standardise(rows)
        for layer in self.encoder:
            rows = layer(rows)
        return rows

    def decode(self, codes: Floats) -> Floats:
        for layer in self.decoder:
            codes = layer(codes)
        return codes * self.scale + self.shift

    def errors(self, rows: Floats) -> Floats:
        """Each row's mean squared difference from what its code rebuilds."""
        rebuilt = self.decode(self.encode(rows))
        return np.square(rebuilt - rows, dtype=np.float64).mean(1).astype(np.float32)

    def to_arrays(self) -> Arrays:
        arrays = {"shift": self.shift, "scale": self.scale}
        for half, layers in (("encoder", self.encoder), ("decoder", self.decoder)):
            for number, layer in enumerate(layers):
                arrays[f"{half}.{number}.{layer.activation}"] = np.vstack(
                    [layer.weights, layer.bias]
                )
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        def layers(half: str) -> tuple[Layer, ...]:
            parts: list[Any] = [name.split(".") for name in arrays if name.startswith(half)]
            parts.sort(key=lambda part: int(part[1]))
            return tuple(
                Layer(arrays[".".join(part)][:-1], arrays[".".join(part)][-1], part[2])
                for part in parts
            )

        return cls(arrays["shift"], arrays["scale"], layers("encoder"), layers("decoder"))


def centre_and_scale(rows: NDArray[Any], random: np.random.Generator) -> tuple[NDArray[Any], ...]:
    """A shift and a scale for training. One scale serves all columns, which keeps the geometry."""
    some = rows[random.permutation(len(rows))[:SCALING_ROWS]]
    shift = some.mean(0, np.float64).astype(rows.dtype)
    return shift, np.full_like(
        shift, np.sqrt(np.square(some - shift, dtype=np.float64).mean()) or 1
    )
