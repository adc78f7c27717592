import dataclasses
import json
import signal

import numpy as np
import pytest
from rdkit import Chem

import sparc_jax as sparc
from sparc_jax.chem.formulas import compute_ion_mz
from sparc_jax.data.binning import compute_bin_indices
from sparc_jax.workflows.demo import QUERIES, REFERENCES
from tests.support import assert_same_spectra, read_tsv, start_command, wait_for_success

PAPER = ("--preset", "paper", "--set", "k=10", "--set", "learning_rate=1e-3")


@pytest.fixture
def adapt(command, lab, small):
    def run(queries, output, *more):
        status, _, err = command(
            "predict", queries, "--library", lab / "library.mgf", "--model", small, *PAPER, "-o", output, *more
        )
        assert status == 0, err
        return err

    return run


@pytest.mark.parametrize("adduct", ["[M+H]+", "[M-H]-", "[M+Na]+", "[M]+"])
@pytest.mark.parametrize("model", ["onepass", "iceberg"])
def test_peaks_are_distinct_ions_that_fit_in_the_precursor(adduct, model):
    for record, counts, _ in sparc.predict(list((QUERIES | REFERENCES).values()), adduct=adduct, model=model):
        assert (np.diff(record.mz) > 0).all()
        assert record.mz.max() <= record.precursor_mz
        assert ((counts >= 0) & (counts <= record.adduct.compute_formula(record.molecule.formula))).all()
        np.testing.assert_array_equal(record.mz, compute_ion_mz(counts, record.adduct.charge))
        assert (record.intensity.max(), len(set(compute_bin_indices(record.mz))) <= 100) == (100, True)


def test_any_spelling_of_a_molecule_gives_the_same_spectrum():
    spellings = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(QUERIES["sulfamethoxazole"]), 12, randomSeed=2)
    predictions = sparc.predict(spellings)
    assert_same_spectra(predictions, [predictions[0]] * 12, atol=0)


def test_missing_conditions_get_defaults_that_are_reported(command):
    _, _, err = command("predict", "--smiles", "CCCCO", "--model", "iceberg", "-o", "bare.mgf")
    command(
        "predict",
        "--smiles",
        "CCCCO",
        "--energy",
        "20eV",
        "--instrument",
        "Q-TOF",
        "--model",
        "iceberg",
        "-o",
        "full.mgf",
    )
    assert "taken as 20 eV: 1" in err
    assert "taken as QTOF: 1" in err
    assert_same_spectra("bare.mgf", "full.mgf", atol=0)


def test_a_suspect_list_becomes_a_library_at_every_combination(command, tmp_path):
    (tmp_path / "suspects.csv").write_text("name,smiles,RT,adduct\nbutanol,CCCCO,2.5,\nfixed,CCCN,1,M+H\n")
    options = ("--adduct", "M+H", "--adduct", "M-H", "--energy", "10eV", "--energy", "40eV")
    command("predict", "suspects.csv", *options, "-o", "all.msp")
    command("predict", "suspects.csv", *options, "--merge-energies", "-o", "merged.mgf")
    records = sparc.read("all.msp").records
    assert [r.id for r in records] == [f"butanol_{a}_{e}eV" for a in ("[M+H]+", "[M-H]-") for e in (10, 40)] + [
        "fixed_10eV",
        "fixed_40eV",
    ]
    assert records[0].fields.items() >= {"RetentionTime": "2.5", "name": "butanol"}.items()
    assert min(r.intensity.min() for r in records) >= 0.1
    merged = sparc.read("merged.mgf").records
    assert [(r.id, r.energy.values) for r in merged] == [
        (name, (10, 40)) for name in ("butanol_[M+H]+", "butanol_[M-H]-", "fixed")
    ]
    assert set(merged[0].mz) >= {mz for record in records[:2] for mz in record.mz[record.intensity > 1]}


def test_bad_rows_are_listed_and_the_rest_predicted(command, tmp_path):
    rows = {
        "CCO,M+H": "",
        "C1C,M+H": "not valid",
        "CCN,[M+H-H2O]+": "too little O",
        "CCO,M+K": "untrained",
        "CCO,[2M+H]+": "not supported by model",
        "C[N+](C)(C)C,M+H": "charge",
    }
    (tmp_path / "q.csv").write_text("\n".join(["smiles,adduct", *rows]))
    status, _, err = command("predict", "q.csv", "--model", "iceberg", "-o", "out.mgf")
    assert (status, "Rejected queries: 5" in err, len(sparc.read("out.mgf").records)) == (0, True, 1)
    for line, (row, reason) in enumerate(
        zip(read_tsv("out.mgf.rejected.tsv"), list(rows.values())[1:], strict=True), 3
    ):
        assert (row["file"], int(row["line"]), reason in row["reason"]) == ("q.csv", line, True)
    status, _, err = command("predict", "q.csv", "--model", "iceberg", "--strict", "-o", "strict.mgf")
    assert (status, "q.csv, line 3" in err, (tmp_path / "strict.mgf").exists()) == (2, True, False)


def test_an_untrained_adduct_needs_references_to_learn_it_from(small):
    library = [{"smiles": "C" * size + "O", "adduct": "M+K", "peaks": [(38.963, 1)]} for size in range(2, 10)]
    options = {"adduct": "M+K", "model": small, "set": {"k": 10}}
    assert sparc.predict(["CCCCO"], library=library, preset="paper", **options)[0].record.fields["adapted"] == "true"
    for references, preset in ((library[:1], "paper"), (library, "default")):  # too few; too few to show a gain
        with pytest.raises(sparc.SparcError, match="untrained"):
            sparc.predict(["CCCCO"], library=references, preset=preset, **options)


def test_a_diverged_run_stops_and_writes_nothing(command, lab, small, tmp_path):
    settings = ("--set", "learning_rate=1e30", "--set", "guard=none", "--model", small)
    status, _, err = command(
        "predict", lab / "queries.mgf", "--library", lab / "library.mgf", *PAPER[:4], *settings, "-o", "x.mgf"
    )
    assert (status, "diverged" in err, (tmp_path / "x.mgf").exists()) == (2, True, False)


def test_an_ion_trap_hybrid_falls_back_to_the_orbitrap(small):
    model = sparc.load_model(small)
    without = dataclasses.replace(model, card=dataclasses.replace(model.card, decayed=["IT-FT"]))
    assert sparc.predict(["CCCCO"], model=without, instrument="IT-FT")[0].record.instrument == "Orbitrap"


def test_measured_peaks_of_queries_change_nothing_and_a_seed_gives_the_same_bytes(adapt, lab, tmp_path):
    lines = (lab / "queries.mgf").read_text().splitlines()
    (tmp_path / "altered.mgf").write_text("\n".join("55.5 1" if line[:1].isdigit() else line for line in lines))
    adapt(lab / "queries.mgf", "a.mgf")
    adapt("altered.mgf", "b.mgf")
    adapt(lab / "queries.mgf", "c.mgf", "--seed", 1)
    a, b, c = ((tmp_path / f"{name}.mgf").read_bytes() for name in "abc")
    assert a == b != c


def test_episodic_predictions_do_not_depend_on_order(lab, small):
    queries = sparc.read(lab / "queries.mgf").records
    options = {
        "library": lab / "library.mgf",
        "model": small,
        "preset": "paper",
        "set": {"k": 10, "episodic": True, "learning_rate": 1e-2},
    }
    assert_same_spectra(sparc.predict(queries, **options), sparc.predict(queries[::-1], **options)[::-1], atol=0)


def test_the_log_leak_marks_and_exclusion(adapt, command, lab, tmp_path):
    adapt(lab / "library.mgf", "seen.mgf", "--log", "log.jsonl")
    assert json.loads(command("evaluate", "seen.mgf", lab / "library.mgf", "--json")[1])["in_library"] == 16
    entries = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [entry["support"][0] for entry in entries] == list(REFERENCES)
    assert "sharing a scaffold: 11" in adapt(lab / "queries.mgf", "apart.mgf", "--exclude", "scaffold")
    assert json.loads(command("evaluate", "apart.mgf", lab / "queries.mgf", "--json")[1])["in_library"] == 0


def test_falling_back_to_other_adducts_is_said(adapt, tmp_path):
    (tmp_path / "q.smi").write_text("OC(=O)c1ccccc1")
    assert "fell back to other adducts: 1" in adapt("q.smi", "out.mgf", "--adduct", "M-H")


@pytest.mark.parametrize("preset", ["tent", "cotta", "retrieval"])
def test_baselines_move_the_prediction(lab, small, preset):
    frozen = sparc.predict(lab / "queries.mgf", model=small, all_peaks=True)
    moved = sparc.predict(
        lab / "queries.mgf",
        model=small,
        all_peaks=True,
        library=lab / "library.mgf",
        preset=preset,
        set={"learning_rate": 0.01},
    )
    assert np.abs(frozen[-1].record.intensity - moved[-1].record.intensity).max() > 0.01


def test_prepared_files_run_without_rdkit(adapt, command, lab, small, tmp_path):
    adapt(lab / "queries.mgf", "direct.mgf")
    for name in ("library", "queries"):
        assert command("prepare", lab / f"{name}.mgf", "--model", small, "-o", name)[0] == 0
    blocked = "import sys; sys.modules['rdkit'] = sys.modules['torch'] = None\n"
    blocked += "import sparc_jax.backbones.iceberg.fragments as f; f.generate_fragments = None"
    arguments = ("--library", "library", "--model", small, *PAPER, "--cache-dir", "empty", "-o", "prepared.mgf")
    wait_for_success(start_command("predict", "queries", *arguments, prelude=blocked))
    direct = (tmp_path / "direct.mgf").read_bytes().replace(b"LIBRARY=library.mgf", b"LIBRARY=library")
    assert (tmp_path / "prepared.mgf").read_bytes() == direct
    assert json.loads(command("evaluate", "prepared.mgf", "queries", "--json")[1])["n"] == 5


def test_a_prepared_spectrum_that_is_no_good_as_a_reference_is_still_scored(tmp_path):
    rows = [{"id": "a", "smiles": "CCCCO", "precursor_mz": 90.0, "peaks": [(41.04, 1), (57.07, 2)]}]
    sparc.prepare(rows, tmp_path / "prepared", fragments=False)
    assert sparc.evaluate(rows, tmp_path / "prepared").summary() == sparc.evaluate(rows, rows).summary()


KILL = """
import os, signal, sparc_jax.methods.resume as resume, sparc_jax.runtime.storage as storage
resume.CHECKPOINT_INTERVAL_SECONDS, save, calls = 0, storage.save_arrays, []
def save_and_die(*arguments):
    calls.append(save(*arguments))
    if len(calls) == {}:
        os.kill(os.getpid(), signal.SIGKILL)
storage.save_arrays = save_and_die
"""


def test_a_killed_run_resumes_to_the_same_bytes(adapt, command, lab, small, tmp_path):
    (tmp_path / "long.mgf").write_text((lab / "queries.mgf").read_text() * 7)
    adapt("long.mgf", "whole.mgf", "--log", "whole.jsonl")
    arguments = (
        "predict",
        "long.mgf",
        "--library",
        lab / "library.mgf",
        "--model",
        small,
        *PAPER,
        "-o",
        "out.mgf",
        "--resume",
    )
    for saves in (2, 3, 4):  # while saving the first state, later outcomes, and a later state
        process = start_command(*arguments, prelude=KILL.format(saves))
        process.communicate(timeout=300)
        assert process.returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.glob("out.mgf.resume/state-*")] == ["state-16"]
    status, _, err = command(*arguments, "--set", "gamma=5", "--seed", 3)
    assert (status, "seed, gamma" in err) == (2, True)
    adapt("long.mgf", "out.mgf", "--resume", "--log", "out.jsonl")
    for suffix in ("mgf", "jsonl"):
        assert (tmp_path / f"out.{suffix}").read_bytes() == (tmp_path / f"whole.{suffix}").read_bytes()
    assert not list(tmp_path.glob("*out.mgf.resume")) + list(tmp_path.glob(".*out.mgf*"))
