"""Which scans become a standard's spectra."""

import numpy as np
import pytest

from sparc_jax import SparcError, collect, read
from sparc_jax.chem.standardize import standardize
from sparc_jax.collection import conflicts
from sparc_jax.collection.matching import CollectionSettings
from sparc_jax.collection.spectra import collect_spectra
from tests.support import get_shared_path

LEUCINE = {"name": "leucine", "smiles": "CC(C)CC(N)C(=O)O"}
ISOLEUCINE = {"name": "isoleucine", "smiles": "CCC(C)C(N)C(=O)O"}
HYDRATE = {"name": "hydrate", "smiles": "CC(C)CC(N)C(O)(O)O"}  # its water loss has the mass of leucine
IMMONIUM_MZ, PENTENYL_MZ, FOREIGN_MZ = 86.0964, 69.0699, 78.9585


def build_scan(minutes, precursor_mz=132.1019, *, intensity=100, file="runs/a.mzML", **fields):
    row = {"precursor_mz": precursor_mz, "polarity": "+", "rt": minutes, "energy": "20 eV", "instrument": "QTOF"}
    return read([row | {"peaks": [(IMMONIUM_MZ, intensity)]} | fields]).records[0]._replace(file=file)


def collect_rows(scans, *rows, blanks=()):
    """Unlike `collect`, this also returns when every standard is rejected."""
    standards = [record._replace(molecule=standardize(record.structure)) for record in read(rows).records]
    return collect_spectra(scans, standards, CollectionSettings(), blanks)


def summarize(result):
    return [(r.id, r.fields["merged_scans"], r.acquisition.retention_time_minutes) for r in result.value]


def test_scans_of_one_ion_and_energy_are_merged_and_the_background_is_counted():
    peak = [build_scan(2.0), build_scan(2.1, intensity=500), build_scan(2.1, energy="40 eV"), build_scan(2.1, 154.0838)]
    background = [build_scan(7), build_scan(7, 170.0578), build_scan(2.1, 132.11), build_scan(2.1, polarity="-")]
    result = collect_rows(peak + background, LEUCINE)
    assert summarize(result) == [
        ("leucine_[M+H]+_20eV", "2", 2.1),
        ("leucine_[M+H]+_40eV", "1", 2.1),
        ("leucine_[M+Na]+_20eV", "1", 2.1),
    ]
    assert +result.counts == {"Scans left out because they lie outside their standard's peak": 2}
    assert summarize(collect_rows(peak, LEUCINE | {"adduct": "M+Na"})) == [("leucine_[M+Na]+_20eV", "1", 2.1)]


def test_isomers_are_rejected_unless_a_time_or_a_file_separates_them():
    scans = [build_scan(2.0), build_scan(2.6, file="runs/b.mzML.gz")]
    result = collect_rows(scans, LEUCINE, ISOLEUCINE)
    assert (result.value, [r.id for r in result.rejected]) == ([], ["leucine", "isoleucine"])
    assert "also fit isoleucine (line 2)" in result.rejected[0].reason
    for first, second in [({"RT": 2.6}, {"RT": 2}), ({"File": "D:\\data\\B.raw"}, {"File": "a"})]:
        result = collect_rows(scans, LEUCINE | first, ISOLEUCINE | second)
        assert summarize(result) == [("leucine_[M+H]+_20eV", "1", 2.6), ("isoleucine_[M+H]+_20eV", "1", 2.0)]
        assert not result.rejected


def test_a_water_loss_conflicts_only_where_its_parent_elutes():
    separated = collect_rows([build_scan(2), build_scan(5, 150.1125)], LEUCINE, HYDRATE)
    assert [record.id for record in separated.value] == ["leucine_[M+H]+_20eV", "hydrate_[M+H]+_20eV"]
    coeluting = collect_rows([build_scan(2), build_scan(2, 150.1125)], LEUCINE, HYDRATE)
    assert "also fit hydrate (line 2) as [M+H-H2O]+" in coeluting.rejected[0].reason


def test_competing_adducts_take_a_linear_number_of_time_lookups(monkeypatch):
    lookups = []
    monkeypatch.setattr(conflicts.ScanMatch, "minutes", property(lambda match: lookups.append(1) or match.scan.line))
    leucine_scan, hydrate_scan = build_scan(0), build_scan(0, 150.1125)
    lookup_counts = []
    for scan_count in (50, 200):
        lookups.clear()
        scans = [leucine_scan._replace(line=1), hydrate_scan._replace(line=5)] * scan_count
        assert len(collect_rows(scans, LEUCINE, HYDRATE).value) == 2
        lookup_counts.append(len(lookups))
    assert 0 < lookup_counts[1] <= 4 * lookup_counts[0]


def test_a_standard_without_scans_is_rejected_with_the_cause():
    late, elsewhere = collect_rows([build_scan(2)], LEUCINE | {"rt": 5}, LEUCINE | {"file": "c.mzML"}).rejected
    assert "0.2 min of 5 min" in late.reason
    assert "'c' is not among the runs" in elsewhere.reason


def test_a_permanent_cation_is_found_as_itself():
    result = collect_rows([build_scan(1, 104.107)], {"name": "choline", "smiles": "C[N+](C)(C)CCO"})
    assert result.value[0].adduct.name == "[M]+"


def test_two_peaks_of_similar_intensity_need_a_retention_time():
    scans = [build_scan(2), build_scan(6, intensity=80, file="runs/b.mzML")]
    assert "at 2 and 6 min; state its rt" in collect_rows(scans, LEUCINE).rejected[0].reason
    assert summarize(collect_rows(scans, LEUCINE | {"rt": 6})) == [("leucine_[M+H]+_20eV", "1", 6)]


def test_a_minor_adduct_alone_needs_its_adduct_or_time_stated():
    scans = [build_scan(2, 154.0838)]
    assert "its [M+H]+ is absent" in collect_rows(scans, LEUCINE).rejected[0].reason
    assert summarize(collect_rows(scans, LEUCINE | {"rt": 2})) == [("leucine_[M+Na]+_20eV", "1", 2)]


def test_an_infusion_keeps_the_energies_that_follow_each_other():
    scans = [build_scan(step / 8, energy=f"{10 + step // 4 * 20} eV", intensity=100 - step) for step in range(12)]
    assert summarize(collect_rows([*scans, build_scan(9, energy="70 eV", intensity=20)], LEUCINE)) == [
        ("leucine_[M+H]+_10eV", "2", 0),
        ("leucine_[M+H]+_30eV", "2", 0.5),
        ("leucine_[M+H]+_50eV", "2", 1),
    ]


def test_a_strong_interference_is_dropped_for_its_purity():
    interference = build_scan(6, peaks=[(FOREIGN_MZ, 5000), (IMMONIUM_MZ, 500)])
    result = collect_rows([build_scan(2, peaks=[(FOREIGN_MZ, 20), (IMMONIUM_MZ, 80)]), interference], LEUCINE)
    assert (summarize(result), result.value[0].fields["purity"]) == ([("leucine_[M+H]+_20eV", "1", 2)], "0.800")
    assert "purity of at most 0.09" in collect_rows([interference], LEUCINE).rejected[0].reason


def test_the_precursor_purity_comes_from_ms1_and_a_suppliers_purity_is_kept():
    ms1_peaks = np.array([(131.5, 25), (132.1019, 70), (133.1053, 5), (135, 900)])
    scan = build_scan(2, isolation_width=3)._replace(ms1_peaks=ms1_peaks)
    fields = collect_rows([scan], LEUCINE | {"Purity": "98%"}).value[0].fields
    assert (fields["precursor_purity"], fields["purity"], fields["input_Purity"]) == ("0.750", "1.000", "98%")


def test_a_blank_removes_its_peaks_and_the_standards_that_it_matches():
    scan = build_scan(2, peaks=[(PENTENYL_MZ, 30), (IMMONIUM_MZ, 100)])
    blank = build_scan(2.1, peaks=[(PENTENYL_MZ, 20), (IMMONIUM_MZ, 10)], file="blank.mzML")
    standard = LEUCINE | {"file": "a"}
    assert collect([scan], [standard], blank=[blank]).records[0].mz.tolist() == [IMMONIUM_MZ]
    for unrelated in (blank.with_acquisition(retention_time_minutes=5), blank._replace(precursor_mz=140.1019)):
        assert len(collect_rows([scan], standard, blanks=[unrelated]).value[0].mz) == 2
    assert "as intense as the blank's" in collect_rows([scan], standard, blanks=[scan]).rejected[0].reason


def test_an_impossible_stated_ion_is_named():
    with pytest.raises(SparcError, match=r"\[M\+H-H2O\]\+ is impossible"):
        collect([build_scan(2)], [{"smiles": "CCCCCN", "adduct": "[M+H-H2O]+"}])


def test_the_formula_of_a_salt_is_accepted_for_its_parent():
    assert len(collect([build_scan(2)], [LEUCINE | {"Formula": "C6H14ClNO2"}]).records) == 1


def test_a_standards_instrument_sets_the_tolerance_of_scans_that_name_none():
    scans = [build_scan(2, 132.253, instrument=None)]
    assert collect_rows(scans, LEUCINE | {"instrument": "QQQ"}).value[0].instrument == "QQQ"
    assert "no MS2 scan" in collect_rows(scans, LEUCINE).rejected[0].reason


def test_ppm_replaces_the_precursor_tolerance_and_must_be_positive():
    assert len(collect([build_scan(2, 132.11)], [LEUCINE], ppm=100).records) == 1
    with pytest.raises(SparcError, match="ppm must be above 0, got 0"):
        collect([build_scan(2)], [LEUCINE], ppm=0)


@pytest.mark.parametrize("name", ["library.msp", "library.mgf"])
def test_real_runs_become_a_measured_library(tmp_path, name):
    naringenin = {"name": "naringenin", "smiles": "O=C1CC(c2ccc(O)cc2)Oc2cc(O)cc(O)c12"}
    catechin = {"name": "catechin", "smiles": "Oc1cc(O)c2CC(O)C(c3ccc(O)c(O)c3)Oc2c1"}
    runs = sorted(get_shared_path("formats", "mzml").glob("*.gz"))
    purities = [float(r.fields["purity"]) for r in collect(runs, [naringenin, catechin], tmp_path / name).records]
    assert min(purities) > 0.9
    assert "predicted" not in (tmp_path / name).read_text().lower()
    first, second = read(tmp_path / name).records
    assert (first.id, second.id) == ("naringenin_[M+H]+_20eV", "catechin_[M-H]-_20eV")
    assert (first.peak_error, first.instrument, str(first.energy)) == ("", "QTOF", "20 eV")
    assert first.acquisition.activation == "CID"
    assert first.mz[first.intensity.argmax()] == pytest.approx(153.018, abs=0.003)
