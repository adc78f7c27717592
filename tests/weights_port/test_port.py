import argparse
import dataclasses
import pathlib
import pickle
import zipfile

import chex
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones.loading import BUNDLED
from sparc_jax.validation.summary import summarize_model
from tests.support import get_golden_directory, load_golden_model
from weights_port import convert, export
from weights_port.archive import read_checkpoint, write_checkpoint


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return export(sparc.load_model(), tmp_path_factory.mktemp("port") / "pair")


def edit_checkpoint(path, directory, edit_tensors=lambda tensors: None, training_metadata=None, **hyperparameters):
    """Return the path of a modified copy of a checkpoint."""
    checkpoint = read_checkpoint(path)
    tensors = {name: tensor.copy() for name, tensor in checkpoint.tensors.items() if not name.startswith("root_module")}
    edit_tensors(tensors)
    content = {"state_dict": tensors, "hyper_parameters": checkpoint.hyperparameters | hyperparameters}
    write_checkpoint(directory / path.name, content | {"training_metadata": training_metadata})
    return directory / path.name


def declare_support(adducts, instruments):
    return {"schema_version": 2, "supported_adducts": adducts, "supported_instruments": instruments}


def declare_adducts(adducts, is_complete):
    return {"schema_version": 1, "training_adducts": adducts, "training_adducts_complete": is_complete}


def append_pickle_entry(path, directory, opcodes):
    """Return the path of a copy of a checkpoint with one more top-level entry, given as pickle `opcodes`."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(directory / path.name, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, data[:-1] + b"Vextra\n" + opcodes + b"s." if name.endswith(".pkl") else data)
    return directory / path.name


def assert_same_networks(first, second):
    for role in ("generator", "scorer"):
        chex.assert_trees_all_equal(getattr(first, role).variables, getattr(second, role).variables)
        assert getattr(first, role).architecture == getattr(second, role).architecture
    assert (first.search, first.adducts, first.instruments) == (second.search, second.adducts, second.instruments)


def test_the_bundled_model_survives_export_and_conversion(pair, command):
    status, out, _ = command("convert", *pair, "-o", "model")
    assert (status, "Iceberg 2.1" in out) == (0, True)
    assert_same_networks(sparc.load_model("model"), sparc.load_model())
    assert command("convert", *pair, "-o", "model")[0] == 2


def test_the_bundled_model_is_the_trained_compact_pair_and_holds_no_path():
    assert not list(BUNDLED.rglob("commit_success.txt"))
    assert_same_networks(sparc.load_model(), load_golden_model("trained-compact"))


@pytest.mark.parametrize("name", ["main", "iceberg_2.0", "msg-v1"])
def test_export_restores_every_original_tensor(name, tmp_path):
    paths = export(load_golden_model(name), tmp_path / "pair")
    assert_same_networks(convert(*paths), load_golden_model(name))
    for path in paths:
        original = read_checkpoint(get_golden_directory(name) / path.name)
        chex.assert_trees_all_equal(read_checkpoint(path).tensors, original.tensors)


def test_adaptation_runs_on_iceberg_20(lab):
    predictions = sparc.predict(
        lab / "queries.mgf", model=load_golden_model("iceberg_2.0"), library=lab / "library.mgf", preset="paper"
    )
    assert [entry["accepted"] for entry in predictions.log] == [1] * 5
    assert predictions.log[-1]["consistency_loss"] > 0


def test_iceberg_10_and_a_mismatched_pair_are_refused():
    with pytest.raises(sparc.SparcError, match=r"Iceberg 1\.0"):
        load_golden_model("iceberg_1.0")
    with pytest.raises(sparc.SparcError, match="not a pair"):
        convert(get_golden_directory("main") / "generator.ckpt", get_golden_directory("msg-v1") / "scorer.ckpt")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"graphormer_layers": 5}, "GLACIER"),
        ({"add_ref": True}, "MARASON"),
        ({"mpnn_type": "PNA"}, "mpnn_type is 'PNA'"),
        ({"hidden_size": 64}, "shapes"),
        ({"pe_embed_k": 3}, "pe_embed_k"),
        ({"edit_tensors": lambda state: state.update(surprise=np.zeros(1))}, "surprise"),
        ({"edit_tensors": lambda state: state.pop("output_map.bias")}, "lacks 'output_map.bias'"),
        ({"edit_tensors": lambda state: state["output_map.bias"].fill(np.nan)}, "not finite"),
        ({"training_metadata": {"schema_version": 3}}, r"scorer\.ckpt: its training_metadata is not valid"),
        ({"training_metadata": declare_support("[M+H]+", ["QTOF"])}, "training_metadata is not valid"),
        ({"training_metadata": declare_support(["proton"], ["QTOF"])}, "invalid adduct: 'proton'"),
        ({"training_metadata": declare_support(["[M+H]+"], ["sector"])}, "unknown instrument 'sector'"),
    ],
)
def test_refusals_name_the_cause(pair, tmp_path, changes, reason):
    with pytest.raises(sparc.SparcError, match=reason):
        convert(pair[0], edit_checkpoint(pair[1], tmp_path, **changes))


def test_swapped_and_truncated_files_are_refused(pair, tmp_path):
    with pytest.raises(sparc.SparcError, match="generator first"):
        convert(*reversed(pair))
    (tmp_path / "cut.ckpt").write_bytes(pair[0].read_bytes()[:100_000])
    with pytest.raises(sparc.SparcError, match=r"cut\.ckpt.*truncated"):
        convert(tmp_path / "cut.ckpt", pair[1])


def test_a_pickle_that_calls_a_function_is_refused_and_nothing_runs(pair, tmp_path):
    opcodes = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR".encode()
    with pytest.raises(sparc.SparcError, match=r"refers to os\.mkdir"):
        convert(append_pickle_entry(pair[0], tmp_path, opcodes), pair[1])
    assert not (tmp_path / "ran").exists()


def test_what_lightning_saves_beside_the_weights_is_ignored(pair, tmp_path):
    others = pickle.dumps(
        [pathlib.PurePosixPath("a/b"), np.float64(1), np.ones(2), argparse.Namespace(a=1)], protocol=2
    )[2:-1]
    lightning = b"cpytorch_lightning.utilities.parsing\nAttributeDict\n)\x81Vkey\nK\x01s"
    opcodes = b"(" + others + lightning + b"t"
    assert_same_networks(convert(append_pickle_entry(pair[0], tmp_path, opcodes), pair[1]), sparc.load_model())


def test_the_two_intermediate_layouts_are_recognised(pair, tmp_path):
    def use_earlier_layout(state):
        state["instrument_embedder"] = np.eye(3, dtype=np.float32)
        state["gnn.input_project.weight"] = state["gnn.input_project.weight"][:, :-1]
        state["adduct_embedder"][:, 14:] = state["adduct_embedder"][[*range(7), *range(10, 14), 7, 8, 9], 14:]

    model = convert(*(edit_checkpoint(path, tmp_path, use_earlier_layout) for path in pair), search="2.0")
    assert (model.instruments, model.search) == (("Orbitrap", "QTOF", "Unknown"), "2.0")
    assert [adduct.name for adduct in model.adducts[7::4]] == ["[M-H]-", "[M+H-NH3]+"]


def test_decayed_adducts_and_instruments_count_as_untrained(pair, tmp_path):
    def decay_weights(state):
        state["gnn.input_project.weight"][:, [33, -3]] = 5e-38

    model = convert(pair[0], edit_checkpoint(pair[1], tmp_path, decay_weights))
    assert model.card.decayed == ["QTOF", "[M+Na]+"]
    assert sparc.predict(["CCO"], model=model, instrument="QTOF")[0].record.instrument == "Orbitrap"
    with pytest.raises(sparc.SparcError, match="untrained"):
        sparc.predict(["CCO"], model=model, adduct="M+Na")


def convert_with_metadata(pair, directory, generator_metadata, scorer_metadata):
    metadata = zip(pair, (generator_metadata, scorer_metadata), strict=True)
    return convert(*(edit_checkpoint(path, directory, training_metadata=value) for path, value in metadata))


def test_undeclared_adducts_and_instruments_count_as_untrained(command, pair, tmp_path):
    metadata = declare_support(["[M+H]+"], ["Orbitrap"])
    paths = [edit_checkpoint(path, tmp_path, training_metadata=metadata) for path in pair]
    assert command("convert", *paths, "-o", "model")[0] == 0
    summary = sparc.inspect("model")
    assert set(summary["adducts"] + summary["instruments"]) - set(summary["untrained"]) == {"[M+H]+", "Orbitrap"}
    query = (
        "predict",
        "--smiles",
        "CCO",
        "--instrument",
        "QTOF",
        "--energy",
        "20eV",
        "--model",
        "model",
        "-o",
        "out.msp",
    )
    status, _, err = command(*query, "--adduct", "[M+Na]+")
    assert (status, "untrained on [M+Na]+" in err) == (2, True)
    status, _, err = command(*query)
    assert (status, "taken as Orbitrap" in err) == (0, True)


@pytest.mark.parametrize(
    ("generator_metadata", "scorer_metadata", "expected"),
    [
        (None, None, None),
        (declare_adducts(["[M+H]+"], False), None, None),
        (None, declare_adducts(["[M+H3N+H]+"], True), declare_adducts(["[M+NH4]+"], True)),
        (
            declare_support(["[M+H]1+", "[M+K]+", "[M-H4O2+H]+"], ["IT-FT", "Orbitrap", "QTOF"]),
            declare_support(["[M+H]+", "[M+H-2H2O]+", "[M-H]-"], ["itft", "Q-TOF"]),
            declare_support(["[M+H-2H2O]+", "[M+H]+"], ["IT-FT", "QTOF"]),
        ),
    ],
)
def test_what_both_checkpoints_declare_survives_export(pair, tmp_path, generator_metadata, scorer_metadata, expected):
    model = convert_with_metadata(pair, tmp_path, generator_metadata, scorer_metadata)
    paths = export(model, tmp_path / "exported")
    assert [read_checkpoint(path).training_metadata for path in paths] == [expected, expected]
    assert dataclasses.replace(convert(*paths).card, provenance=model.card.provenance) == model.card


def test_a_pair_that_declares_nothing_in_common_is_refused(pair, tmp_path):
    with pytest.raises(sparc.SparcError, match="no supported adduct in common"):
        convert_with_metadata(pair, tmp_path, declare_adducts(["[M+H]+"], True), declare_adducts(["[M-H]-"], True))


def test_export_declares_what_a_model_was_trained_or_specialised_on(pair, tmp_path):
    assert sparc.inspect("iceberg")["untrained"] == summarize_model(convert(*pair))["untrained"] != []
    model = convert_with_metadata(pair, tmp_path, None, declare_adducts(["[M+H]+"], True))
    specialized = dataclasses.replace(model, card=dataclasses.replace(model.card, coverage={"[M+Na]+": [10.0, 40.0]}))
    path, _ = export(specialized, tmp_path / "exported")
    assert read_checkpoint(path).training_metadata == declare_adducts(["[M+H]+", "[M+Na]+"], True)
