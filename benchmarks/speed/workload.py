"""One workload in two formats: prepared files for sparc-jax, and JSON for the peers."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

import sparc_jax as sparc
import weights_port
from sparc_jax.backbones.model import Model
from sparc_jax.backbones.requests import MeasuredPeaks
from sparc_jax.benchmark.peer import serialize_record
from sparc_jax.data.query import Query, Reference
from sparc_jax.data.record import NO_PEAKS, Record
from sparc_jax.io.read import Source
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.options import Options
from sparc_jax.workflows.run import Run, build_method, load_library, load_queries, start_run


def sample_evenly[Row](records: list[Row], count: int) -> list[Row]:
    """Return `count` evenly spaced entries of `records`."""
    return [records[index] for index in np.linspace(0, len(records) - 1, min(count, len(records))).astype(int)]


def serialize_steps(
    model: Model, library: Path, rows: list[Record], k: int = 64
) -> tuple[list[Record], dict[str, Any]]:
    """Return the supports of `rows` followed by the queries, and the peers' JSON of those records and the episodes."""
    run = start_run(Options(model=model, library=library, preset="paper"))
    reference_set = load_library(run, build_method(run))
    queries = load_queries(run, run.loader.load_structures(rows), reference_set).queries
    supports = [reference_set.index.retrieve(query, k) for query in queries]
    used_indices = np.unique([item.indices for item in supports])
    records = [*(reference_set.references[index] for index in used_indices), *queries]
    episodes = [
        {
            "query": len(used_indices) + i,
            "supports": np.searchsorted(used_indices, item.indices).tolist(),
            "similarity": item.similarity.tolist(),
        }
        for i, item in enumerate(supports)
    ]
    requests = list(map(run.source.defaults.build_request, records))
    serialized = [
        _serialize_structure(run, record)
        | serialize_record(model, request, fragments, MeasuredPeaks(*_get_peaks(record)))
        for record, request, fragments in zip(
            records, requests, model.get_fragments(requests, run.source.context), strict=True
        )
    ]
    return [r.to_record(*_get_peaks(r)) for r in records], {"records": serialized, "episodes": episodes}


def serialize_structures(model: Model, source: Source, **options: Any) -> dict[str, Any]:
    """Return the peers' JSON of the queries in `source`, with the conditions that `model` receives."""
    run = start_run(Options(model=model, **options))
    queries = load_queries(run, run.loader.load_structures(source), ReferenceSet()).queries
    return {"records": [_serialize_structure(run, query) for query in queries], "episodes": []}


def write_workload(checkpoints: Path, library: Path, directory: Path, steps: int, molecules: int) -> None:
    """Write a model, `steps` queries with their supports, and `molecules` frozen queries to `directory`."""
    model = weights_port.convert(checkpoints / "generator.ckpt", checkpoints / "scorer.ckpt")
    model.save(directory / "model")
    rows = sparc.read(library / "queries.mgf").records
    records, serialized = serialize_steps(model, library / "library.mgf", sample_evenly(rows, steps))
    first_query = serialized["episodes"][0]["query"]
    references, queries = records[:first_query], records[first_query:]
    for name, content in (
        ("step", serialized),
        ("frozen", serialize_structures(model, sample_evenly(rows, molecules))),
    ):
        (directory / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode(), compresslevel=6))
    large_molecule_queries = [
        queries[0]._replace(structure="NC(C)C(=O)" * 29 + "NCC(=O)O", precursor_mz=None),
        *queries[1:],
    ]
    for name, selected in {"library": references, "queries": queries, "large_molecule": large_molecule_queries}.items():
        sparc.prepare(selected, directory / name, model=model, fragments=True)
    sparc.prepare(rows, directory / "sample", model=model, fragments=False)


def _get_peaks(query: Query) -> tuple[np.ndarray, np.ndarray]:
    return (query.mz, query.intensity) if isinstance(query, Reference) else (NO_PEAKS, NO_PEAKS)


def _serialize_structure(run: Run, record: Query) -> dict[str, Any]:
    (molecule, adduct), conditions = record.ion, run.source.defaults.build_request(record).conditions
    return {
        "smiles": molecule.standard_smiles,
        "precursor_mz": record.precursor_mz,
        "adduct_name": adduct.name,
        "instrument_name": run.source.model.instruments[conditions.instrument],
        **conditions._asdict(),
    }
