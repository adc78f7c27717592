import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.methods.predictor import Predictor
from tests.support import read_tsv

PHENACETIN, LEUCINE = "CCOc1ccc(NC(C)=O)cc1", "CC(C)CC(N)C(=O)O"


def test_a_prediction_without_peaks_is_rejected_and_not_written(tmp_path, monkeypatch):
    build_prediction = Predictor.build_prediction

    def drop_light_ions(self, query, parts, fields):
        return build_prediction(self, query, [part.take(np.flatnonzero(part.mz > 135)) for part in parts], fields)

    monkeypatch.setattr(Predictor, "build_prediction", drop_light_ions)
    assert sparc.predict_to_file([LEUCINE, PHENACETIN], tmp_path / "out.msp") == 1
    assert [record.id for record in sparc.read(tmp_path / "out.msp").records] == ["2"]
    assert [(row["id"], "no peak" in row["reason"]) for row in read_tsv(tmp_path / "out.msp.rejected.tsv")] == [
        ("1", True)
    ]
    for queries, strict in ([LEUCINE], False), ([LEUCINE, PHENACETIN], True):
        with pytest.raises(sparc.SparcError, match="no peak"):
            sparc.predict(queries, strict=strict)
