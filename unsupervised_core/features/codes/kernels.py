"""Three ways to learn a shorter code from a sample of rows. Each gives a `Codec` of dense layers.

- An autoencoder (Hinton and Salakhutdinov, 2006) with one hidden layer on each side of the code,
  trained by backpropagation with Adam (Kingma and Ba, 2015) and early stopping.
- A restricted Boltzmann machine, trained by one step of contrastive divergence (Hinton, 2002).
- Principal component analysis, from scikit-learn.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from unsupervised_core.errors import InputError
from unsupervised_core.types import Arrays, Floats

Activation = Literal["linear", "relu", "logistic"]
SCALING_ROWS = 4096

# The autoencoder
BATCH_ROWS = 128
LEARNING_RATE = 1e-3
HELD_OUT = 0.1  # of the rows, up to the next limit; they alone decide when to stop
HELD_OUT_ROWS = 4096
ROUND_STEPS = 200, 1000  # A round is one pass over the rows, within these limits.
MAX_ROUNDS = 100
# A round that saves less than this share of the error halves the rate, and the fifth such ends it.
LEAST_GAIN = 0.015
SLOW_ROUNDS = 5

RBM_BATCH_ROWS = 64
RBM_STEPS = 6000
RBM_RATES = 0.01, 0.001  # falling geometrically
RBM_MOMENTUM = 0.9
RBM_NOISE = 0.5  # a visible unit's deviation, as a share of the data's


@dataclass(frozen=True)
class DenseLayer:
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
    encoder: tuple[DenseLayer, ...]
    decoder: tuple[DenseLayer, ...]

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
        def layers(half: str) -> tuple[DenseLayer, ...]:
            parts: list[Any] = [name.split(".") for name in arrays if name.startswith(half)]
            parts.sort(key=lambda part: int(part[1]))
            return tuple(
                DenseLayer(arrays[".".join(part)][:-1], arrays[".".join(part)][-1], part[2])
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


@dataclass(frozen=True)
class TrainedAutoencoder:
    codec: Codec  # as it was after its best round
    errors: tuple[float, ...]  # the held-out mean squared error after each round


def hidden_units(dims: int) -> int:
    return max(64, min(8 * dims, 1024), dims)


def train_autoencoder(
    rows: NDArray[Any], dims: int, seed: int, hidden: int | None = None, rounds: int = MAX_ROUNDS
) -> TrainedAutoencoder:
    """Fit `d → hidden → dims → hidden → d`, with rectified hidden units and a linear code."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(rows))
    held = min(HELD_OUT_ROWS, int(HELD_OUT * len(rows)))
    validation, training = rows[order[:held]] if held else rows, order[held:]

    shift, scale = centre_and_scale(rows, random)
    hidden = hidden or hidden_units(dims)
    layers = _new_layers([rows.shape[1], hidden, dims, hidden, rows.shape[1]], random)
    codec = best = Codec(shift, scale, layers[:2], layers[2:])

    adam = _Adam([array for layer in layers for array in (layer.weights, layer.bias)])
    errors: list[float] = []
    slow, steps = 0, int(np.clip(len(training) // BATCH_ROWS, *ROUND_STEPS))
    while slow < SLOW_ROUNDS and len(errors) < rounds:
        for batch in np.resize(
            random.permutation(training), (steps, min(BATCH_ROWS, len(training)))
        ):
            adam.step(gradients(layers, codec.standardise(rows[batch])), LEARNING_RATE / 2**slow)
        error = float(codec.errors(validation).mean(dtype=np.float64))
        least = min(errors, default=np.inf)
        best = deepcopy(codec) if error < least else best
        slow += not error < (1 - LEAST_GAIN) * least
        errors.append(error)
    return TrainedAutoencoder(best, tuple(errors))


def gradients(layers: tuple[DenseLayer, ...], batch: Floats) -> list[Floats]:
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


def _new_layers(widths: list[int], random: np.random.Generator) -> tuple[DenseLayer, ...]:
    return tuple(
        DenseLayer(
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

    def step(self, grads: list[Floats], rate: float) -> None:
        self.steps += 1
        rate *= (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for (array, mean, square), grad in zip(self.slots, grads, strict=True):
            # A dead unit's averages would decay into subnormal numbers, which are very slow.
            grad += 1e-15
            mean *= 0.9
            mean += 0.1 * grad
            square *= 0.999
            square += 0.001 * np.square(grad, out=grad)
            np.sqrt(square, out=grad)
            grad += 1e-8
            array -= rate * np.divide(mean, grad, out=grad)


def fit_rbm(rows: Floats, dims: int, seed: int) -> Codec:
    """The visible units are Gaussian. Binary ones would suit only pixels."""
    random = np.random.default_rng(seed)
    shift, scale = centre_and_scale(rows, random)
    weights = 0.01 * random.standard_normal((rows.shape[1], dims), np.float32)
    up = DenseLayer(weights, np.zeros(dims, np.float32), "logistic")
    down = DenseLayer(weights.T, np.zeros(rows.shape[1], np.float32))
    codec = Codec(shift, scale * RBM_NOISE, (up,), (down,))

    arrays = weights, up.bias, down.bias
    velocities = [np.zeros_like(array) for array in arrays]
    # The reconstruction's gain grows with the hidden units, and a larger rate would overshoot.
    damping = min(1, 64 / dims)
    for rate in np.geomspace(*RBM_RATES, RBM_STEPS).tolist():
        visible = codec.standardise(rows[random.integers(len(rows), size=RBM_BATCH_ROWS)])
        hidden = up(visible)
        rebuilt = down((random.random(hidden.shape, np.float32) < hidden).astype(np.float32))
        hidden_after = up(rebuilt)
        grads = (
            visible.T @ hidden - rebuilt.T @ hidden_after,
            (hidden - hidden_after).sum(0),
            (visible - rebuilt).sum(0),
        )
        for array, velocity, grad in zip(arrays, velocities, grads, strict=True):
            velocity *= RBM_MOMENTUM
            velocity += rate * damping / RBM_BATCH_ROWS * grad
            array += velocity
    return codec


def fit_pca(rows: Floats, dims: int, seed: int) -> Codec:
    from sklearn.decomposition import PCA

    if dims > min(rows.shape):
        raise InputError(
            f"PCA of {len(rows):,} items of {rows.shape[1]:,} dimensions has at most "
            f"{min(rows.shape):,} components, not {dims:,}. Lower --dims."
        )
    shift = rows.mean(0, np.float64).astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):  # Identical rows have no variance.
        axes = PCA(dims, random_state=seed, copy=False).fit(rows - shift).components_
    encoder = DenseLayer(np.ascontiguousarray(axes.T), np.zeros(dims, np.float32))
    return Codec(shift, np.ones_like(shift), (encoder,), (DenseLayer(axes, np.zeros_like(shift)),))


def fit_autoencoder(rows: Floats, dims: int, seed: int) -> Codec:
    return train_autoencoder(rows, dims, seed).codec


REDUCERS: dict[str, Callable[..., Codec]] = {
    "autoencoder": fit_autoencoder,
    "pca": fit_pca,
    "rbm": fit_rbm,
}
