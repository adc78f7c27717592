"""Readers, writers and prepared files."""
