"""Measurements of quality and speed. Run them from the repository's root, as `python -m benchmarks.NAME`."""
