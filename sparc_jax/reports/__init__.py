"""Render results as plots, HTML pages and mzTab-M. Nothing here predicts or reads an input."""
