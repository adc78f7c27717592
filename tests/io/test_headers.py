"""The output, as mzmine, MS-DIAL and Skyline parse it, and as data frames and matchms spectra."""

import re

import numpy as np
import pytest

from sparc_jax import SparcError, read
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import parse_formula
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.record import Prediction
from sparc_jax.io.export import to_frame, to_matchms
from sparc_jax.io.write import check_table_name, write_spectra, write_table
from sparc_jax.runtime.optional import import_optional
from tests.support import ROOT, read_tsv


def build_prediction(source=None, **row):
    """Ethanol with two invented peaks."""
    (record,) = read(source or [{"id": "a", "smiles": "CCO", **row}]).records
    record = record._replace(
        molecule=standardize("CCO"),
        adduct=parse_adduct("M+H"),
        acquisition=record.acquisition._replace(polarity=1),
        precursor_mz=47.0491,
        mz=np.array([29.0386, 47.0491]),
        intensity=np.array([4.5e-05, 100]),
    )
    counts = np.array([parse_formula("C2H5"), parse_formula("C2H7O")])
    return Prediction(record, counts, np.array([[True, True, False], [True, True, True]]))


def write_lines(path, spectrum):
    write_spectra(path, [spectrum], list(spectrum.record.fields))
    return path.read_text().splitlines()


@pytest.mark.parametrize("row", [{"RT": "4.2"}, {"rtinseconds": "252"}, {"retention_time": "4.200 min"}])
def test_retention_times_are_written_in_each_formats_unit(tmp_path, row):
    def find_time_lines(name):
        return [
            line for line in write_lines(tmp_path / name, build_prediction(**row)) if re.match("rt|ret", line.lower())
        ]

    assert find_time_lines("a.mgf") == ["RTINSECONDS=252"]
    assert find_time_lines("a.msp") == ["RetentionTimeMins: 4.2", "RetentionTime: 4.2"]  # Skyline reads the first alone
    assert find_time_lines("a.tsv") == []
    for name in ("a.mgf", "a.msp", "a.tsv"):
        assert read(tmp_path / name).records[0].acquisition.retention_time_minutes == pytest.approx(4.2)


def test_peaks_have_no_exponents(tmp_path):
    assert write_lines(tmp_path / "a.msp", build_prediction())[-3:-1] == [
        '29.038600000\t0.000045\t"C2H5+"',
        '47.049100000\t100\t"C2H7O+"',
    ]


@pytest.mark.parametrize("name", ["a.mgf", "a.msp"])
def test_steps_are_separated_by_commas_and_read_back(tmp_path, name):
    assert any(line.endswith("20, 40 eV") for line in write_lines(tmp_path / name, build_prediction(energy="20;40 eV")))
    assert read(tmp_path / name).records[0].energy == ((20, 40), "eV")


def test_the_comment_says_once_that_a_spectrum_is_predicted(tmp_path):
    expected = ["Comment: predicted by sparc-jax, confidence 0.71; mine"]
    first = write_lines(tmp_path / "a.msp", build_prediction(Comments="mine", confidence="0.71"))
    again = write_lines(tmp_path / "b.msp", build_prediction(tmp_path / "a.msp"))
    assert [line for line in first if line.lower().startswith("comment")] == expected
    assert again == first


def test_similar_columns_are_all_passed_through(tmp_path):
    spectrum = build_prediction(ROOT / "tests" / "cases" / "similar_columns.csv")
    write_lines(tmp_path / "a.tsv", spectrum)
    expected = {"rt_min": "1", "rt_min_2": "2", "logp": "0.5", "logp_2": "0.9", "input_mw": "46", "input_ion": "quant"}
    assert expected.items() <= read_tsv(tmp_path / "a.tsv")[0].items()
    for name in ("a.mgf", "a.msp"):
        write_lines(tmp_path / name, spectrum)
        (record,) = read(tmp_path / name).records
        assert {"2", "0.5", "0.9", "46", "quant"} <= set(record.fields.values())
        assert record.acquisition.retention_time_minutes == 1


@pytest.mark.parametrize("name", ["ranks.xlsx", "ranks.json", "ranks.mgf.gz"])
def test_a_table_is_not_written_under_another_formats_name(tmp_path, name):
    for attempt in (check_table_name, lambda path: write_table(path, ["a"], [[1]])):
        with pytest.raises(SparcError, match=f"{name}; end its name in .tsv or .csv"):
            attempt(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_data_frame_has_a_row_for_each_peak_and_reads_back():
    frame = to_frame([build_prediction(note="x"), build_prediction(id="b")])
    assert frame[["id", "mz", "peak_formula", "note"]].values.tolist()[1:3] == [
        ["a", 47.0491, "C2H7O+", "x"],
        ["b", 29.0386, "C2H5+", ""],
    ]
    assert [(r.id, r.intensity.tolist()) for r in read(frame).records] == [(name, [4.5e-05, 100]) for name in "ab"]


def test_matchms_spectra_follow_its_conventions_and_read_back():
    (spectrum,) = to_matchms([build_prediction(RT="4.2", name="ethanol")])
    assert [spectrum.get(key) for key in ("compound_name", "charge", "retention_time")] == ["ethanol", 1, 252]
    assert spectrum.peak_comments[29.0386] == "C2H5+"
    (record,) = read(spectrum).records
    assert (record.id, record.mz.tolist(), record.acquisition.retention_time_minutes) == ("a", [29.0386, 47.0491], 4.2)


def test_a_missing_library_is_named():
    with pytest.raises(SparcError, match="pip install not_installed"):
        import_optional("not_installed")
