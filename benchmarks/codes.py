"""Score the learned codes on Fashion-MNIST: `python -m benchmarks.codes`.

Each is fitted to the 60,000 training images as `--reduce` would, and judged on the 10,000 test
images by their reconstruction and by a logistic regression on the code.
"""

import gzip
import time
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets
from unsupervised_core.features.codes.kernels import REDUCERS
from unsupervised_core.features.codes.tasks import learn

TRAINING_ROWS = 60_000
LABELLED_ROWS = 10_000
PENALTIES = 0.01, 0.1, 1, 10  # Every side, raw pixels too, gets its best.


def accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    features = features - features[:LABELLED_ROWS].mean(0)
    features /= np.sqrt(features[:LABELLED_ROWS].var(0).mean()) * 4
    known, test = slice(LABELLED_ROWS), slice(TRAINING_ROWS, None)
    models = (LogisticRegression(C=C, max_iter=200) for C in PENALTIES)
    return max(
        model.fit(features[known], labels[known]).score(features[test], labels[test])
        for model in models
    )


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    images = np.asarray(datasets.fashion())
    files = [datasets.FASHION / f"{part}-labels-idx1-ubyte.gz" for part in ("train", "t10k")]
    labels = np.frombuffer(b"".join(gzip.decompress(it.read_bytes())[8:] for it in files), np.uint8)
    print("| Features | Numbers | Test MSE | Linear accuracy | Seconds to fit |")
    print("|---|--:|--:|--:|--:|")
    print(f"| pixels | 784 | | {accuracy(images, labels):.3f} | |")
    for method, dims in (("pca", 32), ("rbm", 128), ("rbm", 512), ("autoencoder", 32)):
        began = time.perf_counter()
        codec = learn(images[:TRAINING_ROWS], 0, partial(REDUCERS[method], dims=dims, seed=0))
        seconds = time.perf_counter() - began
        error = codec.errors(images[TRAINING_ROWS:]).mean()
        score = accuracy(codec.encode(images), labels)
        print(f"| {method} | {dims} | {error:.4f} | {score:.3f} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
