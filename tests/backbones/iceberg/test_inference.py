import json
import shutil

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones.iceberg import search
from sparc_jax.backbones.iceberg.classes import build_class_tables
from sparc_jax.backbones.iceberg.inference import generate_fragments
from sparc_jax.backbones.loading import BUNDLED
from sparc_jax.backbones.requests import Conditions, PredictionRequest
from sparc_jax.chem.standardize import standardize
from sparc_jax.workflows.demo import QUERIES, REFERENCES


def build_demo_requests():
    return [
        PredictionRequest(standardize(smiles), Conditions(0, 30.0, 1)) for smiles in (QUERIES | REFERENCES).values()
    ]


def assert_same_fragments(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a.masks, b.masks)
        np.testing.assert_array_equal(a.broken, b.broken)


def test_equivalent_atoms_share_a_class():
    tables = build_class_tables(standardize("CCCCCCC"), np.ones((1, 7), bool), rounds=3, walk_steps=0)
    assert [len(tables[0]), *map(len, tables[4::3])] == [2, 3, 4, 4]


def test_fragments_do_not_depend_on_the_other_molecules():
    model = sparc.load_model()
    assert_same_fragments(
        generate_fragments(model.generator, model.search, build_demo_requests())[:6],
        [generate_fragments(model.generator, model.search, [request])[0] for request in build_demo_requests()[:6]],
    )


def test_pruning_does_not_change_the_fragments(monkeypatch):
    model = sparc.load_model()
    pruned = generate_fragments(model.generator, model.search, build_demo_requests())
    monkeypatch.setattr(search, "EXPANSION_BATCH_SIZE", 100)
    assert_same_fragments(pruned, generate_fragments(model.generator, model.search, build_demo_requests()))


def test_a_molecule_at_the_limit_of_atoms_gets_annotated_peaks():
    smiles = "NC(C)C(=O)" * 39 + "NCC(=O)O"
    with pytest.raises(sparc.SparcError, match="limit of 1500"):
        sparc.predict([smiles])
    (prediction,) = sparc.predict([smiles], allow_heavy=True)
    assert prediction.masks.shape[1] == 200
    assert len(prediction.formulas) > 10
    assert prediction.record.mz.max() <= 1500


def test_molecules_that_exceed_the_default_pack_capacity_are_predicted():
    predictions = sparc.predict(["FS(F)(F)(F)(F)c1ccc(N)cc1", "C#C" * 20 + "CO"])
    assert [prediction.record.intensity.max() for prediction in predictions] == [100, 100]


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    model_directory = shutil.copytree(BUNDLED / "iceberg", tmp_path / "model")
    largest = max((path for path in model_directory.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    with pytest.raises(sparc.SparcError, match="damaged"):
        sparc.load_model(model_directory)
    (model_directory / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(sparc.SparcError, match="upgrade"):
        sparc.load_model(model_directory)
