"""The enumeration against brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.carriers import ADDUCTS, get_chemistry
from sparc_jax.backbones.onepass.examples import build_example
from sparc_jax.backbones.onepass.fragments import MAX_GROUPS, enumerate_fragments
from sparc_jax.backbones.onepass.graph import AROMATIC, build_graph
from sparc_jax.backbones.onepass.groups import COST, MIDDLES, find_leaving_groups
from sparc_jax.backbones.onepass.ions import SMALL_LOSSES
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import parse_formula
from sparc_jax.chem.molecule import Molecule
from sparc_jax.chem.standardize import standardize

ARCHITECTURE = Architecture(scales_budget=True)


@st.composite
def draw_small_molecule(draw):
    """Connected graphs of up to eight C, N and O atoms, with up to three rings."""
    count = draw(st.integers(2, 8))
    pairs = {(draw(st.integers(max(atom - 3, 0), atom - 1)), atom) for atom in range(1, count)}
    pairs |= draw(st.sets(st.sampled_from(list(itertools.combinations(range(count), 2))), max_size=3))
    atoms = np.array([(draw(st.sampled_from([0, 0, 1, 3])), 1) for _ in range(count)], np.uint8)
    bonds = np.array([(*pair, 1) for pair in sorted(pairs)], np.uint8)
    return Molecule("", "", "", 0, False, atoms, bonds, None)


def find_components(atoms, bonds):
    components = [{atom} for atom in atoms]
    for first, second in bonds:
        if first in atoms and second in atoms:
            joined = [component for component in components if component & {first, second}]
            components = [component for component in components if component not in joined] + [set().union(*joined)]
    return [frozenset(component) for component in components]


def list_proper_subsets(count):
    return [frozenset(subset) for size in range(1, count) for subset in itertools.combinations(range(count), size)]


def find_groups_by_brute_force(molecule):
    """Each leaving group, and whether it leaves from the middle."""
    bonds, all_atoms = molecule.bonds[:, :2].tolist(), frozenset(range(len(molecule.atoms)))
    groups = {}
    for group in list_proper_subsets(len(all_atoms)):
        cut = [bond for bond in bonds if len(group & set(bond)) == 1]
        rest = find_components(all_atoms - group, bonds)
        if len(find_components(group, bonds)) > 1:
            continue
        if len(rest) == 1 and len(cut) <= 3:
            groups[group] = False
        elif len(rest) == len(cut) == 2 and len(group) <= 4 and molecule.atoms[list(group), 0].any():
            groups[group] = True
    return groups


def decode_atom_set(words, count):
    return frozenset(atom for atom in range(count) if words[atom // 64] >> atom % 64 & 1)


@given(draw_small_molecule())
def test_the_leaving_groups_are_those_that_brute_force_finds(molecule):
    groups = find_leaving_groups(build_graph(molecule))
    found = [
        (decode_atom_set(mask, len(molecule.atoms)), bool(sums[MIDDLES])) for mask, _, sums in zip(*groups, strict=True)
    ]
    assert len(set(found)) == len(found)
    assert dict(found) == find_groups_by_brute_force(molecule)


@given(draw_small_molecule())
def test_the_fragments_are_the_cheapest_that_brute_force_finds(molecule):
    graph, groups, count = build_graph(molecule), find_groups_by_brute_force(molecule), len(molecule.atoms)
    masks, _, sums = find_leaving_groups(graph)
    costs = {decode_atom_set(mask, count): group_sums[COST] for mask, group_sums in zip(masks, sums, strict=True)}
    expected = {frozenset(): 0}
    for lost in list_proper_subsets(count):
        components = find_components(lost, molecule.bonds[:, :2].tolist())
        if len(components) <= MAX_GROUPS and set(components) <= set(groups) and sum(map(groups.get, components)) <= 1:
            expected[lost] = sum(map(costs.get, components))
    for candidate_count in (8, 1000):
        fragments = enumerate_fragments(graph, 1000, candidate_count)
        for mask, group_sums in zip(fragments.masks, fragments.sums, strict=True):
            assert expected[frozenset(np.flatnonzero(~mask).tolist())] == group_sums[COST]
        assert fragments.copies.sum() == sum(cost <= fragments.sums[:, COST].max() for cost in expected.values())
    assert fragments.copies.sum() == len(expected)


@pytest.mark.parametrize(("smiles", "count"), [("c1ccccc1C1CC=CC1", 6), ("c1ccoc1", 5), ("C1CCCCC1", 0), ("C=CC=C", 0)])
def test_aromatic_bonds_are_found(smiles, count):
    assert (build_graph(standardize(smiles)).bonds[:, 2] // 4 == AROMATIC).sum() == count


@pytest.mark.parametrize("adduct", ADDUCTS, ids=lambda adduct: adduct.name)
def test_every_ion_is_its_fragment_with_the_slots_atoms_and_the_precursor_is_one(adduct):
    molecule = standardize("NC(Cc1ccc(O)cc1)C(=O)O")
    inputs, (mz, formulas, slots), masks, _ = build_example(ARCHITECTURE, molecule, adduct)
    assert mz[inputs.chemistry[2]] == mz.max() == adduct.compute_mz(molecule.formula)
    assert ((formulas >= 0) & (formulas <= adduct.compute_formula(molecule.formula))).all()
    assert (np.diff(mz) > 0).all()
    fragment, slot = np.nonzero(slots[1:] >= 0)
    expected = molecule.compute_fragment_formulas(masks[1:])[fragment] + get_chemistry(adduct).gains[slot]
    np.testing.assert_array_equal(formulas[slots[1:][fragment, slot]], expected)


def test_an_ions_sources_are_the_ions_that_differ_from_it_by_a_small_loss():
    inputs, (_, formulas, _), *_ = build_example(
        ARCHITECTURE, standardize("NC(Cc1c[nH]c2ccccc12)C(=O)O"), parse_adduct("M+H")
    )
    indices = {tuple(formula): index for index, formula in enumerate(formulas, 1)}
    losses = [parse_formula(loss) for loss in SMALL_LOSSES]
    expected = [[indices.get(tuple(formula + loss), 0) for loss in losses] for formula in formulas]
    assert np.mean(np.array(expected) > 0) > 0.3
    np.testing.assert_array_equal(inputs.sources, expected)


@pytest.mark.parametrize(
    ("adduct", "ion"), [("M+NH4", "M+H"), ("2M+H", "M+H"), ("2M+Na", "M+Na"), ("M+Cl", "M-H"), ("[M+CH3COO]-", "M-H")]
)
def test_a_cluster_can_fall_apart_into_the_plain_ion(adduct, ion):
    molecule = standardize("OCC1OC(O)C(O)C(O)C1O")
    assert (
        parse_adduct(ion).compute_mz(molecule.formula)
        in build_example(ARCHITECTURE, molecule, parse_adduct(adduct)).ions.mz
    )


@pytest.mark.parametrize("smiles", ["C" * 200, "C1" + "COC" * 60 + "C1", "FC(F)(F)" + "C(F)(F)" * 60 + "F"])
def test_the_largest_molecules_fit(smiles):
    example = build_example(ARCHITECTURE, standardize(smiles), parse_adduct("M+H"))
    assert (example.size, len(example.masks) > 10) == (ARCHITECTURE.sizes[-1], True)


def test_the_budget_grows_with_the_molecule_unless_the_architecture_fixes_it():
    molecules = [standardize("NC(CC(C)C)C(=O)NC(CO)C(=O)" * count + "O") for count in (2, 4, 6)]
    for architecture, expected in ((ARCHITECTURE, [256, 512, 1024]), (Architecture(), [256] * 3)):
        examples = [build_example(architecture, molecule, parse_adduct("M+H")) for molecule in molecules]
        assert [len(example.masks) for example in examples] == expected
