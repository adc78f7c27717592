"""The paper's step in eager PyTorch, on the same records and weights as a JAX stream."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.iceberg.search import IcebergFragments
from sparc_jax.backbones.iceberg.slots import compute_slot_bins, compute_slot_formulas
from sparc_jax.backbones.requests import MeasuredPeaks, PredictionRequest
from sparc_jax.benchmark.cases import BenchmarkCase
from sparc_jax.benchmark.workload import StepWorkload
from sparc_jax.chem.formulas import HYDROGEN, compute_ion_mz
from sparc_jax.data.binning import compute_binned_target


def serialize_record(
    model: Iceberg, request: PredictionRequest, fragments: IcebergFragments, measured: MeasuredPeaks
) -> dict[str, Any]:
    """Return a record's graph, conditions, fragments and target as the JSON-compatible input of a PyTorch scorer."""
    molecule, adduct = request.molecule, model.adducts[request.conditions.adduct]
    formulas = molecule.compute_fragment_formulas(fragments.masks)
    bins, values = compute_binned_target(measured.mz, measured.intensity, adduct.compute_mz(molecule.formula))
    arrays = {
        "atoms": molecule.atoms,
        "bonds": molecule.bonds,
        "broken": fragments.broken,
        "formulas": formulas,
        "removable": np.minimum(fragments.broken, formulas[:, HYDROGEN]),
        "slot_mz": compute_ion_mz(formulas[:, None] + compute_slot_formulas(adduct), adduct.charge),
        "slot_bins": compute_slot_bins(molecule, fragments, adduct, model.search),
        "target_bins": bins,
        "target_values": values,
    }
    return {
        **request.conditions._asdict(),
        **{name: array.tolist() for name, array in arrays.items()},
        "fragments": [np.flatnonzero(mask).tolist() for mask in fragments.masks],
    }


def prepare_pytorch_case(workload: StepWorkload, precision: str) -> BenchmarkCase:
    """Warm up the PyTorch step on the workload's episodes. Building the batches is not timed."""
    import weights_port
    from sparc_jax.benchmark import torch_scorer, torch_step

    model = workload.model
    assert isinstance(model, Iceberg)
    with tempfile.TemporaryDirectory() as directory:
        weights_port.export(model, Path(directory, "checkpoints"))
        scorer = torch_scorer.TorchScorer(Path(directory, "checkpoints", "scorer.ckpt"), precision)
    fragments = model.get_fragments(workload.requests, workload.context)
    records = [
        serialize_record(model, *record) for record in zip(workload.requests, fragments, workload.measured, strict=True)
    ]
    adapter = torch_step.TorchAdapter(scorer)
    inputs = [
        adapter.build_inputs(
            records,
            {"query": query, "supports": supports, "similarity": similarity},
            torch_scorer.collate,
            torch_scorer.BATCH_SIZE,
        )
        for query, supports, similarity in zip(*(np.asarray(f).tolist() for f in workload.episodes[:3]), strict=True)
    ]

    def run() -> list[dict[str, float]]:
        with torch_scorer.set_tensorfloat32(precision == "tensorfloat32"):
            return [adapter.step(episode_inputs)[1] for episode_inputs in inputs]

    return BenchmarkCase(run, len(inputs), "steps", first_support_loss=run()[0]["support_loss"])
