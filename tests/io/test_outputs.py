import pytest

import sparc_jax as sparc
from sparc_jax.io.outputs import acquire_output_lock, claim_directory_files, lock_output
from sparc_jax.runtime.checkpoints import open_checkpoints
from sparc_jax.runtime.reporter import Reporter


def test_a_second_run_on_an_output_is_refused_and_leaves_the_checkpoints(command, tmp_path):
    open_checkpoints(tmp_path / "out.mgf.resume", {}, resume=False)
    with acquire_output_lock(tmp_path / "out.mgf"):
        status, _, err = command("predict", "--smiles", "CCO", "-o", "out.mgf")
    assert (status, "Another run" in err) == (2, True)
    assert (tmp_path / "out.mgf.resume" / "run.json").exists()
    assert command("predict", "--smiles", "CCO", "-o", "out.mgf")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out.mgf"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("demo -o .", "queries.mgf"),
        ("orders q.mgf --library l.mgf -o study", "study/queries.tsv"),
        ("predict --smiles CCO -o out.mgf", "out.mgf.rejected.tsv"),
        ("predict --smiles CCO -o out.mgf", "out.mgf.resume/thesis.txt"),
    ],
)
def test_a_file_that_the_user_did_not_name_is_not_replaced(command, tmp_path, arguments, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    status, _, err = command(*arguments.split())
    assert (status, "choose another output" in err, (tmp_path / name).read_text()) == (2, True, "mine")


def test_earlier_outputs_in_a_directory_are_replaced_until_the_user_changes_them(tmp_path):
    for text in ("first", "second"):
        with claim_directory_files(tmp_path, ["a.txt"]) as (path,):
            path.write_text(text)
    path.write_text("edited")
    with pytest.raises(sparc.SparcError, match="not as sparc wrote it"), claim_directory_files(tmp_path, ["a.txt"]):
        pass


def test_locking_an_output_removes_what_a_killed_run_left(tmp_path):
    (tmp_path / ".out.mgf.sparc-lock").touch()
    for name in ("out.mgf", "out.mgf.rejected.tsv", "log.jsonl"):
        (tmp_path / f".0123456789ab.{name}").mkdir()
    with lock_output(tmp_path / "out.mgf", [], [], Reporter(), [tmp_path / "log.jsonl", None]):
        pass
    assert not list(tmp_path.iterdir())
