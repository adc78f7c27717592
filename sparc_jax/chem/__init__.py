"""Elements, formulas, adducts, standardisation, fingerprints and drawings. Only this package imports RDKit."""
