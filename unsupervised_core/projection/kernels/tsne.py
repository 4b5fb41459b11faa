"""Draw a map from nothing: openTSNE's optimiser, on a ready neighbour graph."""

import numpy as np
from scipy.sparse import csr_matrix

from unsupervised_core.types import Doubles, Floats

# So few points show as well on their principal axes, which spares importing openTSNE.
FEW = 40
# Exaggeration and steps. Easing off slowly keeps groups whole, and keeps the map small, which makes
# a step cheap. The last phase lets each group open up.
PHASES = ((12, 80), (4, 60), (2, 110), (1, 50))
# From here on, a plane's forces are cheaper to interpolate on a grid than to sum by Barnes-Hut.
_GRID_ROWS = 1_000
_AXIS_ROWS, _AXIS_STEPS = 2_000, 12


def draw(vectors: Floats, links: csr_matrix, dims: int, seed: int) -> Doubles:
    """(n, dims) positions for n distinct, centred vectors and the weights between them."""
    random = np.random.default_rng(seed)
    start = _principal(vectors, dims, random)
    start /= start[:, 0].std() or 1
    if len(vectors) <= FEW:
        return start * np.sqrt(len(vectors))

    from openTSNE import TSNEEmbedding
    from openTSNE.affinity import PrecomputedAffinities

    # One thread, since the order of a sum would change the whole picture.
    embedding = TSNEEmbedding(
        1e-4 * (start + random.normal(0, 0.01, start.shape)),
        PrecomputedAffinities(links + links.T),
        negative_gradient_method="fft" if dims == 2 and len(vectors) >= _GRID_ROWS else "bh",
        # Coarser than openTSNE's defaults, for half the time and the same trustworthiness.
        ints_in_interval=1.5,
        min_num_intervals=25,
        theta=0.8,
        n_jobs=1,
    )
    for exaggeration, steps in PHASES:
        embedding.optimize(steps, exaggeration=exaggeration, inplace=True)
    return np.array(embedding)


def _principal(vectors: Floats, dims: int, random: np.random.Generator) -> Doubles:
    """Project on the principal axes. Unlike BLAS, `einsum` adds in one order on any machine."""
    some = vectors[:: -(-len(vectors) // _AXIS_ROWS)].astype(np.float64)
    mean = some.mean(axis=0)
    some -= mean
    axes = random.normal(size=(min(dims, vectors.shape[1]), vectors.shape[1]))
    for _ in range(_AXIS_STEPS):
        axes = np.einsum("an,nd->ad", np.einsum("nd,ad->an", some, axes), some)
        axes = np.ascontiguousarray(np.linalg.qr(axes.T)[0].T)
    projected = np.einsum("nd,ad->na", vectors, axes) - np.einsum("d,ad->a", mean, axes)
    return np.pad(projected, ((0, 0), (0, dims - len(axes))))
