"""Picking, predicting and splitting, chunk by chunk on the workers."""
