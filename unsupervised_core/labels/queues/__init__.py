"""The files that people label in, and the labels that come back in them."""
