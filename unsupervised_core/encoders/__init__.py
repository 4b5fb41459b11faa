"""A batch in, vectors out."""
