"""Annotate unknown features: group scans, search a database, score predicted spectra, and weigh the evidence."""
