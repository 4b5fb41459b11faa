"""Choose the items to label next."""
