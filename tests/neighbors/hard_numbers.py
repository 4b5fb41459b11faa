"""Changes to an array that defeat 8 bits, or float32 products, or k-means cells."""

import numpy as np


def changed(X, where, value):
    X = X.copy()
    X[where] = value
    return X


def far_apart(X):
    centres = np.random.default_rng(2).normal(size=(100, X.shape[1])) * 1e3
    return (centres[np.arange(len(X)) % 100] + X / 1e3).astype(np.float32)


HARD = {
    "an offset of a million": lambda X: X + np.float32(1e6),
    "unix times": lambda X: changed(
        X.astype(np.float64), np.s_[:, 0], 1.8e9 + X[:, 0].astype("f8")
    ),
    "latitude and longitude": lambda X: X / 1e4 + np.float32(48.85),
    "one column a million times the others": lambda X: changed(X, np.s_[:, 0], X[:, 0] * 1e6),
    "one outlier": lambda X: changed(X, 0, 1e9),
    "tight clusters far apart": far_apart,
    "near copies": lambda X: np.repeat(X[::7], 7, axis=0) + X / 1e5,
    "huge values": lambda X: X * np.float32(1e25),
    "tiny values": lambda X: X * np.float32(1e-25),
    "sorted rows": lambda X: X[np.argsort(X[:, 0])],
    "a class in the last chunk": lambda X: changed(X, np.s_[-40:], X[-40:] + 100),
    "nine in ten identical": lambda X: changed(X, np.arange(len(X)) % 10 > 0, X.mean(axis=0)),
    "all identical": lambda X: changed(X, np.s_[:], X[0]),
}
