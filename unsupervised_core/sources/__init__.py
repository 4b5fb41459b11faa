"""Files in, batches of items and rejects out."""
