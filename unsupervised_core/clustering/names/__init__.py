"""The names of clusters."""
