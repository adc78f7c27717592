import dataclasses

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.methods import first_stage
from sparc_jax.methods.confidence import fit_confidence_correction, fit_ridge
from sparc_jax.methods.config import build_method_config
from sparc_jax.methods.identity import compute_fit_identity
from sparc_jax.options import Options
from sparc_jax.workflows.run import load_references, start_run
from tests.support import assert_same_spectra, simulate_library

QUICK = {"stage": "finetune", "stage_steps": 64, "stage_learning_rate": 1e-2}


def compute_mean_cosine(lab, **options):
    return sparc.evaluate(sparc.predict(lab / "queries.mgf", **options), lab / "queries.mgf").summary()["cosine"]


def test_fine_tuning_gains_says_so_and_is_cached(lab, small, caplog, monkeypatch):
    options = {"model": small, "library": lab / "library.mgf", "set": QUICK}
    first = sparc.predict(lab / "queries.mgf", **options)
    assert "On 16 held-out spectra, frozen and adapted" in caplog.text
    assert 0 <= float(first[0].record.fields["confidence"]) <= 1
    assert first[0].record.fields["nearest_references"].startswith("theo")
    monkeypatch.setattr(first_stage.FirstStage, "_compute_result", None)
    assert_same_spectra(sparc.predict(lab / "queries.mgf", **options), first, atol=0)
    assert compute_mean_cosine(lab, **options) > compute_mean_cosine(lab, model=small) + 0.1


@pytest.mark.parametrize(
    "conditions",
    [
        {"adduct": "M-H", "energy": "20 eV"},
        {"adduct": "M+H", "energy": "70 eV"},
        {"adduct": "M+H", "instrument": "Orbitrap"},
    ],
)
def test_conditions_that_the_library_lacks_get_the_source_model(lab, small, conditions):
    predictions = sparc.predict(["OC(=O)c1ccccc1N"], model=small, library=lab / "library.mgf", set=QUICK, **conditions)
    assert_same_spectra(predictions, sparc.predict(["OC(=O)c1ccccc1N"], model=small, **conditions), atol=0)
    assert predictions[0].record.fields.items() >= {"adapted": "false", "library": "library.mgf"}.items()


def test_references_from_an_unnamed_instrument_serve_queries_for_any(lab, small):
    library = [record.with_acquisition(instrument="") for record in sparc.read(lab / "library.mgf").records]
    query = {"smiles": "OC(=O)c1ccccc1N", "instrument": "Orbitrap"}
    assert sparc.predict([query], model=small, library=library, set=QUICK)[0].record.fields["adapted"] == "true"


def test_fine_tuning_on_a_tiny_library_or_one_that_the_model_knows_changes_nothing(lab, caplog, optimized):
    frozen, options = sparc.predict(lab / "queries.mgf"), {"stage": "finetune", "analogue_weight": 0}
    tiny, known = sparc.read(lab / "library.mgf").records[:5], simulate_library(sparc.predict(lab / "library.mgf"))
    for library, reason in ((tiny, "too few"), (known, "no clear gain")):
        assert_same_spectra(sparc.predict(lab / "queries.mgf", library=library, set=options), frozen, atol=0)
        assert reason in caplog.text


def test_specialize_saves_the_checkpoint_that_predict_goes_on_from(command, lab, small):
    options = (
        "--library",
        lab / "library.mgf",
        "--validation",
        lab / "queries.mgf",
        "--model",
        small,
        "--exclude",
        "none",
    )
    options += ("--preset", "paper", "--set", "k=10", "--set", "learning_rate=1e-2", "--set", "support_loss=cosine")
    assert command("specialize", *options, "-o", "model")[0] == 0
    assert compute_mean_cosine(lab, model="model") > compute_mean_cosine(lab, model=small)
    command("predict", lab / "library.mgf", *options, "-o", "both.mgf")
    command("predict", lab / "library.mgf", *options[:2], *options[6:], "--model", "model", "-o", "after.mgf")
    assert_same_spectra("both.mgf", "after.mgf")
    assert (
        "not specialised on"
        in command("predict", "--smiles", "CCO", "--adduct", "M-H", "--model", "model", "-o", "x.mgf")[2]
    )


@pytest.mark.parametrize("preset", ["retrieval", "default"])
def test_a_custom_loss_enters_the_key_with_what_it_closes_over(lab, small, preset):
    run = start_run(Options(model=small))
    library = ReferenceSet(load_references(run, [lab / "library.mgf"], "references"))

    def compute_identity(power):
        method = build_method_config(preset, {"support_loss": lambda a, b: ((a - b) ** power).mean()}, "iceberg")
        return compute_fit_identity(run.source, method, 0, library)

    assert compute_identity(2) == compute_identity(2) != compute_identity(4)


def test_the_order_of_a_models_adducts_enters_the_key(small):
    model = sparc.load_model(small)
    reordered = dataclasses.replace(model, adducts=model.adducts[::-1])
    keys = [
        compute_fit_identity(
            start_run(Options(model=m)).source, build_method_config("default", {}, "iceberg"), 0, ReferenceSet()
        )
        for m in (model, reordered)
    ]
    assert keys[0] != keys[1]


def test_confidence_recovers_a_linear_rule():
    table = np.random.default_rng(0).uniform(size=(4000, 3))
    assert fit_ridge(table, 0.2 + table @ [0.5, 0, -0.1]).tolist() == pytest.approx([0.2, 0.5, 0, -0.1], abs=0.01)


def test_a_librarys_correction_keeps_a_real_slope_and_drops_those_that_only_fit_its_molecules():
    rng, molecules = np.random.default_rng(0), np.repeat(np.arange(30), 6)
    signals, luck = rng.uniform(size=(30, 12))[molecules], rng.normal(0, 0.2, 30)[molecules]
    assert np.abs(fit_confidence_correction(signals, signals[:, 0] + luck, molecules)[1:]).max() < 0.03
    assert fit_confidence_correction(signals, signals[:, 0] + signals[:, 1] / 2, molecules)[2] > 0.3
