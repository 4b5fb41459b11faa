"""An outlier score for every item."""
