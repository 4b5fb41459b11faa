"""The Dask graphs: the training set, the k-NN search, label propagation, and the writing."""
