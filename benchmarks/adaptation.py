"""Ways to adapt the one-pass model, compared on a split of each library. No library's queries are read."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import cyclopts
import jax
import jax.numpy as jnp
import numpy as np
import optax

import sparc_jax as sparc
from benchmarks.quality import score_method
from benchmarks.statistics import format_markdown_table
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.data.structures import attach_molecules
from sparc_jax.library.splits import sample_spectra, split_by_scaffold

_LAB_VECTOR_LEARNING_RATE = 0.1
_FINE_TUNING = {"stage": "finetune", "stage_folds": 1}
_PAPER_STEP = {
    "steps": 1,
    "episodic": False,
    "ema_decay": 0.99,
    "query_loss": "consistency",
    "guard": "entropy",
    "restore_probability": 0.02,
}


def build_lab_vector_optimizer(params: Any) -> optax.GradientTransformation:
    """Return Adam on the lab vector alone. The vector acts as a shift of one bias, through the kernel `lab`."""
    kernel, adam = jnp.asarray(params["conditions"]["lab"]["kernel"]), optax.adam(_LAB_VECTOR_LEARNING_RATE)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        vector_update, state = adam.update(kernel @ gradients["conditions"]["how"]["bias"], state)
        updates = jax.tree.map(jnp.zeros_like, gradients)
        updates["conditions"]["how"]["bias"] = vector_update @ kernel
        return updates, state

    return optax.GradientTransformation(lambda _: adam.init(kernel[:, 0]), update)


def compute_mean_cosine(library: list, queries: list, method: str, **options: Any) -> float:
    """Return the mean cosine of one of `benchmarks.quality.METHODS`, under the `peaks` convention."""
    rows = score_method(library, queries, None, method, **options)["queries"].values()
    return float(np.mean([row["peaks"][0] for row in rows]))


def main(*directories: Path, max_spectra: int = 120, analogue_model: Path | None = None) -> None:
    """Print each method's gain in cosine, and its CPU time, on the unseen molecules of a third of each library.

    Parameters
    ----------
    directories
        Directories with a library.mgf, which is split by scaffold.
    max_spectra
        The maximum number of held-out spectra of each library.
    analogue_model
        Other weights from `benchmarks.analogues`, for a further row.
    """
    model = sparc.load_model("onepass")
    lab_vector = {"optimizer": build_lab_vector_optimizer(model.params), "stage_share": 1}
    methods: dict[str, dict[str, Any]] = {
        "The default preset": {},
        "Fine-tuning": {"set": _FINE_TUNING | {"analogue_weight": 0}},
        "A lab vector": {"set": _FINE_TUNING | lab_vector | {"analogue_weight": 0}},
        "Fine-tuning, then the default preset": {"set": _FINE_TUNING},
        "The paper's step, then the default preset": {"set": _PAPER_STEP},
    }
    if analogue_model:
        with np.load(analogue_model) as arrays:
            methods[analogue_model.name] = {"model": dataclasses.replace(model, analogue_params=dict(arrays))}
    cells: dict[str, list[str]] = {name: [] for name in methods}
    for directory in directories:
        records = attach_molecules(sparc.read(directory / "library.mgf"), model.tautomers).records
        first, second, third = split_by_scaffold(records, 3, seed=1)
        held_out = sample_spectra([record for record in third if not model.has_seen(record.molecule)], max_spectra)
        frozen = compute_mean_cosine(first + second, held_out, "frozen")
        for name, options in methods.items():
            start_time = time.process_time()
            gain = compute_mean_cosine(first + second, held_out, "default", **options) - frozen
            cells[name].append(f"{gain:+.3f} ({time.process_time() - start_time:.0f} s)")
            print(f"{directory.name}, {len(held_out)} spectra. {name}: {cells[name][-1]}", flush=True)
    columns = ["Method", *(f"`{directory.name}`" for directory in directories)]
    print(format_markdown_table(columns, [[name, *row] for name, row in cells.items()]))


if __name__ == "__main__":
    enable_compilation_cache()
    cyclopts.run(main)
