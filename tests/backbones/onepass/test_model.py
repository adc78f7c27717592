import dataclasses

import chex
import jax
import numpy as np
import pytest
from rdkit import Chem

import sparc_jax as sparc
from sparc_jax.adapt import losses
from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.carriers import ADDUCTS
from sparc_jax.backbones.onepass.examples import pack_examples
from sparc_jax.backbones.onepass.network import Network
from sparc_jax.backbones.onepass.targets import align_on_ions, build_ion_target
from sparc_jax.backbones.requests import Conditions, MeasuredPeaks, PredictionRequest, Tolerance
from sparc_jax.chem.formulas import compute_ion_mz
from sparc_jax.chem.standardize import standardize
from sparc_jax.evaluation.metrics import compute_metrics
from sparc_jax.runtime.context import RunContext
from sparc_jax.training.onepass import OnePassTrainingConfig, initialize_model
from sparc_jax.workflows.demo import QUERIES, REFERENCES
from tests.support import ROOT, assert_same_spectra, start_command, wait_for_success

AT_20_EV = Conditions(0, 20.0, 1)
RUTIN = "CC1OC(OCC2OC(Oc3c(-c4ccc(O)c(O)c4)oc4cc(O)cc(O)c4c3=O)C(O)C(O)C2O)C(O)C(O)C1O"


@pytest.fixture(scope="module")
def model():
    return sparc.load_model("onepass")


def assert_same_peaks(first, second):
    np.testing.assert_array_equal(first.mz, second.mz)
    np.testing.assert_allclose(first.intensity, second.intensity, atol=2e-3)


def shuffle_molecule(molecule, seed):
    """The same molecule with its atoms and bonds shuffled, in another Kekulé form."""
    rng = np.random.default_rng(seed)
    forms = list(Chem.ResonanceMolSupplier(Chem.MolFromSmiles(molecule.standard_smiles), Chem.KEKULE_ALL))
    forms = [form for form in forms if not any(atom.GetFormalCharge() for atom in form.GetAtoms())]
    bonds = molecule.bonds.copy()
    bonds[:, 2] = [bond.GetBondTypeAsDouble() for bond in forms[seed % len(forms)].GetBonds()]
    order = rng.permutation(len(molecule.atoms))
    bonds[:, :2] = order.argsort()[rng.permuted(bonds[:, :2], axis=1)]
    changes = {"atoms": molecule.atoms[order], "bonds": rng.permutation(bonds), "standard_smiles": str(seed)}
    return dataclasses.replace(molecule, **changes), bonds[:, 2].tobytes()


@pytest.mark.parametrize("smiles", [QUERIES["diazepam"], REFERENCES["propranolol"], RUTIN])
def test_neither_the_order_of_atoms_nor_the_kekule_form_changes_a_spectrum(model, smiles):
    molecules, forms = zip(*(shuffle_molecule(standardize(smiles), seed) for seed in range(6)), strict=True)
    first, *others = model.predict_peaks(
        [PredictionRequest(molecule, AT_20_EV) for molecule in molecules], RunContext(), all_peaks=True
    )
    assert len(set(forms)) > 1
    for other in others:
        assert_same_peaks(other, first)


def test_neither_other_molecules_nor_other_energies_change_a_spectrum(model):
    molecules = [standardize(smiles) for smiles in (*QUERIES.values(), *REFERENCES.values(), RUTIN)]
    requests = [
        PredictionRequest(molecule, AT_20_EV._replace(energy_ev=ev))
        for ev in (5, 10, 20, 40, np.nan)
        for molecule in molecules
    ]
    batched = model.predict_peaks(requests, RunContext(), all_peaks=True)
    for index in range(len(requests) - 1, 0, -13):
        assert_same_peaks(model.predict_peaks([requests[index]], RunContext(), all_peaks=True)[0], batched[index])


def test_every_adduct_is_predicted_without_a_library_and_every_peak_has_a_formula_and_a_fragment():
    predictions = sparc.predict(["NC(Cc1ccc(O)cc1)C(=O)O"], adduct=[adduct.name for adduct in ADDUCTS])
    assert (len(predictions), predictions.rejected) == (18, [])
    for prediction in predictions:
        record = prediction.record
        np.testing.assert_array_equal(record.mz, compute_ion_mz(prediction.counts, record.adduct.charge))
        assert all(prediction.fragment_smiles)
        assert (record.energy, record.instrument, record.fields["model"]) == (None, "Unknown", "onepass")
        assert 0 < float(record.fields["confidence"]) < 1


@pytest.mark.parametrize(
    ("smiles", "fragment"),
    [
        ("CC(=O)OC(CC(=O)[O-])C[N+](C)(C)C", 85.028),
        ("Cn1cnc2c1c(=O)n(C)c(=O)n2C", 138.066),
    ],
)
def test_everyday_metabolites_have_their_main_fragment(smiles, fragment):
    record = sparc.predict([smiles], energy="20 eV", instrument="QTOF")[0].record
    intensities = record.intensity * (record.mz < record.precursor_mz - 1)
    assert record.mz[intensities.argmax()] == pytest.approx(fragment, abs=1e-3)


def test_tryptophan_loses_ammonia_and_then_ketene():
    record = sparc.predict(["NC(Cc1c[nH]c2ccccc12)C(=O)O"], energy="20 eV", instrument="QTOF")[0].record
    assert {188.071, 146.060} <= set(record.mz[record.intensity > 5].round(3).tolist())


def test_the_view_of_ions_gives_the_cosine_of_the_peaks_convention(lab, model):
    record = sparc.read(lab / "queries.mgf").records[3]
    (ions,) = model.predict_peaks([PredictionRequest(standardize(record.structure), AT_20_EV)], RunContext())
    measured = MeasuredPeaks(record.mz, record.intensity, Tolerance(0, 0.004, 0.004))
    sqrt_intensities = np.pad(np.sqrt(ions.intensity), (0, 896 - len(ions.mz))).astype(np.float32)
    distance = losses.cosine_distance(
        *align_on_ions(sqrt_intensities, build_ion_target(ions.mz, measured, record.precursor_mz, 896))
    )
    expected = compute_metrics(record._replace(mz=ions.mz, intensity=ions.intensity), record, "peaks", 0.004).cosine
    assert 1 - distance == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def tiny_model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tiny_model_directory") / "model"
    initialize_model(OnePassTrainingConfig(hidden=16, rounds=1), 0).save(directory)
    return directory


def test_sharing_passes_and_sizes_changes_neither_a_loss_nor_its_gradient(tiny_model_directory):
    model, rng = sparc.load_model(tiny_model_directory), np.random.default_rng(0)
    molecules = [standardize(smiles) for smiles in (QUERIES["caffeine"], RUTIN, "NCC(=O)" * 18 + "O")]
    requests = [
        PredictionRequest(molecules[index], AT_20_EV._replace(energy_ev=5.0 * n))
        for n, index in enumerate([0, 1, 0, 2, 0, 0, 0])
    ]
    measured = [
        MeasuredPeaks(peaks.mz, rng.random(len(peaks.mz))) for peaks in model.predict_peaks(requests, RunContext())
    ]
    backbone, ids = (
        model.build_backbone(requests, measured, "ions", RunContext()),
        np.array([4, -1, 0, 3, 1, 2, 6, 5, 0], np.int32),
    )
    weights = jax.numpy.asarray(rng.random(len(ids)), np.float32)

    @jax.jit
    @jax.value_and_grad
    def compute_total(params, backbone, ids):
        return backbone.total(lambda position, *pair: weights[position] * losses.mixed_distance(*pair), params, ids)

    separate = [
        compute_total(model.params, backbone, np.where(np.arange(len(ids)) == position, ids, -1))
        for position in range(len(ids))
    ]
    assert (len(backbone.sizes), separate[1][0], all(value > 0 for value, _ in separate[2:])) == (3, 0, True)
    expected = jax.tree.map(lambda *parts: sum(parts), *separate)
    chex.assert_trees_all_close(compute_total(model.params, backbone, ids), expected, atol=1e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def fixed_budget_model_directory(tiny_model_directory, tmp_path_factory):
    """A random model with the architecture of format 2."""
    architecture, directory = Architecture(hidden=16, rounds=1), tmp_path_factory.mktemp("fixed") / "model"
    inputs = pack_examples([], architecture.sizes[0], 1), np.zeros((1, 1, 2), np.float32)
    weights = jax.device_get(jax.jit(Network(architecture).init)(jax.random.key(0), *inputs)["params"])
    dataclasses.replace(sparc.load_model(tiny_model_directory), architecture=architecture, weights=weights).save(
        directory
    )
    return directory


def test_the_papers_step_halves_the_squared_error_of_a_random_model(lab, tiny_model_directory):
    queries, settings = lab / "queries.mgf", {"k": 6, "learning_rate": 0.01}
    frozen = sparc.predict(queries, model=tiny_model_directory)
    adapted = sparc.predict(
        queries, model=tiny_model_directory, library=lab / "library.mgf", preset="paper", exclude="none", set=settings
    )
    frozen_mse, adapted_mse = (
        sparc.evaluate(predictions, queries, convention="iceberg").summary()["mse"] for predictions in (frozen, adapted)
    )
    assert adapted_mse < frozen_mse / 2


def test_the_papers_step_orders_prepared_files_and_devices_work_with_it(command, lab, fixed_budget_model_directory):
    options = (
        "--model",
        fixed_budget_model_directory,
        "--preset",
        "paper",
        "--set",
        "k=6",
        "--set",
        "learning_rate=0.01",
        "--exclude",
        "none",
    )
    for name in ("library", "queries"):
        assert command("prepare", lab / f"{name}.mgf", "-o", name)[0] == 0
    command("predict", "queries", *options[:2], "-o", "frozen.mgf")
    command("predict", "queries", "--library", "library", *options, "-o", "adapted.mgf")
    frozen, adapted = (
        sparc.evaluate(f"{n}.mgf", "queries", convention="iceberg").summary() for n in ("frozen", "adapted")
    )
    assert adapted["cosine"] > frozen["cosine"]
    study = sparc.orders(
        "queries",
        "study",
        2,
        controls=0,
        library="library",
        model=fixed_budget_model_directory,
        exclude="none",
        set={"k": 6, "learning_rate": 0.01},
    )
    assert study.summary()["cosine"][0] == pytest.approx(adapted["cosine"], abs=1e-5)
    blocked = "import sys; sys.modules['rdkit'] = None"
    wait_for_success(
        start_command(
            "predict", "queries", *options[:2], "-o", "many.mgf", prelude=blocked, env={"JAX_NUM_CPU_DEVICES": "2"}
        )
    )
    assert_same_spectra("many.mgf", "frozen.mgf")


def test_a_stepped_energy_is_the_mixture_of_its_steps_in_prediction_and_in_the_step(tiny_model_directory):
    model, molecule, steps = (
        sparc.load_model(tiny_model_directory),
        standardize(QUERIES["caffeine"]),
        (5.0, 25.0, 150.0),
    )
    singles = [PredictionRequest(molecule, AT_20_EV._replace(energy_ev=energy)) for energy in (*steps, 60.0)]
    stepped = dataclasses.replace(singles[-1], energy_steps_ev=steps)
    *parts, at_mean, mixture = model.predict_peaks([*singles, stepped], RunContext(), all_peaks=True)
    expected = sum(part.intensity / part.intensity.sum() for part in parts)
    np.testing.assert_allclose(mixture.intensity, 100 * expected / expected.max(), atol=1e-4)
    assert np.abs(mixture.intensity - at_mean.intensity).max() > 0.01

    requests, no_peaks = [stepped, singles[-1]], MeasuredPeaks(np.zeros(0), np.zeros(0))
    backbone = model.build_backbone(requests, [no_peaks] * 2, "ions", RunContext())
    for index, peaks in enumerate((mixture, at_mean)):
        compact = np.asarray(backbone.predict(model.params, jax.numpy.int32(index)).compact)
        assert_same_peaks(model.decode_peaks(requests[index], compact, RunContext(), all_peaks=True), peaks)


def test_a_model_of_format_2_predicts_a_stepped_energy_at_its_mean():
    model = sparc.load_model(ROOT / "tests" / "fixtures" / "0.2.0" / "model")
    request = PredictionRequest(standardize(QUERIES["caffeine"]), AT_20_EV)
    at_mean, stepped = model.predict_peaks(
        [request, dataclasses.replace(request, energy_steps_ev=(0.0, 40.0))], RunContext()
    )
    np.testing.assert_array_equal(stepped.intensity, at_mean.intensity)
