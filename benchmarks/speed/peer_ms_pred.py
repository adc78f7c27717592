"""Times ms-pred itself. This runs under the Python given as `--peer-python`, in which `ms_pred` imports.

Usage: peer_ms_pred.py step|frozen|library CHECKPOINT_DIRECTORY WORKLOAD
"""

import json
import sys
import tempfile
import time
from typing import Any, TextIO

import dgl
import torch
from matmul_rate import measure_matmul_rate
from ms_pred.iceberg.joint_model import JointModel
from ms_pred.magma.fragmentation import FragmentEngine
from peer_steps import SerializedRecord, TorchAdapter, get_peak_memory_gb, load_workload, time_steps
from torch.nn.utils.rnn import pad_sequence

BATCH_SIZE = 8
FRAGMENTS = PEAKS = 100


def collate(model: JointModel, records: list[SerializedRecord]) -> dict[str, Any]:
    """Build the keyword arguments of ms-pred's scorer."""
    roots, pieces = [], []
    for record in records:
        engine = FragmentEngine(record["smiles"], mol_str_canonicalized=True)
        roots.append(model.inten_tp.featurize_frag(frag=engine.get_root_frag(), engine=engine)["graph"])
        pieces += [roots[-1].subgraph(atoms) for atoms in record["fragments"]]

    def stack_field(name: str) -> torch.Tensor:
        return torch.tensor([record[name] for record in records], dtype=torch.float)

    def pad_field(name: str, dtype: torch.dtype = torch.float) -> torch.Tensor:
        return pad_sequence([torch.tensor(record[name], dtype=dtype) for record in records], batch_first=True)

    counts = torch.tensor([len(record["fragments"]) for record in records])
    return {
        "graphs": dgl.batch(pieces),
        "root_repr": dgl.batch(roots),
        "ind_maps": torch.arange(len(records)).repeat_interleave(counts),
        "num_frags": counts,
        "broken": pad_field("broken"),
        "collision_engs": stack_field("energy_ev"),
        "precursor_mzs": stack_field("precursor_mz"),
        "adducts": stack_field("adduct"),
        "instruments": stack_field("instrument"),
        "max_add_hs": pad_field("broken"),
        "max_remove_hs": pad_field("removable"),
        "masses": pad_field("slot_mz", torch.double).unflatten(-1, (2, 13)),
        "root_forms": pad_field("formulas")[:, 0],
        "frag_forms": pad_field("formulas"),
    }


def time_frozen(model: JointModel, records: list[SerializedRecord], library: TextIO | None = None) -> float:
    """Return the seconds per spectrum from SMILES, including writing to `library`. The first batch is a warm-up."""
    seconds = []
    for start in range(0, len(records), BATCH_SIZE):
        batch = {key: [record[key] for record in records[start : start + BATCH_SIZE]] for key in records[0]}
        inputs = batch["smiles"], batch["energy_ev"], batch["precursor_mz"], batch["adduct_name"]
        start_time = time.perf_counter()
        spectra = model.predict_mol(*inputs, 0.0, "cpu", FRAGMENTS, instrument=batch["instrument_name"])["spec"]
        if library:
            library.writelines(map(format_msp, batch["smiles"], spectra))
        seconds.append(time.perf_counter() - start_time)
    return sum(seconds[1:]) / len(records[BATCH_SIZE:])


def format_msp(smiles: str, spectrum: torch.Tensor) -> str:
    """Format the most intense slots of `spectrum` as an MSP entry."""
    peaks = spectrum[spectrum[:, 1].argsort(descending=True)[:PEAKS]].tolist()
    return (
        f"Name: {smiles}\nNum Peaks: {len(peaks)}\n" + "".join(f"{mz}\t{intensity}\n" for mz, intensity in peaks) + "\n"
    )


def time_library(model: JointModel, records: list[SerializedRecord]) -> dict[str, Any]:
    """Return the seconds per molecule at all of its energies, excluding start-up."""
    energies = len({record["energy_ev"] for record in records})
    with tempfile.TemporaryFile("w") as library:
        seconds = time_frozen(model, records, library) * energies
    return {"seconds": seconds, "peak_gb": get_peak_memory_gb(), "molecules": len(records) // energies}


def main(case: str, directory: str, workload: str) -> None:
    """Print the result as JSON."""
    model = JointModel.from_checkpoints(f"{directory}/generator.ckpt", f"{directory}/scorer.ckpt")
    if case == "frozen":
        result = {"seconds": time_frozen(model, load_workload(workload)[0])}
    elif case == "library":
        result = time_library(model, load_workload(workload)[0])
    else:
        adapter = TorchAdapter(model.inten_model_obj, lambda scorer, batch: scorer(**batch)["output_binned"][:, 0])
        result = time_steps(adapter, lambda records: collate(model, records), workload, BATCH_SIZE)
    print(json.dumps(result | {"gflops": measure_matmul_rate(torch.ones, torch.matmul)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
