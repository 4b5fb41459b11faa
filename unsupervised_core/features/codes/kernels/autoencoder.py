"""Train a nonlinear autoencoder by backpropagation, with Adam and early stopping."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.features.codes.kernels.codec import Codec, Layer, centre_and_scale
from unsupervised_core.types import Floats

BATCH_ROWS = 128
LEARNING_RATE = 1e-3
HELD_OUT = 0.1  # of the rows, up to the next limit; they alone decide when to stop
HELD_OUT_ROWS = 4096
ROUND_STEPS = 200, 1000  # A round is one pass over the rows, within these limits.
MAX_ROUNDS = 100
# A round that saves less than this share of the error halves the rate, and the fifth such ends it.
LEAST_GAIN = 0.015
SLOW_ROUNDS = 5


@dataclass(frozen=True)
class Training:
    codec: Codec  # as it was after its best round
    errors: tuple[float, ...]  # the held-out mean squared error after each round


def hidden_units(dims: int) -> int:
    return max(64, min(8 * dims, 1024), dims)


def train(
    rows: NDArray[Any], dims: int, seed: int, hidden: int | None = None, rounds: int = MAX_ROUNDS
) -> Training:
    """Fit `d → hidden → dims → hidden → d`, with rectified hidden units and a linear code."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(rows))
    held = min(HELD_OUT_ROWS, int(HELD_OUT * len(rows)))
    judges, pupils = rows[order[:held]] if held else rows, order[held:]

    shift, scale = centre_and_scale(rows, random)
    hidden = hidden or hidden_units(dims)
    layers = _new_layers([rows.shape[1], hidden, dims, hidden, rows.shape[1]], random)
    codec = best = Codec(shift, scale, layers[:2], layers[2:])

    adam = _Adam([array for layer in layers for array in (layer.weights, layer.bias)])
    errors: list[float] = []
    slow, steps = 0, int(np.clip(len(pupils) // BATCH_ROWS, *ROUND_STEPS))
    while slow < SLOW_ROUNDS and len(errors) < rounds:
        for batch in np.resize(random.permutation(pupils), (steps, min(BATCH_ROWS, len(pupils)))):
            adam.step(gradients(layers, codec.standardise(rows[batch])), LEARNING_RATE / 2**slow)
        error = float(codec.errors(judges).mean(dtype=np.float64))
        least = min(errors, default=np.inf)
        best = deepcopy(codec) if error < least else best
        slow += not error < (1 - LEAST_GAIN) * least
        errors.append(error)
    return Training(best, tuple(errors))


def gradients(layers: tuple[Layer, ...], batch: Floats) -> list[Floats]:
    """Of the mean over rows of half the squared error: each layer's weights, then its bias."""
    outputs = [batch]
    for layer in layers:
        outputs.append(layer(outputs[-1]))
    error = (outputs[-1] - batch) / len(batch)
    found: list[Floats] = []
    for depth, layer in reversed(list(enumerate(layers))):
        if layer.activation == "relu":
            error *= outputs[depth + 1] > 0
        found[:0] = [outputs[depth].T @ error, error.sum(0)]
        if depth:
            error = error @ layer.weights.T
    return found


def _new_layers(widths: list[int], random: np.random.Generator) -> tuple[Layer, ...]:
    return tuple(
        Layer(
            random.standard_normal((inputs, outputs), np.float32) / np.float32(np.sqrt(inputs)),
            np.zeros(outputs, np.float32),
            "linear" if depth % 2 else "relu",
        )
        for depth, (inputs, outputs) in enumerate(pairwise(widths))
    )


class _Adam:
    """Kingma and Ba's rule, with their constants, applied in place."""

    def __init__(self, arrays: list[Floats]) -> None:
        self.slots = [(array, np.zeros_like(array), np.zeros_like(array)) for array in arrays]
        self.steps = 0

    def step(self, slopes: list[Floats], rate: float) -> None:
        self.steps += 1
        rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for (array, mean, square), slope in zip(self.slots, slopes, strict=True):
            # A dead unit's averages would decay into subnormal numbers, which are very slow.
            slope += 1e-15
            mean *= 0.9
            mean += 0.1 * slope
            square *= 0.999
            square += 0.001 * np.square(slope, out=slope)
            np.sqrt(square, out=slope)
            slope += 1e-8
            array -= rate * np.divide(mean, slope, out=slope)
