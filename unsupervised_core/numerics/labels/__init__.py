"""What to label next, what the other items are, and how far to trust that."""
