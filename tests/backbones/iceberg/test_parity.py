"""Parity of the Flax Iceberg with stored outputs of ms-pred."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from rdkit import Chem

from sparc_jax.backbones.iceberg import layers
from sparc_jax.backbones.iceberg.architecture import SLOTS
from sparc_jax.backbones.iceberg.inference import generate_fragments, predict_leaving_probabilities, score_examples
from sparc_jax.backbones.iceberg.packing import gather_pack
from sparc_jax.backbones.iceberg.records import concatenate_examples
from sparc_jax.backbones.iceberg.scorer import IcebergScorer, build_scorer_example, compute_scorer_capacity
from sparc_jax.backbones.iceberg.search import IcebergFragments
from sparc_jax.backbones.iceberg.slots import compute_slot_bins
from sparc_jax.backbones.requests import Conditions, PredictionRequest
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.standardize import standardize
from tests.support import build_dense_bins, cosine_similarity, load_golden_cases, load_golden_model
from weights_port import layout

RANDOM_MODELS = ["main", "iceberg_2.0", "msg-v1"]
parametrize_models = pytest.mark.parametrize("name", [*RANDOM_MODELS, "trained-compact", "trained-full"])

# ms-pred 2.1 gives [M+H-NH3]+ a wrong mass (case 25), and bins float32 masses, which moves a peak at a bin edge.
WRONG_MASS = {25}
AT_A_BIN_EDGE = {"main": {5, 18}}


def build_golden_molecule(case, tautomers):
    """The molecule with the stored bond orders. Like ms-pred, we take the Kekulé form of the installed RDKit."""
    return dataclasses.replace(standardize(str(case["smiles"]), tautomers), bonds=case["bonds"].astype(np.uint8))


@functools.cache
def build_golden_requests(name):
    model = load_golden_model(name)
    return {
        number: PredictionRequest(
            build_golden_molecule(case, model.search),
            Conditions(
                model.adducts.index(parse_adduct(str(case["adduct"]))),
                float(case["collision_energy"]),
                model.instruments.index(str(case["instrument"])) if model.instruments else 0,
            ),
        )
        for number, case in load_golden_cases(name).items()
    }


@functools.cache
def generate_golden_fragments(name):
    model = load_golden_model(name)
    return dict(
        zip(
            build_golden_requests(name),
            generate_fragments(model.generator, model.search, list(build_golden_requests(name).values())),
            strict=True,
        )
    )


def build_stored_example(name, number):
    """Build the scorer's input from ms-pred's fragments and bins, masked by this package's hydrogen ranges."""
    model, case, request = load_golden_model(name), load_golden_cases(name)[number], build_golden_requests(name)[number]
    fragments = IcebergFragments(case["frag_mask"].astype(bool), case["frag_broken"].astype(int))
    actual = compute_slot_bins(request.molecule, fragments, model.adducts[request.conditions.adduct], model.search)
    bins = np.where(actual >= 0, case["slot_bin"].reshape(-1, SLOTS), -1)
    return build_scorer_example(model.scorer.architecture, *request, *fragments, bins), bins


def sum_slots_by_bin(bins, slots):
    return build_dense_bins(np.maximum(bins.ravel(), 0), slots[: bins.size])


@parametrize_models
def test_structures_are_standardised_as_in_ms_pred(name):
    for number, case in load_golden_cases(name).items():
        molecule = standardize(str(case["smiles"]), load_golden_model(name).search)
        assert molecule.standard_smiles == str(case["canonical_smiles"])
        np.testing.assert_array_equal(molecule.bonds[:, :2], case["bonds"][:, :2])
        # Two Kekulé forms differ only in aromatic bonds, and give each atom the same valence.
        parsed = Chem.MolFromSmiles(molecule.standard_smiles)
        order_difference = molecule.bonds[:, 2].astype(int) - case["bonds"][:, 2]
        assert all(parsed.GetBondWithIdx(index).GetIsAromatic() for index in np.flatnonzero(order_difference).tolist())
        assert not np.bincount(molecule.bonds[:, :2].ravel(), order_difference.repeat(2)).any()
        np.testing.assert_array_equal(molecule.formula, case["root_formula"])
        assert build_golden_requests(name)[number].conditions.adduct == case["adduct_index"]


@parametrize_models
def test_leaving_probabilities_match(name):
    requests = [
        (request, IcebergFragments(np.ones((1, len(request.molecule.atoms)), bool), np.zeros(1)))
        for request in build_golden_requests(name).values()
    ]
    probabilities = predict_leaving_probabilities(load_golden_model(name).generator, requests)
    for case, leaving in zip(load_golden_cases(name).values(), probabilities, strict=True):
        np.testing.assert_allclose(leaving[0], case["root_leaving"], atol=1e-4, rtol=0)


@parametrize_models
def test_fragment_sets_match_where_they_are_stable(name):
    def to_set(masks, broken):
        return {(mask.astype(bool).tobytes(), int(count)) for mask, count in zip(masks, broken, strict=True)}

    stable = {number: case for number, case in load_golden_cases(name).items() if case["stable_masks"]}
    assert stable
    for number, case in stable.items():
        assert to_set(*generate_golden_fragments(name)[number]) == to_set(case["frag_mask"], case["frag_broken"]), (
            number
        )


@parametrize_models
def test_scorer_matches_on_stored_fragments(name):
    examples, bins = zip(*(build_stored_example(name, number) for number in build_golden_requests(name)), strict=True)
    outputs = score_examples(load_golden_model(name).scorer, examples)
    for case, slot_bin, slots in zip(load_golden_cases(name).values(), bins, outputs, strict=True):
        expected = build_dense_bins(case["binned_index"], case["binned_value"])
        np.testing.assert_allclose(sum_slots_by_bin(slot_bin, slots), expected, atol=1e-4, rtol=0)
        np.testing.assert_allclose(slots[: slot_bin.size], case["slot_intensity"].ravel(), atol=1e-4, rtol=0)


@parametrize_models
def test_spectra_from_smiles_match_where_they_are_stable(name):
    model, fragments_by_case = load_golden_model(name), generate_golden_fragments(name)
    outputs = score_examples(
        model.scorer,
        [
            model.build_example(request, fragments_by_case[number])
            for number, request in build_golden_requests(name).items()
        ],
    )
    different = set()
    for (number, request), slots in zip(build_golden_requests(name).items(), outputs, strict=True):
        case = load_golden_cases(name)[number]
        bins = compute_slot_bins(
            request.molecule, fragments_by_case[number], model.adducts[request.conditions.adduct], model.search
        )
        similarity = cosine_similarity(
            sum_slots_by_bin(bins, slots), build_dense_bins(case["binned_index"], case["binned_value"])
        )
        assert np.isfinite(similarity), number
        if case["stable_spectrum"] and similarity < 0.9999:
            different.add(number)
    assert different <= AT_A_BIN_EDGE.get(name, set()) | (WRONG_MASS if model.search == "2.1" else set())


@pytest.mark.parametrize("name", RANDOM_MODELS)
def test_gradients_match(name):
    scorer = load_golden_model(name).scorer
    examples = [build_stored_example(name, number)[0] for number in range(3)]
    capacity = compute_scorer_capacity(scorer.architecture, 1).expand_to_fit(examples)

    @jax.jit
    @jax.value_and_grad
    def loss(params, records, number, target):
        pack = gather_pack(records, jnp.array([number]), capacity)
        scores = layers.apply_network(
            IcebergScorer(scorer.architecture), {"params": params, "tables": scorer.tables}, pack
        )
        return jnp.mean((scores.bins[0] - target) ** 2)

    for number in range(3):
        case = load_golden_cases(name)[number]
        value, gradients = loss(
            scorer.params,
            concatenate_examples(examples),
            number,
            build_dense_bins(case["target_index"], case["target_value"]),
        )
        assert value == pytest.approx(case["loss"], rel=1e-4)
        actual, flat = {}, traverse_util.flatten_dict({"params": gradients})
        for entry in layout.build_mappings("scorer", scorer.architecture, instruments=False):
            if entry.path in flat:
                actual |= entry.to_torch(np.asarray(flat[entry.path]))
        stored = {key.removeprefix("grad/"): value for key, value in case.items() if key.startswith("grad/")}
        assert len(stored) == 10
        for tensor, expected in stored.items():
            assert np.linalg.norm(actual[tensor] - expected) <= 1e-3 * np.linalg.norm(expected), tensor
