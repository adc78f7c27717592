"""The default preset on the one-pass model, with libraries as labs have them."""

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.data.energy import Energy
from sparc_jax.io.write import write_library
from sparc_jax.workflows.demo import QUERIES, REFERENCES
from tests.support import assert_same_spectra, get_shared_path, simulate_library


def simulate_spectra(molecules, true="45 eV", **changes):
    """The model's own spectra at a higher energy than they state."""
    rows = [{"id": name, "smiles": smiles} for name, smiles in molecules.items()]
    changes = {"energy": Energy((15.0,), "eV"), **changes}
    predictions = sparc.predict(rows, energy=true, instrument=changes.get("instrument", "QTOF"))
    return [record._replace(fields={}).with_acquisition(**changes) for record in simulate_library(predictions)]


@pytest.fixture(scope="module")
def library():
    return simulate_spectra(REFERENCES)


@pytest.fixture(scope="module")
def queries():
    return simulate_spectra(QUERIES)


def compute_cosine(queries, **options):
    return sparc.evaluate(sparc.predict(queries, **options), queries).summary()["cosine"]


@pytest.mark.parametrize("stage", ["none", "finetune"])
def test_a_library_gains_and_its_log_has_the_held_out_scores(library, queries, stage, optimized):
    options = {"library": library, "set": {"stage": stage}}
    predictions = sparc.predict(queries, **options)
    assert sparc.evaluate(predictions, queries).summary()["cosine"] > compute_cosine(queries) + 0.2
    summary = predictions.log[0]["stage"]
    assert summary["adapted_cosine"] > summary["frozen_cosine"]
    if stage == "finetune":
        (_, before), *_, (_, after) = summary["held_out_loss"]
        assert after < before
    assert_same_spectra(sparc.predict(queries[::-1], **options)[::-1], predictions)


def test_a_steady_mass_offset_is_corrected_and_reported(library, queries, caplog):
    shifted = [record._replace(mz=record.mz * (1 + 50e-6) + 0.02) for record in library]
    assert compute_cosine(queries, library=shifted) == pytest.approx(compute_cosine(queries, library=library), abs=0.01)
    assert "offset of +30.0 mDa at m/z 200" in caplog.text


def with_isotope_peaks(record, fraction):
    """The record as a wide isolation window would show it, for ions with the precursor's fraction of carbon."""
    carbons = record.molecule.formula[0] * record.mz / record.precursor_mz
    intensities = np.append(record.intensity, fraction * 0.0108 * carbons * record.intensity)
    return record._replace(mz=np.append(record.mz, record.mz + 1.003355), intensity=intensities)


def test_isotope_peaks_are_never_learned_as_formulas_but_are_added_as_the_library_shows_them(library, caplog):
    wide, query = (
        [with_isotope_peaks(record, 0.6) for record in library],
        library[3].with_acquisition(energy=Energy((17.0,), "eV")),
    )
    (plain,), (heavy,) = (sparc.predict([query], library=references) for references in (library, wide))
    assert "isotope peaks at 6" in caplog.text or "isotope peaks at 5" in caplog.text
    intensities = dict(zip(heavy.formulas, heavy.record.intensity, strict=True))
    light = {formula: height for formula, height in intensities.items() if "[13C]" not in formula and height > 2}
    strong = plain.filter_by_intensity(2)
    assert light == pytest.approx(dict(zip(strong.formulas, strong.record.intensity, strict=True)), abs=1)
    assert not any("[13C]" in formula for formula in plain.formulas)
    base = heavy.record.intensity.argmax()
    isotope = np.abs(heavy.record.mz - heavy.record.mz[base] - 1.003355).argmin()
    other_carbons = {1: "", 2: "C"}.get(heavy.counts[base, 0], f"C{heavy.counts[base, 0] - 1}")
    assert heavy.formulas[isotope].startswith(f"[13C]{other_carbons}H")
    assert heavy.record.intensity[isotope] == pytest.approx(0.6 * 1.08 * heavy.counts[base, 0], rel=0.1)


def test_a_molecule_unlike_all_references_changes_far_less_than_their_analogues(library, queries):
    def compute_change(rows):
        return 1 - sparc.evaluate(sparc.predict(rows, library=library), sparc.predict(rows)).summary()["cosine"]

    unrelated = [{"smiles": "FC(F)(F)C(F)(F)C(F)(F)CS(=O)(=O)CCBr", "energy": "15 eV", "instrument": "QTOF"}]
    assert compute_change(unrelated) < compute_change(queries) / 10


def test_analogues_at_the_querys_energy_outweigh_those_at_another(library, queries):
    gentle = simulate_spectra(REFERENCES, "5 eV", energy=Energy((60.0,), "eV"))
    assert compute_cosine(queries, library=[*library, *gentle]) > compute_cosine(queries, library=gentle) + 0.2


def test_rounded_masses_are_used_at_unit_resolution_but_never_for_icebergs_bins(library, queries, small, caplog):
    rounded = [r._replace(mz=np.rint(r.mz), precursor_mz=float(round(r.precursor_mz))) for r in library]
    assert compute_cosine(queries, library=rounded) > compute_cosine(queries) + 0.1
    assert "unit resolution, so peaks are matched within 0.5 Da" in caplog.text
    assert_same_spectra(
        sparc.predict(queries, model=small, library=rounded), sparc.predict(queries, model=small), atol=0
    )
    assert "were rounded" in caplog.text


def test_a_library_whose_peaks_are_shuffled_adapts_nothing(library, queries, caplog):
    donors = library[5:] + library[:5]
    shuffled = [r._replace(mz=other.mz, intensity=other.intensity) for r, other in zip(library, donors, strict=True)]
    assert_same_spectra(sparc.predict(queries, library=shuffled), sparc.predict(queries), atol=0)
    assert "mixed up" in caplog.text


def test_a_mislabelled_reference_is_left_out_and_listed(library, queries):
    wrong = library[0]._replace(id="wrong", mz=np.array([60.9, 101.75, 133.6]), intensity=np.ones(3))
    predictions = sparc.predict(queries, library=[*library, wrong])
    assert [(row.id, "mislabelled" in row.reason) for row in predictions.rejected] == [("wrong", True)]
    assert_same_spectra(predictions, sparc.predict(queries, library=library))


@pytest.mark.parametrize("size", [1, 16])
def test_a_measured_query_follows_its_measurement_unless_it_is_excluded(library, size):
    query = library[0]
    (prediction,) = sparc.predict([query], library=library[:size])
    assert prediction.record.fields["measured"] == query.id
    assert sparc.evaluate([prediction], [query]).summary()["cosine"] > 0.99
    other_energy = query.with_acquisition(energy=Energy((18.0,), "eV"))
    assert "measured" not in sparc.predict([other_energy], library=library[:size])[0].record.fields
    assert "measured" not in sparc.predict([query], library=library[:2], exclude="molecule")[0].record.fields


@pytest.mark.parametrize(("unit", "true"), [("NCE", "NCE 40"), ("eV", "40 eV")])
def test_a_librarys_spectra_decide_the_unit_of_bare_orbitrap_energies_and_queries_follow(unit, true, caplog):
    library = simulate_spectra(REFERENCES, true, instrument="Orbitrap", energy=Energy((40.0,), ""))
    options = {"library": library, "energy": "40", "set": {"stage": "none"}}
    (prediction,) = sparc.predict([QUERIES["caffeine"]], **options)
    assert f"are read as {unit}" in caplog.text
    assert prediction.record.energy.values[0] == pytest.approx(40 if unit == "eV" else 40 * 195.09 / 500, abs=0.01)


def test_without_a_library_the_unit_of_a_bare_orbitrap_energy_is_required():
    with pytest.raises(sparc.SparcError, match="--energy-unit"):
        sparc.predict(["CCCCO"], energy="35", instrument="Q Exactive")
    for options in ({"instrument": "QTOF"}, {"instrument": "Q Exactive", "energy_unit": "eV"}):
        assert sparc.predict(["CCCCO"], energy="35", **options)[0].record.energy == Energy((35.0,), "eV")


def test_the_first_library_is_the_one_to_predict_for(library, queries, tmp_path):
    write_library(tmp_path / "ours.msp", library)
    write_library(tmp_path / "theirs.msp", simulate_spectra(REFERENCES, "5 eV"))
    files = [tmp_path / "ours.msp", tmp_path / "theirs.msp"]
    assert compute_cosine(queries, library=files) > compute_cosine(queries, library=files[::-1]) + 0.1


def test_validation_spectra_are_never_learned_from(library, queries):
    options = {"validation": library[:4], "set": {"stage": "none", "cautious": False, "analogue_weight": 0}}
    log = sparc.predict(queries, library=library, **options).log
    assert {name for entry in log for name in entry["support"]} == {record.id for record in library[4:]}


def test_settings_and_options_without_effect_are_reported(library, queries, caplog):
    sparc.predict(queries, library=library[:2], set={"learning_rate": 0.1, "k": 4}, energy="20 eV")
    assert "settings, learning_rate can have no effect" in caplog.text
    assert "--energy has no effect" in caplog.text


def test_a_real_unit_resolution_library_is_usable():
    summary = sparc.inspect(get_shared_path("libraries", "keio_unit_mass", "library.mgf"))
    assert summary["usable"] == summary["records"] == 923
