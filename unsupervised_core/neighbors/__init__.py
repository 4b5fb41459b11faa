"""The sharded IVF index and the k-NN graph."""
