"""The data builder, on a checkout of invented records."""

import pytest

import sparc_jax as sparc
from benchmarks.data import accessions
from benchmarks.data.__main__ import main
from sparc_jax.data.record import get_field
from tests.support import read_tsv

RECORD = """ACCESSION: {accession}
LICENSE: CC0
CH$SMILES: CC(=O)Nc1ccc(O)cc1
AC$INSTRUMENT_TYPE: {instrument}
AC$MASS_SPECTROMETRY: MS_TYPE MS2
AC$MASS_SPECTROMETRY: COLLISION_ENERGY {energy}
MS$FOCUSED_ION: PRECURSOR_TYPE [M+H]+
PK$PEAK: m/z int. rel.int.
  110.06 50 499
  152.07 100 999
  300.10 10 99
//
"""


def write_record(checkout, accession, energy="20 eV", instrument="LC-ESI-QTOF"):
    directory = checkout / accession.split("-")[1]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{accession}.txt").write_text(
        RECORD.format(accession=accession, instrument=instrument, energy=energy)
    )


def test_listed_records_reach_their_files_with_energies_in_ev(tmp_path, capsys):
    checkout, output = tmp_path / "checkout", tmp_path / "libraries"
    (first, fold), (second, _) = accessions.read_roles("source")[:2]
    more_accession, plants = accessions.read_roles("source_more")[0][0], accessions.group_by_role("riken_plants")
    write_record(checkout, first, "Ramp 10-30 eV")
    write_record(checkout, second, "50", "LC-ESI-QFT")
    write_record(checkout, more_accession)
    write_record(checkout, plants["queries"][0], "6V")
    write_record(checkout, plants["candidates"][0])
    write_record(checkout, "MSBNK-Unlisted-X00001")
    main(checkout, output=output)
    assert "source.tsv.gz: 2 of 31,568 records; absent or refused: 31,566" in capsys.readouterr().out
    ramp, normalised = sparc.read(output / "source.tsv.gz").records
    assert (ramp.id, ramp.fields["fold"], str(ramp.energy), str(normalised.energy)) == (
        first,
        fold,
        "20 eV",
        "15.21 eV",
    )
    assert ramp.precursor_mz == pytest.approx(152.0706, abs=1e-4)
    assert ramp.intensity.tolist() == [0.5, 1, 0.1]
    assert sparc.read(output / "source_more.tsv.gz").records[0].mz.tolist() == [110.06, 152.07]
    query = sparc.read(output / "riken_plants" / "queries.mgf").records[0]
    assert (query.id, query.energy, get_field(query.fields, "license")) == (plants["queries"][0], None, "CC0")
    assert read_tsv(output / "riken_plants" / "candidates.tsv")[0]["formula"] == "C8H9NO2"


def test_the_later_release_keeps_each_lab_and_its_energy_steps(tmp_path):
    row = accessions.read_list(accessions.OPEN_SOURCE)[0]
    write_record(tmp_path / "checkout", accessions.read_roles("source")[0][0])
    write_record(tmp_path / "later", row["accession"], "10;20;60 eV")
    main(tmp_path / "checkout", output=tmp_path / "libraries", later_massbank=tmp_path / "later")
    (record,) = sparc.read(tmp_path / "libraries" / "source_open_massbank.tsv.gz").records
    assert (str(record.energy), record.fields["steps_ev"]) == ("30 eV", "10.0 20.0 60.0")
    assert (record.fields["source"], record.fields["fold"]) == (row["source"], row["role"])


def test_a_directory_without_listed_records_is_refused(tmp_path):
    with pytest.raises(sparc.SparcError, match="none of the listed records"):
        main(tmp_path, output=tmp_path / "libraries")


@pytest.mark.parametrize("target", accessions.TARGETS)
def test_no_query_is_a_reference_or_was_trained_on(target):
    roles = accessions.group_by_role(target)
    train_accessions = {
        accession
        for name in (*accessions.SOURCES, accessions.OPEN_SOURCE)
        for accession in accessions.group_by_role(name)["train"]
    }
    assert not set(roles["queries"]) & {*train_accessions, *roles["library"]}
