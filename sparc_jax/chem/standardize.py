"""Convert a written structure to the graph that the models take.

Atom order and Kekulé form change the networks' output, so these steps are part of the model.
"""

import functools
import re
from pathlib import Path

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.MolStandardize import rdMolStandardize

from sparc_jax.chem.fingerprints import compute_descriptors
from sparc_jax.chem.formulas import get_element_index
from sparc_jax.chem.molecule import MAX_ATOMS, MAX_BONDS, MAX_HYDROGENS, Molecule
from sparc_jax.chem.stability import has_stable_bonds, is_plain_smiles
from sparc_jax.runtime.errors import SparcError

_MAX_TEXT_LENGTH = {"line": 4_000, "molfile": 100_000}
_MAY_HAVE_STEREO = re.compile(r"[@/\\|\n]")  # as every InChI and molfile may
_BOND_ORDERS = {Chem.BondType.SINGLE: 1, Chem.BondType.DOUBLE: 2, Chem.BondType.TRIPLE: 3}

# Counter-ions and solvents, in their neutral forms. A lone atom (sodium, a halide, water) counts too.
_SALT_FORMERS = frozenset(
    Chem.CanonSmiles(smiles)
    for smiles in (
        *("OS(=O)(=O)O", "OP(=O)(O)O", "O[N+](=O)[O-]", "OC(=O)O", "O[Cl+3]([O-])([O-])[O-]", "F[B-](F)(F)F"),
        *("OC=O", "CC(=O)O", "OC(=O)C(F)(F)F", "OC(=O)C(=O)O", "OC(=O)C=CC(=O)O", "OC(=O)CCC(=O)O"),
        *("OC(=O)C(O)C(O)C(=O)O", "OC(=O)CC(O)C(=O)O", "OC(=O)CC(O)(CC(=O)O)C(=O)O", "CC(O)C(=O)O"),
        *("CS(=O)(=O)O", "COS(=O)(=O)O", "OS(=O)(=O)c1ccccc1", "Cc1ccc(cc1)S(=O)(=O)O", "CO", "CCO"),
        *("CCS(=O)(=O)O", "OCCS(=O)(=O)O", "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(=O)O)cc3ccccc23)c1O"),
    )
)
# Amines that acids are sold as salts of. Beside anything but an acid, such an amine is a compound in its own right.
_BASES = frozenset(
    Chem.CanonSmiles(smiles)
    for smiles in (
        *("CN", "CNC", "CN(C)C", "CCNCC", "CCN(CC)CC", "CC(C)N", "CC(C)(C)N", "NC1CCCCC1", "C1CCCCC1NC1CCCCC1"),
        *("NCCO", "OCCNCCO", "OCCN(CCO)CCO", "NCCOCCO", "OCCN1CCCC1", "NC(CO)(CO)CO", "CNCC(O)C(O)C(O)C(O)CO"),
        *("NCCN", "C1CNCCN1", "C1COCCN1", "c1ccccc1CNCCNCc1ccccc1", "C[N+](C)(C)CCO"),
        *("NCCCCC(N)C(=O)O", "NC(=N)NCCCC(N)C(=O)O"),
    )
)
_ACID = Chem.MolFromSmarts("[$([OH][#6,#15,#16]=O),$([OH][#7,c]),$([OH]C=C),$([nH]),$([NH]S(=O)=O),$([O-][C,S,P]=O)]")
_NON_METALS = frozenset(["H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "As", "Se", "Br", "I", "*"])
_ALKALI_METALS = frozenset(["Li", "Na", "K", "Rb", "Cs"])
_ALKALINE_EARTHS = frozenset(["Mg", "Ca", "Sr", "Ba"])
_OTHER_ELEMENT_OR_ISOTOPE = Chem.MolFromSmarts("[!#6&!#7&!#8,!0]")
_PYRROLIDE = Chem.MolFromSmarts("[#7-;R]")
_OXOACID_HYDROXYL = Chem.MolFromSmarts("[OH][#6,#15,#16]=O")
_OXONIUM = Chem.MolFromSmarts("[#8+]")


def standardize(structure: str, tautomers: str = "2.1") -> Molecule:
    """Standardise a SMILES, InChI or molfile, with the tautomer rules of the Iceberg version `tautomers`.

    Example:
        >>> standardize("[NH3+]CCc1ccc(O)c(O)c1.[Cl-]").smiles
        'NCCc1ccc(O)c(O)c1'
    """
    with rdBase.BlockLogs():
        parsed = _parse_structure(structure)
        desalted = len(Chem.GetMolFrags(parsed)) > 1
        parent = _select_parent(parsed) if desalted else parsed
        given_charge = Chem.GetFormalCharge(parent)
        if given_charge:
            parent = _neutralize(parent)
        _check_atoms(parent)
        smiles, standard_smiles, inchikey = _compute_identifiers(
            parent, tautomers, may_have_stereo=bool(_MAY_HAVE_STEREO.search(structure))
        )
        mol = parsed if standard_smiles == structure else Chem.MolFromSmiles(standard_smiles)
        if mol is None or not inchikey:
            raise SparcError("the structure does not survive standardisation through InChI")
        if "." in standard_smiles:
            raise SparcError("the structure has a bond to a metal, and falls apart when standardised")
        _check_composition(parent, mol)
        charge = Chem.GetFormalCharge(mol)
        fields = smiles, standard_smiles, inchikey, charge, desalted, *_build_graph(mol), compute_descriptors
        return Molecule(*fields, removed_proton_count=max(given_charge - charge, 0))


def _neutralize(ion: Chem.Mol) -> Chem.Mol:
    """Return the neutral form of an ion. A quaternary cation has one only if it has an acid to form an inner salt.

    An oxonium ion, such as an anthocyanin, stays a cation, as it is in spectral libraries.
    """
    mol = rdMolStandardize.Uncharger().uncharge(ion)
    charge = Chem.GetFormalCharge(mol)
    if charge <= 0 or mol.HasSubstructMatch(_OXONIUM):
        return mol
    atom_ranks = Chem.CanonicalRankAtoms(mol)
    hydroxyl_indices = {match[0] for match in mol.GetSubstructMatches(_OXOACID_HYDROXYL)}
    for atom in map(mol.GetAtomWithIdx, sorted(hydroxyl_indices, key=atom_ranks.__getitem__)[:charge]):
        atom.SetFormalCharge(-1)
        atom.SetNumExplicitHs(0)
    Chem.SanitizeMol(mol)
    return mol


def _parse_structure(structure: str) -> Chem.Mol:
    is_molfile = "M  END" in structure
    limit = _MAX_TEXT_LENGTH["molfile" if is_molfile else "line"]
    if len(structure) > limit:
        raise SparcError(f"the structure is longer than the limit of {limit:,} characters")
    if is_molfile:
        mol = Chem.MolFromMolBlock(structure)
    elif not structure.isascii():
        mol = None  # RDKit would stop reading at the non-ASCII character, and return the part before it
    elif structure.startswith("InChI="):
        mol = Chem.MolFromInchi(structure)
    else:
        options = Chem.SmilesParserParams()
        options.parseName = False  # or "CC O" would pass as ethane
        mol = Chem.MolFromSmiles(structure, options)
    if mol is None or not mol.GetNumAtoms():
        raise SparcError(f"the structure {'in the molfile' if is_molfile else repr(structure[:80])} is not valid")
    if mol.GetNumAtoms() > MAX_ATOMS:
        raise SparcError(f"the structure has {mol.GetNumAtoms()} heavy atoms, over the limit of {MAX_ATOMS}")
    # Iterating even an empty list of groups takes a tenth of the total time, and a plain SMILES has none.
    groups = Chem.GetMolSubstanceGroups(mol) if is_molfile or "|" in structure else ()
    if any(group.GetProp("TYPE") == "SRU" for group in groups):
        raise SparcError("the structure is a polymer, with a unit that repeats")
    return mol


def _select_parent(salt: Chem.Mol) -> Chem.Mol:
    """Return the one component of a salt or solvate that is neither counter-ion nor solvent."""
    components = Chem.GetMolFrags(salt, asMols=True)
    _check_no_metal_complex(salt, components)
    neutral = map(rdMolStandardize.Uncharger().uncharge, components)
    parts = {Chem.MolToSmiles(part, isomericSmiles=False): part for part in neutral if part.GetNumAtoms() > 1}
    compounds = {smiles: part for smiles, part in parts.items() if smiles not in _SALT_FORMERS} or parts
    non_bases = [part for smiles, part in compounds.items() if smiles not in _BASES]
    is_amine_salt = len(non_bases) == 1 and non_bases[0].HasSubstructMatch(_ACID)
    parents = non_bases if is_amine_salt else list(compounds.values())
    if len(parents) != 1:
        raise SparcError("the structure is a mixture, not one molecule or its salt")
    return parents[0]


def _check_no_metal_complex(salt: Chem.Mol, components: tuple[Chem.Mol, ...]) -> None:
    """Raise for a metal that stays bound in solution, such as platinum, iron or the magnesium in a chlorophyll."""
    is_chelating = any(len(part.GetSubstructMatches(_PYRROLIDE)) > 1 for part in components)
    separable = _NON_METALS | _ALKALI_METALS | (frozenset() if is_chelating else _ALKALINE_EARTHS)
    for atom in map(salt.GetAtomWithIdx, range(salt.GetNumAtoms())):
        if atom.GetSymbol() not in separable:
            raise SparcError(
                f"the structure is a metal complex ({atom.GetSymbol()}), not a salt; to predict a ligand, give it alone"
            )


def _check_composition(parent: Chem.Mol, standard: Chem.Mol) -> None:
    """Raise if the formulas differ. The InChI round trip can fill a radical's valence, which shifts every mass."""
    before, after = map(rdMolDescriptors.CalcMolFormula, (parent, standard))
    if before != after:
        raise SparcError(f"standardisation would change the structure from {before} to {after}; is it a radical?")


def _check_atoms(mol: Chem.Mol) -> None:
    if mol.GetNumAtoms() < 2:
        raise SparcError("the structure has a single heavy atom, so it cannot fragment")
    for (index,) in mol.GetSubstructMatches(_OTHER_ELEMENT_OR_ISOTOPE):
        atom = mol.GetAtomWithIdx(index)
        get_element_index(atom.GetSymbol())
        if atom.GetIsotope():
            raise SparcError(f"the structure has an isotope label ({atom.GetIsotope()}{atom.GetSymbol()})")


def _compute_identifiers(parent: Chem.Mol, tautomers: str, *, may_have_stereo: bool) -> tuple[str, str, str]:
    """Return the parent's SMILES, its standard SMILES and its InChIKey."""
    flat = Chem.Mol(parent)
    Chem.RemoveStereochemistry(flat)
    smiles = Chem.MolToSmiles(parent)
    if tautomers == "2.1" and has_stable_bonds(flat):
        flat_smiles = Chem.MolToSmiles(flat) if may_have_stereo else smiles
        if is_plain_smiles(flat_smiles):
            return smiles, flat_smiles, Chem.MolToInchiKey(parent)
    flat_inchi = Chem.MolToInchi(flat)
    inchikey = Chem.InchiToInchiKey(flat_inchi) if flat_inchi and not may_have_stereo else Chem.MolToInchiKey(parent)
    return smiles, _compute_standard_smiles(flat_inchi, tautomers), inchikey


def _compute_standard_smiles(flat_inchi: str, tautomers: str) -> str:
    restored = Chem.MolFromInchi(flat_inchi)
    if restored is None:
        raise SparcError("the structure does not survive standardisation through InChI")
    return Chem.MolToSmiles(_get_tautomer_enumerator(tautomers).Canonicalize(restored))


@functools.cache
def _get_tautomer_enumerator(tautomers: str) -> rdMolStandardize.TautomerEnumerator:
    parameters = rdMolStandardize.CleanupParameters()
    if tautomers == "2.1":
        parameters.tautomerTransformsFile = str(Path(__file__).with_name("tautomers.txt"))
    return rdMolStandardize.TautomerEnumerator(parameters)


def _build_graph(mol: Chem.Mol) -> tuple[np.ndarray, np.ndarray]:
    Chem.Kekulize(mol, clearAromaticFlags=True)
    atoms, bonds = [], []
    for atom in map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())):
        hydrogens = atom.GetTotalNumHs()
        if atom.GetDegree() > MAX_BONDS or hydrogens > MAX_HYDROGENS:
            raise SparcError(f"an atom has more than {MAX_BONDS} bonds or {MAX_HYDROGENS} hydrogens")
        atoms.append((get_element_index(atom.GetSymbol()), hydrogens))
    for bond in map(mol.GetBondWithIdx, range(mol.GetNumBonds())):
        order = _BOND_ORDERS.get(bond.GetBondType())
        if order is None:
            raise SparcError("the structure has a bond that is not single, double, triple or aromatic")
        bonds.append((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), order))
    return np.array(atoms, np.uint8), np.array(bonds, np.uint8)
