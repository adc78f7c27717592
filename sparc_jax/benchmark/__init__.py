"""Throughput of the adaptation step and of frozen prediction on synthetic input, for `sparc benchmark`."""
