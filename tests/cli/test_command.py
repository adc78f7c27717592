import json

import pytest

from tests.support import get_shared_path, read_tsv, start_command, wait_for_success


def test_the_demo_says_that_it_is_simulated_and_adaptation_gains(command, tmp_path, optimized):
    status, out, _ = command("demo")
    frozen, adapted = map(float, next(line for line in out.splitlines() if line.startswith("mean")).split()[1:])
    assert (status, "SIMULATED" in out, adapted > frozen + 0.1) == (0, True, True)
    assert {path.stem for path in (tmp_path / "sparc-demo").glob("*.mgf")} == {
        "library",
        "queries",
        "frozen",
        "adapted",
    }


def test_help_imports_nothing_heavy():
    assert "predict" in wait_for_success(
        start_command("--help", prelude="import sys; sys.modules['numpy'] = sys.modules['jax'] = None")
    )


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("predict absent.csv -o out.mgf", "absent.csv"),
        ("predict --smiles C1C -o out.mgf", "not valid"),
        ("predict q.csv -o q.csv", "would change"),
        ("predict q.csv -o out.mgf --log out.mgf", "would change"),
        ("predict q.csv -o out.xyz", ".mgf"),
        ("predict q.csv -o q.csv/out.mgf", "q.csv"),
        ("predict -o out.mgf", "--smiles"),
        ("predict q.csv", "--output"),
        ("predict q.csv -o out.mgf --set k", "NAME=VALUE"),
        ("predict q.csv -o out.mgf --set kk=1", "no setting 'kk'"),
        ("predict q.csv -o out.mgf --set k=1.5", "whole number"),
        ("predict q.csv -o out.mgf --set learning_rate=nan", "learning_rate"),
        ("predict q.csv -o out.mgf --preset best", "paper"),
        ("predict q.csv -o out.mgf --energy hot", "not a collision energy"),
        ("predict q.csv -o out.mgf --model q.csv", "not a model"),
        ("predict q.csv -o out.mgf --library q.csv", "All references were rejected"),
        ("evaluate q.csv q.csv", "no usable peak"),
        ("export onepass -o pair", "--model iceberg"),
        ("predict q.csv -o out.mgf --column smiles", "FIELD=HEADER"),
        ("predict q.csv -o out.mgf --column id=a --column id=b", "two headers"),
        ("specialize -o model", "--library"),
        ("train q.csv -o model --backbone iceberg --hidden 20", "multiple of 8"),
    ],
)
def test_a_run_that_cannot_go_on_ends_in_one_sentence(command, tmp_path, arguments, reason):
    (tmp_path / "q.csv").write_text("smiles\nCCO\n")
    status, _, err = command(*arguments.split())
    assert (status, err.count("sparc: "), reason in err.splitlines()[-1]) == (2, 1, True), err
    assert (tmp_path / "q.csv").read_text() == "smiles\nCCO\n"
    assert not (tmp_path / "out.mgf").exists()


def test_inspect_says_what_is_usable_and_why_the_rest_is_not(command, lab, tmp_path):
    (tmp_path / "a.mgf").write_text((lab / "queries.mgf").read_text().replace("PEPMASS=195", "PEPMASS=196"))
    summary = json.loads(command("inspect", "a.mgf", "--json")[1])
    assert (summary["records"], summary["usable"], summary["usable_as_queries"]) == (5, 4, 4)
    assert "disagrees with its structure" in command("inspect", "a.mgf")[1]


def test_inspect_counts_real_exports_as_their_manifest_does(command):
    for row in read_tsv(get_shared_path("formats", "manifest.tsv")):
        status, out, err = command("inspect", get_shared_path("formats", row["file"]), "--json")
        if "mzSpecLib" in row["file"]:
            assert (status, "not supported" in err) == (2, True)
        else:
            assert status == 0, err
            assert json.loads(out)["records"] == int(row["records"]), row["file"]
