"""Groups of items that are copies of each other."""
