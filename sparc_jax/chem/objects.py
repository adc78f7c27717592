"""RDKit molecules that a user passes to the API."""

from rdkit import Chem


def format_rdkit_smiles(mol: Chem.Mol) -> str:
    """Return the SMILES of `mol`, with its stereochemistry."""
    return str(Chem.MolToSmiles(mol))
