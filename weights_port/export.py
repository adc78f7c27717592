"""Export of a model to a pair of checkpoints that ms-pred loads."""

from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from sparc_jax.backbones.directory import require_new_directory
from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.model import Model
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, write_atomically
from weights_port import layout
from weights_port.archive import write_checkpoint
from weights_port.declaration import build_training_metadata


def export(model: Model, output_directory: PathLike) -> tuple[Path, Path]:
    """Write `generator.ckpt` and `scorer.ckpt` into the new `output_directory`, and return their paths.

    The checkpoints declare the adducts and instruments that the model is trained on, if its card says.
    """
    if not isinstance(model, Iceberg):
        raise SparcError(
            f"Cannot export the backbone {model.backbone_name}: ms-pred loads only Iceberg; "
            "specialise or train with --model iceberg."
        )
    require_new_directory(output_directory)
    metadata = build_training_metadata(model)
    with write_atomically(output_directory) as temporary_directory:
        for role, network in (("generator", model.generator), ("scorer", model.scorer)):
            content = _build_checkpoint(role, network, len(model.instruments))
            if metadata:
                content["training_metadata"] = metadata
            write_checkpoint(temporary_directory / f"{role}.ckpt", content)
    return Path(output_directory, "generator.ckpt"), Path(output_directory, "scorer.ckpt")


def _build_checkpoint(role: str, network: IcebergNetwork, instrument_count: int) -> dict[str, Any]:
    architecture, arrays = network.architecture, traverse_util.flatten_dict(network.variables)
    tensors = layout.build_constants(role)
    for mapping in layout.build_mappings(role, architecture, instrument_count > 0):
        tensors |= mapping.to_torch(np.asarray(arrays[mapping.path]))
    tensors |= layout.build_aliases(tensors)
    condition_width = tensors["adduct_embedder"].shape[1] + len(tensors["collision_embed_merged"]) + instrument_count
    hyperparameters = {name: supported for name, (supported, _) in layout.get_fixed_hyperparameters(role).items()} | {
        "hidden_size": architecture.hidden,
        layout.ROUNDS_KEY[role]: architecture.rounds,
        "node_feats": tensors["gnn.input_project.weight"].shape[1] - condition_width,
        "pe_embed_k": architecture.walk_steps,
        "dropout": architecture.dropout,
        "embed_elem_group": architecture.element_groups,
        "embed_instrument": instrument_count > 0,
    }
    if role == "scorer":
        hyperparameters |= {"frag_set_layers": architecture.layers, "loss_fn": "cosine", "binned_targs": True}
    return {
        "epoch": 0,
        "global_step": 0,
        "pytorch-lightning_version": "1.6.5",
        "state_dict": tensors,
        "hparams_name": "kwargs",
        "hyper_parameters": hyperparameters,
    }
