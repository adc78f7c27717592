"""The key under which two structures are one molecule."""

from rdkit import Chem, rdBase


def compute_connectivity_key(standard_smiles: str) -> str:
    """Return the first block of a standardised structure's InChIKey, or an empty string if it has none."""
    with rdBase.BlockLogs():
        return Chem.MolToInchiKey(Chem.MolFromSmiles(standard_smiles))[:14]
