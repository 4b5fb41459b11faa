"""Learned codes: autoencoder, PCA and RBM."""
