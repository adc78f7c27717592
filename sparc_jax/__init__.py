"""Predict MS/MS spectra, and adapt the model to a spectral library with SPARC.

    import sparc_jax as sparc

    predictions = sparc.predict("queries.mgf", library="library.mgf")
    sparc.evaluate(predictions, "queries.mgf").summary()

The public names are listed in `__init__.pyi`. Each is imported on first use, because JAX takes a second or two to load.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
