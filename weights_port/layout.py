"""The mapping between ms-pred's tensor names and the paths of Flax variables, for conversion and export."""

from typing import Any, NamedTuple

import numpy as np

from sparc_jax.backbones.iceberg.architecture import MAX_BROKEN, IcebergArchitecture
from sparc_jax.data.binning import EDGES

# For each hyperparameter, the only supported value, and ms-pred's default for a checkpoint that omits it.
_FIXED_HYPERPARAMETERS = {
    "mpnn_type": ("GGNN", "GGNN"),
    "pool_op": ("avg", "avg"),
    "root_encode": ("gnn", "gnn"),
    "set_layers": (0, 2),
    "inject_early": (False, False),
    "max_broken": (MAX_BROKEN, MAX_BROKEN),
    "embed_adduct": (True, False),
    "embed_collision": (True, False),
    "encode_forms": (True, False),
    "add_hs": (True, False),
}
_FIXED_SCORER_HYPERPARAMETERS = {"mlp_layers": (1, 0), "include_unshifted_mz": (True, False), "pe_embed_k": (0, 0)}
ROUNDS_KEY = {"generator": "layers", "scorer": "gnn_layers"}
_GRAPH_PREFIX, _GRAPH_ALIAS_PREFIX = "gnn.", "root_module."  # ms-pred registers one graph network under two names


class TensorMapping(NamedTuple):
    """The path of one Flax variable, and the names of its PyTorch tensors, which are stacked if there are several."""

    path: tuple[str, ...]
    names: tuple[str, ...]

    def from_torch(self, tensors: dict[str, np.ndarray]) -> np.ndarray:
        """Return the Flax variable, given the checkpoint's `tensors`."""
        parts = [self._transpose_kernel(tensors[name]) for name in self.names]
        return np.array(parts if len(parts) > 1 else parts[0], np.float32, order="C")

    def to_torch(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """Return the PyTorch tensors by name, given the Flax variable `array`."""
        return dict(
            zip(self.names, map(self._transpose_kernel, array if len(self.names) > 1 else [array]), strict=True)
        )

    def _transpose_kernel(self, array: np.ndarray) -> np.ndarray:
        return array.T if self.path[-1].endswith("kernel") else array


def get_fixed_hyperparameters(role: str) -> dict[str, tuple[Any, Any]]:
    """Return `(supported value, ms-pred's default)` for each hyperparameter of `role` that must have one value."""
    return _FIXED_HYPERPARAMETERS | (_FIXED_SCORER_HYPERPARAMETERS if role == "scorer" else {})


def build_constants(role: str) -> dict[str, np.ndarray]:
    """Return the tensors of `role` that a converted model computes instead of storing."""
    constants = {"broken_onehot": np.eye(MAX_BROKEN + 1, dtype=np.float32)}
    return {**constants, "inten_buckets": EDGES} if role == "scorer" else constants


def build_aliases(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the graph network's `tensors` under their second names."""
    return {
        _GRAPH_ALIAS_PREFIX + name.removeprefix(_GRAPH_PREFIX): tensor
        for name, tensor in tensors.items()
        if name.startswith(_GRAPH_PREFIX)
    }


def build_mappings(role: str, architecture: IcebergArchitecture, instruments: bool) -> list[TensorMapping]:
    """Return the mapping of every variable of `role`, which is "generator" or "scorer"."""
    gru, message_layers = "gnn.gnn.model.gru", [f"gnn.gnn.model.linears.{order}" for order in range(4)]
    tensor_names = {
        "tables/graph/conditions/adducts": "adduct_embedder",
        "tables/graph/conditions/wavelengths": "collision_embedder_denominators",
        "tables/graph/conditions/no_energy": "collision_embed_merged",
        "tables/head/counts": "embedder.int_to_feat_matrix",
        "params/head/spare_count": "embedder._extra_embeddings",
        "params/graph/input_kernel": f"{gru}.weight_ih",
        "params/graph/input_bias": f"{gru}.bias_ih",
        "params/graph/recurrent_kernel": f"{gru}.weight_hh",
        "params/graph/recurrent_bias": f"{gru}.bias_hh",
    }
    if instruments:
        tensor_names["tables/graph/conditions/instruments"] = "instrument_embedder"
    layers = {"graph/project": "gnn.input_project."}
    if role == "generator":
        layers |= {"head": "output_map.input_layer.", "leaving": "output_map.output_layer."}
    else:
        layers |= {"head": "intermediate_out.input_layer.", "embed": "intermediate_out.output_layer."}
        layers |= {"logit": "output_map.", "attention": "isomer_attn_out."}
    sublayers = {"attention_in": "self_attn.in_proj_", "attention_out": "self_attn.out_proj."}
    sublayers |= {"widen": "linear1.", "narrow": "linear2.", "norm1": "norm1.", "norm2": "norm2."}
    for layer in range(architecture.layers):
        layers |= {
            f"layer{layer}/{flax_name}": f"trans_layers.{layer}.{torch_name}"
            for flax_name, torch_name in sublayers.items()
        }
    for flax_name, torch_name in layers.items():
        tensor_names[f"params/{flax_name}/{'scale' if 'norm' in flax_name else 'kernel'}"] = f"{torch_name}weight"
        tensor_names[f"params/{flax_name}/bias"] = f"{torch_name}bias"
    return [
        *(TensorMapping(tuple(path.split("/")), (name,)) for path, name in tensor_names.items()),
        TensorMapping(("params", "graph", "message_kernel"), tuple(f"{layer}.weight" for layer in message_layers)),
        TensorMapping(("params", "graph", "message_bias"), tuple(f"{layer}.bias" for layer in message_layers)),
    ]
