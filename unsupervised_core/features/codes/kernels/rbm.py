"""Train a restricted Boltzmann machine by contrastive divergence.

The visible units are Gaussian. Binary ones suit pixels alone: they learn next to nothing from
embeddings or measurements, whose values crowd the middle of their range.
"""

import numpy as np

from unsupervised_core.features.codes.kernels.codec import Codec, Layer, centre_and_scale
from unsupervised_core.types import Floats

BATCH_ROWS = 64
STEPS = 6000
RATES = 0.01, 0.001  # falling geometrically
MOMENTUM = 0.9
NOISE = 0.5  # a visible unit's deviation, as a share of the data's


def train(rows: Floats, dims: int, seed: int) -> Codec:
    random = np.random.default_rng(seed)
    shift, scale = centre_and_scale(rows, random)
    weights = 0.01 * random.standard_normal((rows.shape[1], dims), np.float32)
    up = Layer(weights, np.zeros(dims, np.float32), "logistic")
    down = Layer(weights.T, np.zeros(rows.shape[1], np.float32))
    codec = Codec(shift, scale * NOISE, (up,), (down,))

    arrays = weights, up.bias, down.bias
    speeds = [np.zeros_like(array) for array in arrays]
    # The reconstruction's gain grows with the hidden units, and a larger rate would overshoot.
    slowing = min(1, 64 / dims)
    for rate in np.geomspace(*RATES, STEPS).tolist():
        seen = codec.standardise(rows[random.integers(len(rows), size=BATCH_ROWS)])
        hidden = up(seen)
        dreamt = down((random.random(hidden.shape, np.float32) < hidden).astype(np.float32))
        echo = up(dreamt)
        slopes = seen.T @ hidden - dreamt.T @ echo, (hidden - echo).sum(0), (seen - dreamt).sum(0)
        for array, speed, slope in zip(arrays, speeds, slopes, strict=True):
            speed *= MOMENTUM
            speed += rate * slowing / BATCH_ROWS * slope
            array += speed
    return codec
