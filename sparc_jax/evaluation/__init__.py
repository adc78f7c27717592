"""Spectrum similarity metrics, and the pairing of predicted with measured spectra."""
