"""Learned codes, for `--reduce`: an autoencoder, a restricted Boltzmann machine, or PCA.

`kernels` has the three methods, `tasks` trains one on a sample of a Dask array, `stage` writes each
segment's codes, and `estimator` is the scikit-learn face of the autoencoder.
"""
