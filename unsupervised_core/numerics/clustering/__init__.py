"""k-means and competitive learning: on a sample, over chunks, and from night to night."""
