"""Iceberg's scorer in eager PyTorch, with a state for every atom of every fragment as in ms-pred, but without DGL.

This module imports nothing from the package, so that it can also be loaded in an environment that has only PyTorch.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.nn.utils.rnn import pad_sequence

BINS = 15_000
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GROUP_OF_ELEMENT = (4, 3, 3, 5, 5, 4, 6, 0, 6, 6, 6, 2, 5, 7, 7, 3, 1, 1)
BATCH_SIZE = 64 if DEVICE == "cuda" else 8


class TorchScorer(nn.Module):
    """Iceberg 2.1's scorer, with the weights of a checkpoint."""

    def __init__(self, path: str | Path, precision: str = "float32") -> None:
        super().__init__()
        self.precision = precision
        checkpoint = torch.load(path, map_location=DEVICE, weights_only=True)
        tensors, settings = checkpoint["state_dict"], checkpoint["hyper_parameters"]
        hidden, self.rounds = settings["hidden_size"], settings["gnn_layers"]

        def load_weights(module: nn.Module, prefix: str) -> nn.Module:
            module.load_state_dict({name: tensors[f"{prefix}.{name}"] for name in module.state_dict()})
            return module.to(DEVICE)

        def load_dense(prefix: str) -> nn.Module:
            return load_weights(nn.Linear(*reversed(tensors[f"{prefix}.weight"].shape)), prefix)

        self.project = load_dense("gnn.input_project")
        self.messages = nn.ModuleList(load_dense(f"gnn.gnn.model.linears.{order}") for order in (1, 2, 3))
        self.gru = load_weights(nn.GRUCell(hidden, hidden), "gnn.gnn.model.gru")
        self.head = nn.Sequential(
            load_dense("intermediate_out.input_layer"), nn.ReLU(), load_dense("intermediate_out.output_layer")
        )
        self.layers = nn.ModuleList(
            load_weights(nn.TransformerEncoderLayer(hidden, 8, 4 * hidden, batch_first=True), f"trans_layers.{layer}")
            for layer in range(settings["frag_set_layers"])
        )
        self.logit, self.attention = load_dense("output_map"), load_dense("isomer_attn_out")
        self.adducts, self.instruments = tensors["adduct_embedder"], tensors["instrument_embedder"]
        self.wavelengths = tensors["collision_embedder_denominators"]
        self.counts = torch.cat([tensors["embedder.int_to_feat_matrix"], tensors["embedder._extra_embeddings"]])

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        """Return the `[records, bins]` sigmoid outputs."""
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.precision == "bfloat16"):
            return self._compute_bins(batch)

    def _compute_bins(self, batch: dict[str, Any]) -> torch.Tensor:
        phase = batch["energy_ev"][:, None] / self.wavelengths
        conditions = torch.cat(
            [self.adducts[batch["adduct"]], phase.sin(), phase.cos(), self.instruments[batch["instrument"]]], 1
        )
        fragment_mask, formulas = batch["real"], batch["formulas"]
        state = self.project(
            torch.cat([batch["features"], conditions[batch["fragment"] // fragment_mask.shape[1]]], 1)
        ).float()
        for _ in range(self.rounds):
            received = torch.zeros_like(state)
            for layer, (senders, receivers) in zip(self.messages, batch["edges"], strict=True):
                received = received.index_add(0, receivers, layer(state[senders]).float())
            state = self.gru(received, state).float()
        total = state.new_zeros(fragment_mask.numel(), state.shape[1]).index_add(0, batch["fragment"], state)
        means = total.unflatten(0, fragment_mask.shape) / batch["sizes"].clamp(min=1)[..., None]
        root = means[:, :1].expand_as(means)
        counts = self.counts[torch.cat([formulas, formulas[:, :1] - formulas], 2).clamp(max=255)].flatten(2)
        x = self.head(torch.cat([root, root - means, means, one_hot(batch["broken"].clamp(max=6), 7), counts], 2))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=~fragment_mask)
        bins, logits, attention = batch["bins"], self.logit(x).flatten(1).float(), self.attention(x).flatten(1).float()
        zeros = logits.new_zeros(len(x), BINS + 1)  # masked slots go to an extra bin
        highest = zeros.scatter_reduce(1, bins, attention.detach(), "amax", include_self=False)
        weights = (attention - highest.gather(1, bins)).exp()
        norm = zeros.scatter_add(1, bins, weights)
        return ((zeros.scatter_add(1, bins, weights * logits) / norm.clamp(min=1)).sigmoid() * (norm > 0))[:, :BINS]


def collate(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Build one batched graph from every atom of every fragment of `records`."""

    def pad_field(name: str, value: int = 0) -> torch.Tensor:
        return pad_sequence([torch.tensor(record[name]) for record in records], batch_first=True, padding_value=value)

    width = max(len(record["fragments"]) for record in records)
    atoms: list[list[int]] = []
    fragment_indices: list[int] = []
    edges: dict[int, list[tuple[int, int]]] = {1: [], 2: [], 3: []}
    for row, record in enumerate(records):
        for column, members in enumerate(record["fragments"]):
            node = {atom: len(atoms) + offset for offset, atom in enumerate(members)}
            atoms += [record["atoms"][atom] for atom in members]
            fragment_indices += [row * width + column] * len(members)
            for first, second, order in record["bonds"]:
                if first in node and second in node:
                    edges[order] += [(node[first], node[second]), (node[second], node[first])]
    (element, hydrogens), fragment, bins = (
        torch.tensor(atoms).T,
        torch.tensor(fragment_indices),
        pad_field("slot_bins", -1).flatten(1),
    )
    sizes = torch.bincount(fragment, minlength=len(records) * width).view(-1, width)
    batch = {
        "features": torch.cat(
            [one_hot(element, 18), one_hot(torch.tensor(GROUP_OF_ELEMENT)[element], 8), one_hot(hydrogens, 6)], 1
        ),
        "fragment": fragment,
        "sizes": sizes,
        "real": sizes > 0,
        "bins": bins.where(bins >= 0, BINS),
        **{name: pad_field(name) for name in ("formulas", "broken")},
        **{name: torch.tensor([record[name] for record in records]) for name in ("adduct", "instrument", "energy_ev")},
    }
    pairs = [torch.tensor(pairs, dtype=torch.long).view(-1, 2).T.to(DEVICE) for pairs in edges.values()]
    return {name: tensor.to(DEVICE) for name, tensor in batch.items()} | {"edges": pairs}


@contextlib.contextmanager
def set_tensorfloat32(enabled: bool) -> Iterator[None]:
    """Enable or disable TF32 in PyTorch's float32 matrix products within the block."""
    previous = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if enabled else "highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(previous)
