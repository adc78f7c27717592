import json

import numpy as np
import pytest

from sparc_jax import SparcError
from sparc_jax.runtime.checkpoints import load_latest_state, open_checkpoints, remove_checkpoints, save_state

IDENTITY = {"seed": 0, "model": ("digest",)}
STATE = {"bias": np.zeros((2, 0)), "weights": np.arange(3.0)}


@pytest.fixture
def directory(tmp_path):
    """A checkpoint directory with a state at position 8."""
    directory = tmp_path / "out.resume"
    open_checkpoints(directory, IDENTITY, resume=False)
    save_state(directory / "network", 8, STATE)
    return directory


def assert_has_saved_state(directory):
    position, state = load_latest_state(directory / "network", STATE | {"weights": np.zeros(3)})
    assert (position, state["weights"].tolist()) == (8, [0, 1, 2])


@pytest.mark.parametrize("identity", [IDENTITY, {"seed": 1}])
def test_progress_is_kept_without_resume(directory, identity):
    with pytest.raises(SparcError, match=r"out\.resume holds .* add --resume .* delete that directory"):
        open_checkpoints(directory, identity, resume=False)
    open_checkpoints(directory, IDENTITY, resume=True)
    assert_has_saved_state(directory)


@pytest.mark.parametrize(
    ("identity", "names"),
    [(IDENTITY | {"seed": 1}, "seed"), (IDENTITY | {"orders": None}, "orders"), ({"seed": 1}, "seed, model")],
)
def test_a_changed_added_or_missing_identity_entry_is_refused_by_name(directory, identity, names):
    with pytest.raises(SparcError, match=f"differ from that run: {names};"):
        open_checkpoints(directory, identity, resume=True)
    assert_has_saved_state(directory)


def test_format_1_is_compared_on_the_entries_that_it_states_or_implies(directory):
    (directory / "run.json").write_text(json.dumps({"format_version": 1, "seed": 0, "sparc-jax version": "0.1.0"}))
    open_checkpoints(directory, IDENTITY | {"precision": "float32", "recipe version": 1}, resume=True)
    with pytest.raises(SparcError, match="differ from that run: seed, recipe version, RDKit version;"):
        open_checkpoints(directory, {"seed": 1, "recipe version": 2, "RDKit version": "2026.09"}, resume=True)
    assert_has_saved_state(directory)


@pytest.mark.parametrize(("manifest", "message"), [("{", "damaged"), ('{"format_version": 99}', "upgrade")])
def test_a_damaged_or_newer_manifest_is_refused(directory, manifest, message):
    (directory / "run.json").write_text(manifest)
    with pytest.raises(SparcError, match=message):
        open_checkpoints(directory, IDENTITY, resume=True)
    assert_has_saved_state(directory)


@pytest.mark.parametrize("initial_state", [STATE | {"weights": np.zeros(4)}, STATE | {"z": np.zeros(1)}, [np.zeros(0)]])
def test_a_state_with_other_arrays_is_refused(directory, initial_state):
    with pytest.raises(SparcError, match="state-8"):
        load_latest_state(directory / "network", initial_state)


@pytest.mark.parametrize("resume", [False, True])
def test_a_run_that_was_killed_during_its_first_save_starts_again(tmp_path, resume):
    directory = tmp_path / "out.resume"
    open_checkpoints(directory, IDENTITY, resume=False)
    partial_state = directory / "network" / ".0123456789ab.state-8" / "state-8"
    partial_state.mkdir(parents=True)
    (partial_state / "_METADATA").touch()
    open_checkpoints(directory, {"seed": 1}, resume=resume)
    assert [path.name for path in directory.iterdir()] == ["run.json"]
    assert json.loads((directory / "run.json").read_text()) == {"format_version": 2, "seed": 1}


def test_parts_without_a_manifest_do_not_block_the_directory(tmp_path):
    (tmp_path / "out.resume" / "state-8").mkdir(parents=True)
    open_checkpoints(tmp_path / "out.resume", {}, resume=True)
    assert [path.name for path in (tmp_path / "out.resume").iterdir()] == ["run.json"]


def test_saving_and_removing_leave_no_temporary_files(directory, tmp_path):
    (directory / "network" / ".0123456789ab.state-12").mkdir()
    save_state(directory / "network", 16, STATE)
    assert [path.name for path in (directory / "network").iterdir()] == ["state-16"]
    (tmp_path / ".0123456789ab.out.resume").mkdir()
    remove_checkpoints(directory)
    assert not list(tmp_path.iterdir())
