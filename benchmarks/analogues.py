"""Train the bundled analogue model."""

from pathlib import Path

import cyclopts
import numpy as np

from sparc_jax.data.record import get_field
from sparc_jax.library.analogue_model import BUNDLED_PATH, initialize_analogue_params
from sparc_jax.options import Options
from sparc_jax.training.analogue_episodes import build_training_episodes
from sparc_jax.training.analogues import OTHER_LAB_WEIGHT, fit_analogue_model
from sparc_jax.workflows.run import load_references, start_run


def main(
    *tables: Path,
    exclude: Path,
    model: str = "onepass",
    episodes: int = 20000,
    epochs: int = 6,
    other_lab_weight: float = OTHER_LAB_WEIGHT,
    output: Path = BUNDLED_PATH,
) -> None:
    """Train on the spectra outside the `test` fold.

    Parameters
    ----------
    tables
        The source sets.
    exclude
        Spectra whose molecules must not be used: `sodium`'s queries, the only test queries in the source sets.
    model
        The backbone's name or directory.
    episodes
        The maximum number of episodes.
    epochs
        The number of passes over them.
    other_lab_weight
        The loss weight of an episode whose analogues are from another lab.
    output
        The .npz file for the weights.
    """
    run = start_run(Options(model=model))
    excluded = {reference.molecule.connectivity_key for reference in load_references(run, [exclude], "spectra")}
    references = [
        reference
        for reference in load_references(run, tables, "spectra")
        if get_field(reference.fields, "fold") != "test" and reference.molecule.connectivity_key not in excluded
    ]
    held_out = [reference for reference in references if not run.source.model.has_seen(reference.molecule)]
    examples = build_training_episodes(run.source, held_out, references, episodes, seed=0)
    if examples is None:
        raise SystemExit("No spectrum of an unseen molecule has an analogue.")
    print(f"Episodes: {len(examples.targets):,}")
    initial_params = initialize_analogue_params(np.random.default_rng(0))
    np.savez(output, **fit_analogue_model(initial_params, examples, epochs, 0, other_lab_weight))


if __name__ == "__main__":
    cyclopts.run(main)
