"""The scaffold and the fingerprint by which a library is split and searched."""

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator
from rdkit.Chem.Scaffolds import MurckoScaffold

from sparc_jax.chem.molecule import Descriptors

_MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
_ATOM_PAIRS = rdFingerprintGenerator.GetAtomPairGenerator(fpSize=3072)


def compute_descriptors(standard_smiles: str) -> Descriptors:
    """Return the scaffold and the fingerprint of a standardised structure."""
    with rdBase.BlockLogs():
        mol = Chem.MolFromSmiles(standard_smiles)
        bits = np.concatenate([generator.GetFingerprintAsNumPy(mol) for generator in (_MORGAN, _ATOM_PAIRS)])
        scaffold = Chem.MolToSmiles(MurckoScaffold.GetScaffoldForMol(mol))
    return Descriptors(scaffold or standard_smiles, np.packbits(bits))
