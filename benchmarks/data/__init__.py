"""Builds the benchmarks' data from public repositories and the lists of accessions in `lists/`."""
