"""The map: choose its items, draw it with t-SNE, and place new items in it."""
