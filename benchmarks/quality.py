"""Methods by libraries: scores, paired gains over the frozen model, and acceptance rates."""

import collections
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import cyclopts
import numpy as np
from matplotlib.figure import Figure

import sparc_jax as sparc
from benchmarks.statistics import format_interval, format_markdown_table
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.evaluation.metrics import CONVENTIONS, compute_metrics, compute_spearman
from sparc_jax.methods.presets import get_preset
from sparc_jax.runtime.cache import compute_key

PAPER = {"preset": "paper"}
METHODS: dict[str, dict[str, Any]] = {
    "frozen": {"library": None},
    "frozen-merged": {"library": None, "energy": ["10 eV", "20 eV", "40 eV"], "merge_energies": True},
    "default": {},
    "paper": PAPER,
    "paper-val": PAPER | {"set": {"stage": "sparc", "steps": 0}},
    "paper-ttt": PAPER | {"set": {"stage": "sparc"}},
    **{name: {"preset": name} for name in ("tent", "cotta", "finetune", "retrieval")},
    "no-similarity": PAPER | {"set": {"retrieval": "random"}},
    "no-bin-weights": PAPER | {"set": {"gamma": 0}},
    "no-restoration": PAPER | {"set": {"restore_probability": 0}},
    "no-rollback": PAPER | {"set": {"entropy_margin": "inf"}},
    "episodic": PAPER | {"set": {"episodic": True}},
}
MULTIPLE = cyclopts.Parameter(consume_multiple=True, negative=())
MethodScores = dict[str, Any]


def load_dataset(dataset: Path, adduct: str | None) -> tuple[list, list, list | None]:
    """Return the references, queries and any validation spectra of a directory, or of a table with a `fold` column."""

    def read_records(path: Path) -> list:
        return [r for r in sparc.read(path).records if adduct is None or r.adduct == parse_adduct(adduct)]

    if dataset.is_dir():
        return read_records(dataset / "library.mgf"), read_records(dataset / "queries.mgf"), None
    rows = read_records(dataset)
    train, test, val = ([row for row in rows if row.fields["fold"] == fold] for fold in ("train", "test", "val"))
    return train, test, val or None


def load_method_model(method: str, chosen: Path | None) -> sparc.Model:
    """Return the chosen model, or else that of the method's preset."""
    return sparc.load_model(chosen or get_preset(METHODS[method].get("preset", "default")).model)


def score_method(references: list, queries: list, validation: list | None, method: str, **options: Any) -> MethodScores:
    """Return one method's scores for each query, under every convention. A query without a prediction scores 0."""
    options |= {"library": references, "exclude": options.get("exclude", "scaffold")} | METHODS[method]
    if options["library"] is None:
        del options["exclude"]
    staged = method in ("paper-val", "paper-ttt")
    started = time.perf_counter()
    numbered = [query._replace(id=str(number)) for number, query in enumerate(queries)]
    predictions = sparc.predict(numbered, validation=validation if staged else None, **options)
    seconds = time.perf_counter() - started
    refused = {"confidence": math.nan, "adapted": False, **dict.fromkeys(CONVENTIONS, (0.0, 0.0))}
    rows = {query.id: {"molecule": query.structure, "adduct": query.adduct.name, **refused} for query in numbered}
    for record, *_ in predictions:
        measured = queries[int(record.id)]
        tolerance = measured.accuracy.fragment_da
        rows[record.id] |= {
            "molecule": record.molecule.connectivity_key,
            "confidence": float(record.fields.get("confidence", "nan")),
            "adapted": record.fields.get("adapted") == "true",
            **{kind: compute_metrics(record, measured, kind, tolerance)[:2] for kind in CONVENTIONS},
        }
    counts = {key: sum(entry[key] for entry in predictions.log) for key in ("accepted", "trials")}
    return {"queries": rows, "refused": len(queries) - len(predictions), "seconds": seconds, **counts}


def build_gain_row(
    runs: Sequence[MethodScores], frozen: MethodScores, convention: str, names: Sequence[str] | None = None
) -> tuple[list[str], np.ndarray]:
    """Return a table row for one method's seeds, and its mean scores and gains; by default over all queries."""

    def get_column(run: MethodScores, key: str) -> np.ndarray:
        return np.array([run["queries"][name][key] for name in names or frozen["queries"]])

    scores = np.mean([get_column(run, convention) for run in runs], axis=0)
    gains, molecules = scores - get_column(frozen, convention), get_column(frozen, "molecule")
    accepted, trials = (sum(run[key] for run in runs) for key in ("accepted", "trials"))
    cells = [f"{scores[:, 0].mean():.3f}", format_interval(gains[:, 0], molecules)]
    cells += [
        f"{scores[:, 1].mean():.3f}",
        format_interval(gains[:, 1], molecules),
        f"{accepted}/{trials}" if trials else "",
    ]
    return cells, np.column_stack([scores, gains]).mean(axis=0)[[0, 2, 1, 3]]


def format_calibration(runs: dict[str, list[MethodScores]]) -> str:
    """Tabulate how well confidence orders and predicts the true cosine."""
    pairs = {}
    for name, seeds in runs.items():
        table = np.vstack(list(map(_tabulate_confidences, seeds)))
        if np.isfinite(table[:, 0]).any():
            pairs[name] = table[np.isfinite(table[:, 0])]
    if not pairs:
        return ""
    pairs["all"] = pooled = np.vstack(list(pairs.values()))
    means = []
    for name, table in pairs.items():
        confidence, cosine, _ = table.T
        oracle = compute_spearman(*table[np.isfinite(table[:, 2]), 1:].T)
        correlations = f"{compute_spearman(confidence, cosine):.2f}", f"{oracle:.2f}"
        means.append((name, len(table), *correlations, f"{confidence.mean():.3f}", f"{cosine.mean():.3f}"))
    fifths = np.array_split(pooled[pooled[:, 0].argsort()], 5)
    bands = [
        (f"{t[0, 0]:.2f} to {t[-1, 0]:.2f}", len(t), *(f"{x:.3f}" for x in (*t.mean(axis=0)[:2], t[:, 1].std())))
        for t in fifths
    ]
    columns = ["Predictions", "Mean confidence", "Mean cosine"]
    return "\n".join(
        [
            "",
            format_markdown_table(
                ["Library", columns[0], "Spearman", "That of its other spectra", *columns[1:]], means
            ),
            format_markdown_table(["Confidence", *columns, "Its SD"], bands),
        ]
    )


def _tabulate_confidences(run: MethodScores) -> np.ndarray:
    """Return each query's confidence, its true cosine, and the mean one of its ion's other spectra, or NaN."""
    ions = collections.defaultdict(list)
    for row in run["queries"].values():
        ions[row["molecule"], row["adduct"]].append((row["confidence"], row["peaks"][0]))
    table = []
    for ion_rows in ions.values():
        total, others = sum(cosine for _, cosine in ion_rows), len(ion_rows) - 1
        table += [(*pair, (total - pair[1]) / others if others else math.nan) for pair in ion_rows]
    return np.array(table)


def draw_gains(pairs: dict[str, tuple[MethodScores, MethodScores]], path: Path) -> None:
    """Plot each query's cosine under the default preset against its frozen cosine."""
    figure = Figure(figsize=(2.6 * len(pairs), 3), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(pairs), sharey=True, squeeze=False)[0]
    for axes, (name, runs) in zip(panels, pairs.items(), strict=True):
        names = [query for query in runs[0]["queries"] if query in runs[1]["queries"]]
        frozen, adapted = ([run["queries"][query]["peaks"][0] for query in names] for run in runs)
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        axes.plot(frozen, adapted, ".", color="#1565c0", markersize=4, alpha=0.6)
        axes.set(title=name, xlabel="cosine, frozen", xlim=(0, 1), ylim=(0, 1), aspect=1)
    panels[0].set(ylabel="cosine, adapted")
    figure.savefig(path)


def main(
    *datasets: Path,
    output: Path,
    methods: Annotated[tuple[str, ...], MULTIPLE] = tuple(METHODS),
    seeds: int = 1,
    adduct: str | None = None,
    model: Path | None = None,
    exclude: Literal["none", "molecule", "scaffold"] = "scaffold",
    convention: Literal["peaks", "iceberg", "massspecgym"] = "peaks",
) -> None:
    """MethodScores methods on datasets and write `table.md` and `gains.png`. Finished runs in the output are reused.

    Parameters
    ----------
    datasets
        Directories with library.mgf and queries.mgf, or MassSpecGym tables with a `fold` column.
    output
        The directory for results.
    methods
        Any of the keys of METHODS.
    seeds
        Scores are averaged over this many seeds.
    adduct
        Keep only spectra of this adduct.
    model
        A model's name or directory; by default that of each method's preset. Gains are over the same model, frozen.
    exclude
        What a reference may not share with a query.
    convention
        Of the metrics. Under `peaks` the tolerance is 0.01 Da, or 0.5 for queries at unit resolution.
    """
    output.mkdir(parents=True, exist_ok=True)
    rows, means, confident, pairs = [], {method: [] for method in methods}, {"frozen": {}, "default": {}}, {}
    models = {method: load_method_model(method, model) for method in methods}
    for dataset in datasets:
        data, label = load_dataset(dataset, adduct), f"{dataset.name}-{adduct or 'all'}-{exclude}"

        def load_or_score(
            method: str, seed: int, method_model: sparc.Model, data: tuple = data, label: str = label
        ) -> MethodScores:
            digest = compute_key(str(method_model.digests).encode())[:8]
            path = output / f"{label}-{method_model.name}-{digest}-{method}-{seed}.json"
            if not path.exists():
                path.write_text(json.dumps(score_method(*data, method, seed=seed, model=method_model, exclude=exclude)))
            return json.loads(path.read_text())

        for method, method_model in models.items():
            runs = [
                load_or_score(method, seed, method_model) for seed in range(1 if method.startswith("frozen") else seeds)
            ]
            frozen = load_or_score("frozen", 0, method_model)
            cells, mean = build_gain_row(runs, frozen, convention)
            rows.append([dataset.name, method_model.name, method, *cells, runs[0]["refused"] or ""])
            means[method].append(mean)
            confident.get(method, {})[dataset.name] = runs
            if method == "default":
                pairs[dataset.name] = frozen, runs[0]
    for method, values in means.items():
        cosine, gain, entropy, entropy_gain = np.mean(values, axis=0)
        cells = [f"{cosine:.3f}", f"{gain:+.3f}", f"{entropy:.3f}", f"{entropy_gain:+.3f}"]
        rows.append(["mean", models[method].name, method, *cells, "", ""])
    columns = ["Library", "Model", "Method", "Cosine", "Gain", "Entropy similarity", "Gain", "Accepted", "Refused"]
    text = f"Convention: {convention}.\n\n{format_markdown_table(columns, rows)}"
    text += "".join(
        f"\nConfidence, {method}:\n{format_calibration(runs)}" for method, runs in confident.items() if runs
    )
    (output / "table.md").write_text(text)
    if pairs:
        draw_gains(pairs, output / "gains.png")
    print(text)


if __name__ == "__main__":
    enable_compilation_cache()
    cyclopts.run(main)
