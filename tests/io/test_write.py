import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matchms.importing import load_from_mgf, load_from_msp
from pyteomics import mgf

import sparc_jax as sparc
from sparc_jax.data.binning import compute_bin_indices
from sparc_jax.io.values import remove_control_characters
from sparc_jax.io.write import write_library, write_spectra
from tests.support import assert_same_spectra, read_tsv

ROWS = [
    {"id": "one", "smiles": "N[C@@H](Cc1ccccc1)C(=O)O", "adduct": "M+H", "energy": "25 eV", "RT": "3.5"},
    {"id": "two", "smiles": "OC(=O)c1ccccc1O", "adduct": "M-H", "energy": "NCE 50"},
]


@pytest.fixture(scope="module")
def predictions():
    return sparc.predict(ROWS, instrument="QTOF", min_intensity=0)


@pytest.mark.parametrize("name", ["a.mgf", "a.msp", "a.tsv", "a.csv", "a.msp.gz"])
@given(
    text=st.text(min_size=1, max_size=20).map(remove_control_characters).filter(bool)
    | st.sampled_from(["=1+1", "'=x", "END IONS", "-1"])
)
def test_write_then_read_is_the_identity(predictions, tmp_path_factory, name, text):
    path = tmp_path_factory.getbasetemp() / name
    first = predictions[0]._replace(record=predictions[0].record._replace(id=text, fields={"note": text}))
    write_spectra(path, [first, predictions[1]], ["note"])
    records, rejected = sparc.read(path)
    assert not rejected
    assert list(records[0].fields.values()).count(text) >= 1
    for expected, actual in zip([first.record, predictions[1].record], records, strict=True):
        assert (actual.id, actual.adduct, actual.structure, actual.instrument) == (
            expected.id,
            expected.adduct,
            expected.molecule.smiles,
            "QTOF",
        )
        assert actual.energy.values == pytest.approx(expected.energy.values, rel=1e-5)
        np.testing.assert_array_equal(compute_bin_indices(actual.mz), compute_bin_indices(expected.mz))
        np.testing.assert_allclose(actual.mz, expected.mz, atol=1e-9, rtol=0)
        np.testing.assert_allclose(actual.intensity, expected.intensity, rtol=1e-5)


@pytest.mark.parametrize(("name", "load", "time"), [("a.mgf", load_from_mgf, 210), ("a.msp", load_from_msp, 3.5)])
def test_matchms_reads_what_we_write_and_we_read_its_spectra(predictions, tmp_path, name, load, time):
    predictions.write(tmp_path / name)
    spectra = list(load(str(tmp_path / name)))
    assert [(s.get("charge"), s.get("ionmode"), s.get("adduct")) for s in spectra] == [
        (1, "positive", "[M+H]+"),
        (-1, "negative", "[M-H]-"),
    ]
    assert spectra[0].get("precursor_mz") == pytest.approx(166.0863, abs=1e-4)
    assert (spectra[0].get("inchikey"), float(spectra[0].get("retention_time"))) == (
        "COLNVLDHVKWLRT-QMMMGPOBSA-N",
        time,
    )
    assert_same_spectra(spectra, predictions)


def test_a_library_is_msp_or_mgf(tmp_path):
    with pytest.raises(sparc.SparcError, match=r"\.msp or \.mgf"):
        write_library(tmp_path / "a.csv", [])


def test_pyteomics_reads_our_mgf(predictions, tmp_path):
    predictions.write(tmp_path / "a.mgf")
    with mgf.read(str(tmp_path / "a.mgf")) as spectra:
        assert [(s["params"]["title"], s["params"]["charge"]) for s in spectra] == [("one", [1]), ("two", [-1])]


def test_peaks_are_annotated(predictions, tmp_path):
    predictions.write(tmp_path / "a.tsv")
    predictions.write(tmp_path / "a.msp")
    (row,) = (row for row in read_tsv(tmp_path / "a.tsv") if row["peak_formula"] == "C8H10N+")
    assert (row["mz"][:8], row["fragment_smiles"].count("C")) == ("120.0807", 8)
    assert f'{row["mz"]}\t{row["intensity"]}\t"C8H10N+"' in (tmp_path / "a.msp").read_text()


def test_ids_stay_text(tmp_path):
    predictions = sparc.predict([{"id": "=cmd()\nEND IONS", "smiles": "CCO", "x=y\nz": "@sum"}])
    for name in ("a.mgf", "a.msp", "a.tsv"):
        predictions.write(tmp_path / name)
        assert [record.id for record in sparc.read(tmp_path / name).records] == ["=cmd() END IONS"]
    row = read_tsv(tmp_path / "a.tsv")[0]
    assert (row["id"], row["x_y_z"]) == ("'=cmd() END IONS", "'@sum")


def test_a_failed_write_leaves_the_old_file(predictions, tmp_path):
    def yield_then_fail():
        yield predictions[0]
        raise OSError(28, "No space left on device")

    (tmp_path / "a.mgf").write_text("old")
    with pytest.raises(sparc.SparcError, match=r"a\.mgf: No space left"):
        write_spectra(tmp_path / "a.mgf", yield_then_fail())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.mgf", "old")]
