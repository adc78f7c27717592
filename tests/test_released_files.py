"""Files written by earlier releases, which `tests/fixtures/README.md` describes."""

import json
import shutil

import pytest

import sparc_jax as sparc
from sparc_jax.backbones.iceberg import fragments
from sparc_jax.methods import stream
from tests.support import ROOT, assert_same_spectra

FIXTURES = ROOT / "tests" / "fixtures"
RELEASE_1, RELEASE_2 = FIXTURES / "0.1.0", FIXTURES / "0.2.0"


@pytest.mark.parametrize(
    ("name", "backbone"), [("0.1.0/model", "iceberg"), ("0.2.0/model", "onepass"), ("0.2.0/specialized", "onepass")]
)
def test_a_model_loads_with_its_whole_card_and_can_be_saved_again(tmp_path, name, backbone):
    model, description = sparc.load_model(FIXTURES / name), json.loads((FIXTURES / name / "model.json").read_text())
    assert {field: getattr(model.card, field) for field in description["card"]} == description["card"]
    assert [adduct.name for adduct in model.adducts] == description["adducts"]
    model.save(tmp_path / "copy")
    copy = sparc.load_model(tmp_path / "copy")
    assert (model.backbone_name, model.digests, model.card) == (backbone, copy.digests, copy.card)


@pytest.mark.parametrize(("model", "expected"), [("model", "frozen.mgf.gz"), ("specialized", "specialized.mgf.gz")])
def test_a_onepass_model_predicts_the_released_spectra(tmp_path, model, expected):
    assert sparc.predict_to_file(RELEASE_2 / "library.prepared", tmp_path / "out.mgf", model=RELEASE_2 / model) == 16
    assert_same_spectra(tmp_path / "out.mgf", RELEASE_2 / expected)


def test_a_prepared_file_supplies_its_records_and_fragments(tmp_path, monkeypatch):
    monkeypatch.setattr(fragments, "generate_fragments", None)
    predictions = sparc.predict(RELEASE_1 / "library.prepared", model=RELEASE_1 / "model", cache_dir=tmp_path)
    assert (len(predictions), predictions[0].record.id) == (10, "theobromine")


@pytest.mark.parametrize("release", [RELEASE_1, RELEASE_2], ids=lambda path: path.name)
def test_a_prediction_resumes_to_the_released_spectra(tmp_path, monkeypatch, release):
    library, output = release / "library.prepared", tmp_path / "out.mgf"
    options = {
        "library": library,
        "model": release / "model",
        "preset": "paper",
        "set": {"k": 4, "learning_rate": 0.01},
    }
    shutil.copytree(release / "checkpoint", tmp_path / "out.mgf.resume")
    with pytest.raises(sparc.SparcError, match="add --resume"):
        sparc.predict_to_file(library, output, **options)
    with pytest.raises(sparc.SparcError, match="add --resume"):
        sparc.predict_to_file(library, output, model=release / "model")
    with pytest.raises(sparc.SparcError, match="differ from that run: seed"):
        sparc.predict_to_file(library, output, resume=True, seed=1, **options)
    with pytest.raises(sparc.SparcError, match="differ from that run: precision"):
        sparc.predict_to_file(library, output, resume=True, precision="bfloat16", **options)
    start_positions = []

    def record_start(*arguments, start):
        start_positions.append(start)
        return stream.run_stream(*arguments, start=start)

    monkeypatch.setattr("sparc_jax.methods.resume.run_stream", record_start)
    sparc.predict_to_file(library, output, resume=True, **options)
    assert start_positions == [8]
    assert_same_spectra(output, release / "expected.mgf.gz")


def test_a_run_without_saved_progress_restarts_with_other_options(tmp_path):
    shutil.copytree(RELEASE_1 / "checkpoint", tmp_path / "out.mgf.resume", ignore=shutil.ignore_patterns("*-[0-9]*"))
    assert sparc.predict_to_file(RELEASE_1 / "library.prepared", tmp_path / "out.mgf", resume=True) == 10


def test_repeating_a_training_without_resume_keeps_its_checkpoint(command, tmp_path):
    checkpoint = shutil.copytree(RELEASE_2 / "training_checkpoint", tmp_path / "model.resume")
    paths = sorted(checkpoint.rglob("*"))
    status, _, err = command("train", RELEASE_2 / "library.prepared", "--model", RELEASE_2 / "initial", "-o", "model")
    assert (status, "--resume" in err, str(checkpoint) in err) == (2, True, True)
    assert sorted(checkpoint.rglob("*")) == paths


def test_a_training_checkpoint_of_an_older_recipe_is_refused_and_kept(tmp_path):
    checkpoint = shutil.copytree(RELEASE_2 / "training_checkpoint", tmp_path / "model.resume")
    paths = sorted(checkpoint.rglob("*"))
    training = sparc.Training(epochs=4, batch_size=8, learning_rate=0.02)
    library = RELEASE_2 / "library.prepared"
    with pytest.raises(sparc.SparcError, match="recipe version"):
        sparc.train_model(library, tmp_path / "model", training, model=RELEASE_2 / "initial", resume=True)
    assert sorted(checkpoint.rglob("*")) == paths
