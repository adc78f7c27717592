"""Conversion of a pair of ms-pred checkpoints to a model."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from sparc_jax.backbones.card import Card
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.initialization import initialize_params
from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.search import VERSIONS
from sparc_jax.chem.adducts import ADDUCTS, Adduct
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from weights_port import layout
from weights_port.archive import read_checkpoint
from weights_port.declaration import Declaration, intersect_declared_names, parse_declaration

_INSTRUMENTS_BY_COUNT = {
    0: (),
    2: ("Orbitrap", "QTOF"),
    3: ("Orbitrap", "QTOF", "Unknown"),
    4: ("Orbitrap", "QTOF", "IT-FT", "Unknown"),
}
_DECAY_THRESHOLD = 1e-6  # relative to the median input weight


def convert(
    generator: PathLike, scorer: PathLike, *, search: str | None = None, adduct_order: str | None = None
) -> Iceberg:
    """Read an Iceberg 2.0 or 2.1 checkpoint pair.

    If the checkpoints declare their supported adducts or instruments, all others count as untrained.

    Args:
        generator: The fragment generator's checkpoint.
        scorer: The intensity model's checkpoint.
        search: "2.0" or "2.1". By default 2.0 for a table of 11 adducts and 2.1 for one of 14.
        adduct_order: For 14 adducts without mode flags, whose order the tensors do not determine: "released",
            or "appended" for the order of March 2026, with the three newest adducts last.
    """
    paths = {"generator": generator, "scorer": scorer}
    networks, declarations = zip(*(_read_network(role, path) for role, path in paths.items()), strict=True)
    tables, scorer_tables = (network.tables["graph"]["conditions"] for network in networks)
    for name in ("adducts", "instruments"):
        if not np.array_equal(tables.get(name), scorer_tables.get(name)):
            raise SparcError(f"{generator} and {scorer} are not a pair: their tables of {name} differ.")
    adducts = _identify_adducts(tables["adducts"], adduct_order, generator)
    instruments = _INSTRUMENTS_BY_COUNT.get(len(tables.get("instruments", ())))
    if instruments is None:
        raise SparcError(f"Cannot convert {generator}: no known Iceberg has {len(tables['instruments'])} instruments.")
    search = search or ("2.1" if len(adducts) == len(ADDUCTS) else "2.0")
    if search not in VERSIONS:
        raise SparcError(f"search must be one of {', '.join(VERSIONS)}, got {search!r}.")
    adduct_names = [adduct.name for adduct in adducts]
    declared_adducts = intersect_declared_names(adduct_names, (declaration.adducts for declaration in declarations))
    declared_instruments = intersect_declared_names(
        instruments, (declaration.instruments for declaration in declarations)
    )
    for name, declared_names in (("adduct", declared_adducts), ("instrument", declared_instruments)):
        if declared_names == []:
            raise SparcError(f"{generator} and {scorer} are not a pair: they declare no supported {name} in common.")
    decayed = {name for network in networks for name in _find_decayed_names(network, adduct_names, instruments)}
    sources = {
        role: {"file": Path(path).name, "sha256": hashlib.sha256(Path(path).read_bytes()).hexdigest()}
        for role, path in paths.items()
    }
    card = Card(
        decayed=sorted(decayed),
        declared_adducts=declared_adducts,
        declared_instruments=declared_instruments,
        provenance={"converted_from": sources},
    )
    return Iceberg(
        generator=networks[0], scorer=networks[1], search=search, adducts=adducts, instruments=instruments, card=card
    )


def _read_network(role: str, path: PathLike) -> tuple[IcebergNetwork, Declaration]:
    tensors, hyperparameters, training_metadata = read_checkpoint(path)
    try:
        _check_architecture(role, tensors, hyperparameters)
        declaration = parse_declaration(training_metadata)
        architecture = IcebergArchitecture(
            hidden=int(hyperparameters["hidden_size"]),
            rounds=int(hyperparameters[layout.ROUNDS_KEY[role]]),
            walk_steps=int(hyperparameters.get("pe_embed_k", 0)),
            layers=int(hyperparameters.get("frag_set_layers", 0)),
            element_groups=bool(hyperparameters.get("embed_elem_group")),
            dropout=float(hyperparameters.get("dropout", 0)),
        )
        mappings = layout.build_mappings(role, architecture, "instrument_embedder" in tensors)
        _check_unmapped_tensors(role, tensors, {name for mapping in mappings for name in mapping.names})
        variables = traverse_util.unflatten_dict({mapping.path: mapping.from_torch(tensors) for mapping in mappings})
    except KeyError as error:
        raise SparcError(f"Cannot convert {path}: it lacks {error}.") from None
    except SparcError as error:
        raise SparcError(f"Cannot convert {path}: {error}.") from None
    expected = jax.eval_shape(lambda: initialize_params(role, architecture, variables["tables"], jax.random.key(0)))
    if jax.tree.map(np.shape, expected) != jax.tree.map(np.shape, variables["params"]):
        raise SparcError(f"Cannot convert {path}: the shapes of its tensors do not fit its hyperparameters.")
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
        raise SparcError(f"Cannot convert {path}: some of its weights are not finite.")
    return IcebergNetwork(architecture, **variables), declaration


def _check_architecture(role: str, tensors: dict[str, np.ndarray], hyperparameters: dict[str, Any]) -> None:
    if {"graphormer_layers", "max_breakpoints"} & hyperparameters.keys():
        raise SparcError("it is a GLACIER checkpoint, not an Iceberg one")
    if {"add_ref", "matching_method"} & hyperparameters.keys():
        raise SparcError("it is a MARASON checkpoint, not an Iceberg one")
    if "gnn.input_project.weight" not in tensors:
        raise SparcError("it is not an Iceberg checkpoint")
    actual_role = "scorer" if "isomer_attn_out.weight" in tensors else "generator"
    if actual_role != role:
        raise SparcError(f"it is a {actual_role} where the {role} belongs; give the generator first, then the scorer")
    if "embed_collision" not in hyperparameters:
        raise SparcError("it is from Iceberg 1.0, which has other bins and no collision energy; use 2.0 or 2.1")
    for name, (supported, default) in layout.get_fixed_hyperparameters(role).items():
        if hyperparameters.get(name, default) != supported:
            raise SparcError(
                f"its architecture is unsupported: {name} is {hyperparameters.get(name, default)!r}, not {supported!r}"
            )


def _check_unmapped_tensors(role: str, tensors: dict[str, np.ndarray], mapped_names: set[str]) -> None:
    """Raise unless each tensor outside `mapped_names` is an alias, or a constant with the expected value."""
    expected = layout.build_constants(role) | layout.build_aliases({name: tensors[name] for name in mapped_names})
    for name in tensors.keys() - mapped_names:
        has_expected_shape = name in expected and np.shape(tensors[name]) == expected[name].shape
        if not has_expected_shape or not np.allclose(tensors[name], expected[name], rtol=1e-6, atol=0, equal_nan=True):
            raise SparcError(
                f"its architecture is unsupported: the tensor {name} is unknown or has an unexpected value"
            )


def _identify_adducts(table: np.ndarray, order: str | None, path: PathLike) -> tuple[Adduct, ...]:
    iceberg_20_adducts = ADDUCTS[:7] + ADDUCTS[10:]
    orders = {"released": ADDUCTS, "appended": iceberg_20_adducts + ADDUCTS[7:10]}
    if len(table) == len(iceberg_20_adducts):
        return iceberg_20_adducts
    if len(table) != len(ADDUCTS):
        raise SparcError(f"Cannot convert {path}: no known Iceberg has {len(table)} adducts.")
    if table.shape[1] > len(table):
        return orders["appended" if table[7, len(table) + 1] else "released"]  # row 7's flag for negative mode
    if (order or "released") not in orders:
        raise SparcError(f"adduct_order must be one of {', '.join(orders)}, got {order!r}.")
    return orders[order or "released"]


def _find_decayed_names(network: IcebergNetwork, adducts: Sequence[str], instruments: Sequence[str]) -> list[str]:
    """Return the adducts and instruments whose input weights have decayed to zero, because training never used them."""
    tables = network.tables["graph"]["conditions"]
    magnitudes = np.abs(network.params["graph"]["project"]["kernel"]).max(axis=1)
    first_instrument = len(magnitudes) - len(instruments)
    first_adduct = first_instrument - len(tables["no_energy"]) - tables["adducts"].shape[1]
    columns = [*enumerate(adducts, first_adduct), *enumerate(instruments, first_instrument)]
    return [name for column, name in columns if magnitudes[column] < _DECAY_THRESHOLD * np.median(magnitudes)]
