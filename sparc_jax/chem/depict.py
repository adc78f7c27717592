"""Fragments as SMILES and as drawings."""

import numpy as np
from rdkit import Chem

from sparc_jax.chem.molecule import Molecule


def _build_kekule_mol(molecule: Molecule) -> Chem.Mol:
    mol = Chem.MolFromSmiles(molecule.standard_smiles)
    Chem.Kekulize(mol, clearAromaticFlags=True)
    return mol


def format_fragment_smiles(molecule: Molecule, masks: np.ndarray) -> list[str]:
    """Return the SMILES of the atoms in each mask; empty if it has none."""
    mol, fragments = _build_kekule_mol(molecule), [tuple(np.flatnonzero(mask).tolist()) for mask in masks]
    smiles = {atoms: Chem.MolFragmentToSmiles(mol, atoms, kekuleSmiles=True) for atoms in set(fragments) if atoms}
    return [smiles.get(atoms, "") for atoms in fragments]


def draw_molecule(molecule: Molecule, mask: np.ndarray | None = None, size: tuple[int, int] = (300, 220)) -> str:
    """Return the molecule as SVG, with the atoms in `mask` highlighted."""
    from rdkit.Chem.Draw import rdMolDraw2D  # only this function needs its system libraries

    drawer = rdMolDraw2D.MolDraw2DSVG(*size)
    drawer.drawOptions().setHighlightColour((0.65, 0.82, 1.0))
    atoms = [] if mask is None else np.flatnonzero(mask).tolist()
    bonds = [] if mask is None else np.flatnonzero(mask[molecule.bonds[:, :2]].all(axis=1)).tolist()
    rdMolDraw2D.PrepareAndDrawMolecule(drawer, _build_kekule_mol(molecule), highlightAtoms=atoms, highlightBonds=bonds)
    drawer.FinishDrawing()
    return drawer.GetDrawingText()
