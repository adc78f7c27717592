import sparc_jax as sparc
from tests.support import get_shared_path, read_tsv

STANDARDS = """compound,parent
naringenin,O=C1CC(c2ccc(O)cc2)Oc2cc(O)cc(O)c12
catechin,Oc1cc(O)c2CC(O)C(c3ccc(O)c(O)c3)Oc2c1
caffeine,Cn1cnc2c1c(=O)n(C)c(=O)n2C
broken,C1C
"""


def test_real_runs_become_a_library_and_the_other_standards_are_listed(command, tmp_path):
    (tmp_path / "standards.csv").write_text(STANDARDS)
    runs = sorted(get_shared_path("formats", "mzml").glob("*.gz"))
    arguments = "collect", *runs, "--standards", "standards.csv", "--column", "smiles=parent", "-o"
    assert command(*arguments, "library.msp")[0] == 0
    assert [r.id for r in sparc.read("library.msp").records] == ["naringenin_[M+H]+_20eV", "catechin_[M-H]-_20eV"]
    assert sparc.inspect("library.msp")["usable_as_references"] == 2
    reasons = {row["id"]: row["reason"] for row in read_tsv("library.msp.rejected.tsv")}
    assert ("no MS2 scan" in reasons.pop("caffeine"), list(reasons)) == (True, ["broken"])
    assert command(*arguments, "strict.msp", "--strict")[0] == command(*arguments, "library.csv")[0] == 2
    assert not (tmp_path / "strict.msp").exists()


def test_a_collected_library_takes_the_users_unit_and_instrument():
    scans = [{"precursor_mz": 132.1019, "polarity": "+", "energy": "35", "peaks": [(86.0964, 100)]}]
    library = sparc.collect(scans, ["CC(C)CC(N)C(=O)O"], instrument="Q Exactive", energy_unit="nce")
    assert [(str(record.energy), record.instrument) for record in library.records] == [("NCE 35", "Orbitrap")]
    assert sparc.inspect(library)["usable_as_references"] == 1
