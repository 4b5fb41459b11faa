"""The scikit-learn face of the blocks."""
