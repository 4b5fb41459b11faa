"""Import labels, and keep each with its item."""
