import json

import pytest

import sparc_jax as sparc
from tests.support import ROOT, get_shared_path

PREDICTED, MEASURED = (ROOT / "tests/cases/other" / name for name in ("exact_predicted.msp", "unit_mass_measured.msp"))


def test_unit_mass_measurements_are_scored_at_unit_resolution(command):
    _, output, warnings = command("evaluate", PREDICTED, MEASURED, "--json")
    summary = json.loads(output)
    assert summary["cosine"] == pytest.approx(1)
    assert summary["convention"].endswith("within 0.5 Da")
    assert "unit resolution" in warnings
    assert "precursor" not in warnings


def test_a_given_tolerance_overrides_the_resolution():
    summary = sparc.evaluate(PREDICTED, MEASURED, tolerance=0.01).summary()
    assert (summary["cosine"], summary["convention"].endswith("within 0.01 Da")) == (0, True)


def test_each_spectrum_of_a_mixed_file_has_its_own_tolerance():
    predicted = [{"id": instrument, "peaks": [(110.0600, 1)]} for instrument in ("QTOF", "QQQ")]
    measured = [{"id": row["id"], "instrument": row["id"], "peaks": [(110.2137, 1)]} for row in predicted]
    evaluation = sparc.evaluate(predicted, measured)
    assert evaluation.to_frame()[["cosine", "tolerance"]].to_numpy().tolist() == [[0, 0.01], [1, 0.5]]
    assert evaluation.summary()["convention"].endswith("within 0.01 Da (n = 1) or 0.5 Da (n = 1)")


def test_binned_conventions_warn_about_unit_resolution(caplog):
    sparc.evaluate(PREDICTED, MEASURED, convention="massspecgym")
    assert "bins of --convention massspecgym are too narrow: 2" in caplog.text


def test_a_triple_quadrupole_library_scores_as_with_a_tolerance_of_half_a_dalton():
    queries = sparc.read(get_shared_path("libraries", "keio_unit_mass", "queries.mgf")).records[::10]
    predictions = sparc.predict(queries)
    default, explicit = (sparc.evaluate(predictions, queries, tolerance=value).summary() for value in (None, 0.5))
    assert default == explicit
    assert default["cosine"] > 0.5


@pytest.mark.parametrize(
    ("predicted", "options", "message"),
    [
        ({"id": "b", "peaks": [(50, 1)]}, {}, "no id in common; first predicted id: 'b', first measured id: 'a'"),
        ({"id": "a", "peaks": "text"}, {}, "predicted has no spectrum that can be scored"),
        ({"id": "a"}, {"tolerance": 0}, "tolerance must be above 0 and at most 1 Da, got 0"),
        ({"id": "a"}, {"tolerance": 0.1, "convention": "iceberg"}, "got convention 'iceberg'"),
        ({"id": "a"}, {"convention": "bins"}, "convention must be one of peaks, iceberg, massspecgym, got 'bins'"),
    ],
)
def test_errors_name_the_parameter_and_its_value(predicted, options, message):
    with pytest.raises(sparc.SparcError, match=message):
        sparc.evaluate([predicted], [{"id": "a", "peaks": [(50, 1)]}], **options)
