"""Comparisons with other libraries. Run one as `python -m benchmarks.NAME`."""
