"""The identity of a fit and of a run, which keys the cache and decides whether a run can be resumed."""

import dataclasses
import hashlib
import importlib.metadata
from collections.abc import Sequence
from typing import Any

import jax

from sparc_jax.adapt import Adapter
from sparc_jax.data.query import Query, Reference, hash_queries
from sparc_jax.data.record import NO_PEAKS
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.retrieval import Supports
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.predictor import Predictor
from sparc_jax.methods.settings import STEP_NAMES, is_user_defined
from sparc_jax.methods.supports import build_episodes, retrieve_supports
from sparc_jax.runtime import sharding


def compute_fit_identity(source: Predictor, config: MethodConfig, seed: int, library: ReferenceSet) -> dict[str, Any]:
    """Return the model, seed, settings and references. Checkpoints store the keys, and error messages show them."""
    model, defaults = source.model, source.defaults
    settings = {name: "own" if is_user_defined(value) else value for name, value in config.values.items()}
    user_defined_names = [name for name in STEP_NAMES if settings[name] == "own"]
    if user_defined_names and library:
        settings |= dict.fromkeys(user_defined_names, _hash_step_program(source, config, library.references[0]))
    return {
        "model": [
            *model.digests,
            str(defaults.missing_energy_ev),
            defaults.default_instrument,
            defaults.trained_instruments,
        ],
        "the model's adducts": [adduct.name for adduct in model.adducts],
        "the model's instruments": model.instruments,
        "untrained adducts": sorted(adduct.name for adduct in defaults.untrained_adducts),
        "seed": seed,
        "energy unit": source.energy_unit,
        "precision": source.precision,
        "view": config.representation,
        **settings,
        "library": hash_queries(library.references),
        "validation": hash_queries(library.validation),
    }


def compute_run_identity(
    source: Predictor,
    config: MethodConfig,
    seed: int,
    library: ReferenceSet,
    queries: Sequence[Query],
    *,
    are_prepared: bool = False,
) -> dict[str, Any]:
    """Return `compute_fit_identity` with the queries. A user-defined retrieval is identified by what it retrieves.

    Saved outputs are decoded against the queries' graphs, whose Kekulé forms depend on RDKit unless the queries
    `are_prepared`.
    """
    identity = compute_fit_identity(source, config, seed, library) | {
        "queries": hash_queries(queries),
        "RDKit version": None if are_prepared else importlib.metadata.version("rdkit"),
    }
    if callable(config.retrieval) and library:
        digest = hashlib.sha256()
        for supports in retrieve_supports(config, library.index, queries, seed):
            digest.update(ascii((supports.indices.tolist(), supports.similarity.tolist())).encode())
        identity["retrieval"] = digest.hexdigest()
    return identity


def _hash_step_program(source: Predictor, config: MethodConfig, reference: Reference) -> str:
    """Identify a user-defined loss, guard or optimiser by the traced program, which includes what it closes over."""
    # A first stage takes steps even if queries take none, and a program without a step contains no component.
    settings = dataclasses.replace(config.settings, steps=1, episodic=False)
    backbone = source.build_backbone([reference], config.representation)
    adapter = Adapter.create(backbone, source.model.params, settings, [0])
    episode = sharding.index_tree(build_episodes([Supports(NO_PEAKS, NO_PEAKS)], 0, 1), 0)
    program = jax.jit(Adapter.step).lower(adapter, adapter.init(jax.random.key(0)), episode)
    return hashlib.sha256(program.as_text().encode()).hexdigest()
