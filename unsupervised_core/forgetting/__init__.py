"""Erase items from every run and from people's work: `unsupervised forget`."""
