"""The runs and tables of standards in `tests/cases/mzml`."""

import pytest

from sparc_jax import SparcError, collect, read
from sparc_jax.data.energy import Energy
from tests.support import ROOT, read_tsv

CASES = ROOT / "tests" / "cases" / "mzml"
CAFFEINE_MZ = [69.0447, 83.0604, 110.0713, 123.0427, 138.0662, 195.0877]


def collect_case(runs, standards="caffeine.csv", output=None, **options):
    return collect([CASES / f"{run}.mzML" for run in runs.split()], CASES / standards, output, **options)


def get_times(result):
    return [record.acquisition.retention_time_minutes for record in result.records]


@pytest.mark.parametrize(
    ("run", "nce", "ev"),
    [("nce_user_param", 35, 13.7), ("nce_no_filter", 35, 13.7), ("nce_rounded_filter", 36.67, 14.3)],
)
def test_a_thermo_energy_takes_the_users_unit_and_has_none_without_it(tmp_path, run, nce, ev):
    collect_case(run, output=tmp_path / "out.msp", energy_unit="NCE")
    (record,) = read(tmp_path / "out.msp").records
    assert (record.energy.unit, record.energy.values) == ("NCE", pytest.approx([nce], abs=0.005))
    assert record.energy.to_ev(record.precursor_mz) == pytest.approx([ev], abs=0.05)
    assert collect_case(run).records[0].energy.unit == ""


@pytest.mark.parametrize(("run", "expected"), [("percent_ramp", Energy((20, 50), "NCE")), ("zero_energy", None)])
def test_ramps_and_unavailable_energies(run, expected):
    assert [record.energy for record in collect_case(run).records] == [expected]


def test_nearly_equal_energies_are_one_record():
    (record,) = collect_case("nearly_equal_energies").records
    assert (record.energy, record.fields["merged_scans"]) == (Energy((23.9,), "eV"), "3")


@pytest.mark.parametrize(
    ("run", "cause"),
    [
        ("swath", "25 Da isolation window has no single precursor"),
        ("all_ion", "300 Da isolation window has no single precursor"),
        ("neutral_loss", "constant neutral loss"),
        ("multiplexed", r"2 precursors \(m/z 195.0877, 152.0706\)"),
        ("uvpd", "UVPD, which is not collisional"),
        ("carbon13_isolated", "196.091 isolates only a 13C isotope"),
    ],
)
def test_scans_that_are_not_collisional_spectra_of_one_ion_are_rejected(run, cause):
    assert all(record.peak_error for record in read(CASES / f"{run}.mzML").records)
    with pytest.raises(SparcError, match=f"All scans were rejected.*{run}.mzML, line 1.*{cause}"):
        collect_case(run, "standards.csv")


def test_an_ead_scan_is_not_merged_with_a_cid_scan():
    (record,), (rejection,) = collect_case("ead_and_cid")
    assert (record.fields["merged_scans"], record.mz.tolist()) == ("1", CAFFEINE_MZ)
    assert (rejection.line, "EAD" in rejection.reason) == (2, True)


def test_the_windows_target_replaces_a_selected_ion_outside_it():
    assert [r.id for r in collect_case("selected_ion_outside_window", "candidates.csv").records] == ["DEET_[M+H]+_20eV"]


def test_a_float32_precursor_is_nominal():
    assert read(CASES / "float32_precursor.mzML").records[0].accuracy.has_nominal_precursor
    assert [r.id for r in collect_case("float32_precursor", "candidates.csv").records] == ["caffeine_[M+H]+_20eV"]


@pytest.mark.parametrize(
    ("run", "option", "expected"),
    [
        ("waters_generic", "QTOF", "QTOF"),
        ("xevo_mrt", None, "QTOF"),
        ("thermo_generic_hcd", None, "Orbitrap"),
        ("xevo_tqs_micro", None, "QQQ"),
        ("quattro_ultima", None, "QQQ"),
        ("unit_mass_unnamed", "QQQ", "QQQ"),
    ],
)
def test_instruments(run, option, expected):
    assert [record.instrument for record in collect_case(run, instrument=option).records] == [expected]


@pytest.mark.parametrize("run", ["numpress", "zstd"])
def test_compressed_arrays_give_the_plain_peaks(run):
    (record,), (expected,) = collect_case(run).records, collect_case("early_run").records
    assert record.mz == pytest.approx(CAFFEINE_MZ, abs=1e-5)
    assert record.intensity == pytest.approx(expected.intensity, rel=1e-3)


def test_a_run_without_ms2_scans_is_refused_with_its_counts(command):
    status, _, error = command("collect", CASES / "ms1_only.mzML", "--standards", CASES / "caffeine.csv", "-o", "a.msp")
    assert (status, "has 2 MS1 scans and no MS2 scan" in " ".join(error.split())) == (2, True)


def test_a_weak_scan_at_another_time_is_left_out():
    (record,) = collect_case("background_scan").records
    assert (str(record.energy), record.fields["merged_scans"], record.mz.tolist()) == ("20 eV", "2", CAFFEINE_MZ)
    assert record.acquisition.retention_time_minutes == 2.1


def test_runs_that_disagree_on_the_time_are_not_summed():
    with pytest.raises(SparcError, match=r"caffeine.*at 2\.1 and 9\.8 min; state its rt or its file"):
        collect_case("early_run late_run")


def test_a_minor_adduct_alone_is_not_a_standard():
    (record,), (rejection,) = collect_case("minor_adduct_only", "standards.csv")
    assert (record.id, rejection.id) == ("paracetamol_[M+H]+_20eV", "caffeine")
    assert "its [M+H]+ is absent" in rejection.reason


def test_an_approximate_time_is_read():
    assert read(CASES / "rt_approximate.csv").records[0].acquisition.retention_time_minutes == 2.1
    assert get_times(collect_case("two_peaks", "rt_approximate.csv")) == [2.1]


@pytest.mark.parametrize(("standards", "text"), [("rt_range.csv", "2.0-2.2"), ("rt_clock.csv", "2:06")])
def test_an_unparsable_time_rejects_its_standard(standards, text):
    with pytest.raises(SparcError, match=f"{standards}, line 2.*its rt '{text}' is not one retention time"):
        collect_case("two_peaks", standards)


def test_the_isomeric_smiles_takes_precedence():
    keys = [record.molecule.inchikey.split("-")[1] for record in collect_case("epimers", "epimers.csv").records]
    assert keys == ["DZGCQCFKSA", "UKRRQHHQSA"]


def test_a_repeated_standard_gets_distinct_ids():
    result = collect_case("early_run second_run", "repeated_standard.csv")
    assert [record.id for record in result.records] == ["caffeine_[M+H]+_20eV", "caffeine_[M+H]+_20eV_2"]
    assert get_times(result) == [2.1, 2.11]


def test_a_formula_that_contradicts_the_smiles_is_named():
    with pytest.raises(SparcError, match="its SMILES is C7H8N4O2, but its column Formula is C8H10N4O2"):
        collect_case("early_run", "formula_mismatch.csv")


def test_the_command_takes_a_blank(command):
    runs = CASES / "early_run.mzML", CASES / "minor_adduct_only.mzML"
    options = "--standards", CASES / "standards.csv", "--blank", CASES / "second_run.mzML"
    assert command("collect", *runs, *options, "-o", "out.msp")[0] == 0
    assert [(r.id, r.fields["purity"]) for r in read("out.msp").records] == [("paracetamol_[M+H]+_20eV", "1.000")]
    assert [(row["id"], "blank" in row["reason"]) for row in read_tsv("out.msp.rejected.tsv")] == [("caffeine", True)]
