"""Training a model of either backbone on measured spectra."""
