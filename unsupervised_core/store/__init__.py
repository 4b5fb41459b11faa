"""Commits, manifests and Parquet tables."""
