import dataclasses

import numpy as np

from sparc_jax.chem.standardize import standardize
from sparc_jax.identification.embedding import compute_embedding_similarities, tokenize_molecule
from sparc_jax.identification.results import FragmentSpectrum
from tests.reports.rankings import METACETAMOL, PARACETAMOL, build_match

ESTER, AMINO_ACID = (build_match("", each, []).candidate for each in ("CCOC(=O)c1ccc(N)cc1", "NC(Cc1ccccc1)C(=O)O"))


def compute_similarities(mz, tolerance_da=0.01):
    fragments = FragmentSpectrum(np.array(mz), np.ones(len(mz)) / max(len(mz), 1), 165.5, tolerance_da)
    return compute_embedding_similarities(fragments, [ESTER, AMINO_ACID])


def test_each_spectrum_is_closest_to_its_own_isomer():
    assert np.argmax(compute_similarities([138.055, 120.0444, 94.0651, 77.0386])) == 0
    assert np.argmax(compute_similarities([120.0808, 103.0542, 131.0491, 93.0699])) == 1


def test_the_similarity_is_zero_at_unit_resolution_and_without_fragments():
    assert compute_similarities([138.0, 120.0], tolerance_da=0.5) == compute_similarities([]) == [0, 0]


def test_tokens_distinguish_positional_isomers_and_ignore_the_atom_order():
    para, meta = map(standardize, (PARACETAMOL, METACETAMOL))
    bonds = np.column_stack([len(para.atoms) - 1 - para.bonds[:, :2], para.bonds[:, 2]])
    reordered = dataclasses.replace(para, atoms=para.atoms[::-1], bonds=bonds)
    para_keys, reordered_keys, meta_keys = (tokenize_molecule(each).keys.tolist() for each in (para, reordered, meta))
    assert para_keys == reordered_keys != meta_keys
