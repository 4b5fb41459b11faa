"""Predict a label for every item."""
