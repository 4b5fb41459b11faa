"""Read the input, and match its rows with the stored items."""
