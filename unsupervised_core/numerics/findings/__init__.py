"""Duplicates, outliers and the names of clusters."""
