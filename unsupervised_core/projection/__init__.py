"""The t-SNE map of the items."""
