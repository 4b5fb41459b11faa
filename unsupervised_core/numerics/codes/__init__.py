"""Learn a shorter code for a vector."""
