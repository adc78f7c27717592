import dataclasses
import hashlib
import json

import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones import loading
from sparc_jax.backbones.card import Card
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import ELEMENTS

MZ = np.array([50.0, 60.0, 70.0])


def forward(params, inputs):
    return jax.nn.sigmoid(params["logits"])


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ThreePeaks(sparc.Model):
    """A minimal implementation of `Model`."""

    backbone_name = "three"
    tautomers = "2.1"
    logits: np.ndarray

    @property
    def digests(self):
        return [hashlib.sha256(self.logits.tobytes()).hexdigest()]

    @property
    def params(self):
        return {"logits": self.logits}

    def with_params(self, params):
        return dataclasses.replace(self, **params)

    def predict_peaks(self, jobs, context, *, all_peaks=False):
        return [self.decode_peaks(job, np.asarray(forward(self.params, None)), context) for job in jobs]

    def build_backbone(self, jobs, measured, view, context):
        targets = np.array([np.isin(MZ, spectrum.mz) for spectrum in measured], np.float32)
        return sparc.PlainBackbone(forward, np.zeros(len(jobs)), targets)

    def decode_peaks(self, job, compact, context, *, all_peaks=False):
        masks = np.ones((3, len(job.molecule.atoms)), bool)
        return Peaks(MZ, 100 * (compact / compact.max()) ** 2, np.zeros((3, len(ELEMENTS)), int), masks)

    def describe(self):
        return {"version": "Three peaks"}

    def serialize(self):
        return {}, self.params

    @classmethod
    def restore(cls, stored):
        return cls(adducts=stored.adducts, instruments=stored.instruments, card=stored.card, **stored.arrays)


def test_a_new_backbone_needs_one_class_and_one_registry_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "ThreePeaks", ThreePeaks, raising=False)
    monkeypatch.setitem(loading.BACKBONES, "three", "sparc_jax.backbones.loading:ThreePeaks")
    monkeypatch.setattr(loading, "BUNDLED", tmp_path)
    model = ThreePeaks(adducts=(parse_adduct("M+H"),), instruments=(), card=Card(), logits=np.zeros(3, np.float32))
    model.save(tmp_path / "three")
    assert sparc.inspect("three")["version"] == "Three peaks"
    assert sparc.predict(["CCCCO"], model="three")[0].record.intensity.tolist() == [100] * 3
    library = [{"smiles": "CCCCCO", "adduct": "M+H", "peaks": [(60.0, 1)]}]
    (adapted,) = sparc.predict(["CCCCO"], model="three", library=library, preset="retrieval", set={"learning_rate": 1})
    assert (adapted.record.intensity < 50).tolist() == [True, False, True]


def test_a_model_directory_takes_precedence_over_a_name_but_never_replaces_a_presets_model(
    small, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    bundled = sparc.load_model().digests
    assert sparc.load_model("iceberg").digests == bundled
    sparc.load_model(small).save("iceberg")
    assert sparc.load_model("iceberg").digests != bundled == sparc.load_model().digests


def test_an_unknown_backbone_asks_for_an_upgrade(small, tmp_path):
    sparc.load_model(small).save(tmp_path / "model")
    path = tmp_path / "model" / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"backbone": "later"}))
    with pytest.raises(sparc.SparcError, match="upgrade"):
        sparc.load_model(tmp_path / "model")
