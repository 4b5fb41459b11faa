"""k-means, competitive learning, the choice of k, lasting ids and names."""
