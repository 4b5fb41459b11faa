"""Compile the kernels that most tests need: `python -m tests.kernels`."""

import tempfile
from pathlib import Path

import numpy as np

import unsupervised_core as uc

ROWS = 7000  # enough for an approximate search


def main():
    random = np.random.default_rng(0)
    X = (random.normal(size=(ROWS + 100, 8)) @ random.normal(size=(8, 64))).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.npy")
        for rows in (X[:ROWS], X[10:]):
            np.save(file, rows)
            uc.run(uc.Job(inputs=file, out=f"{folder}/store", workers=1, report=False))
    for rows in (X, X[:200, :2].astype(np.float64)):
        uc.KMeans(20).fit(rows)
        uc.CompetitiveLearning(20).fit(rows)
        uc.NeighborIndex().fit(rows).kneighbors(rows[:50])
    # Clusters as tight as those of made-up data are fitted again in float64.
    tight = np.tile(X[:3, :8], (20, 1)) + np.float32(1e-4) * X[:60, 8:16]
    uc.KMeans(3, metric="cosine").fit(tight)


if __name__ == "__main__":
    main()
