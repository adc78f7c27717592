"""The experiments of the SPARC paper (arXiv:2609.35649). They need its data and an Iceberg model."""

import csv
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import cyclopts
import numpy as np

import sparc_jax as sparc
from benchmarks import quality
from benchmarks.statistics import format_markdown_table
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.data.record import Record
from sparc_jax.evaluation.metrics import CONVENTIONS, Metrics, compute_metrics

CONVENTION = "iceberg"
TARGET_TRAINED = "target-trained"
WITH_VALIDATION = ("paper-val", "paper-ttt")
WITHIN_A_DOMAIN = ("frozen", *WITH_VALIDATION)
ACROSS_DOMAINS = ("frozen", TARGET_TRAINED, *WITH_VALIDATION, "tent", "cotta")
ABLATIONS = ("paper", "no-similarity", "no-bin-weights", "no-restoration", "no-rollback")
TARGET_ONLY = ("frozen", "paper", "no-rollback")
TABLES = {
    "Similarity": ("entropy", "mse", "entropy_similarity", "cosine"),
    "Peak quality": ("precision", "recall", "f1", "intensity_precision", "intensity_recall", "intensity_f1"),
    "Ranking": ("average_precision", "ndcg_10", "ndcg_50", "spearman"),
    "Purity": ("purity_25", "purity_50", "purity_75", "purity_100"),
}
Scores = dict[str, dict[str, float]]  # for each query's index, its metrics by name
app = cyclopts.App(help=__doc__)


class Task(NamedTuple):
    """The spectra of one experiment."""

    references: list[Record]
    queries: list[Record]
    validation: list[Record] | None


@cyclopts.Parameter(name="*")
@dataclass(kw_only=True)
class Setup:
    """
    Parameters
    ----------
    output
        The directory for the tables. Finished runs in it are reused.
    model
        The source Iceberg: a model directory, such as `sparc convert` writes, or the bundled one.
    methods
        The methods to run, in place of the experiment's own.
    target_model
        An Iceberg that was trained on the target. Without it, that baseline is trained here.
    seed
        The seed of restoration and of training.
    """

    output: Path
    model: str = "iceberg"
    methods: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True, negative=())] = ()
    target_model: Path | None = None
    seed: int = 0
    training: Annotated[sparc.Training | None, cyclopts.Parameter(name="*", group="Target-trained baseline")] = None


@app.command(name="protonated")
def run_protonated(massspecgym: Path, /, *, setup: Setup) -> None:
    """Specialise within MassSpecGym's [M+H]+ spectra (the paper's tables 2 and 3)."""
    run_experiment("protonated", Task(*quality.load_dataset(massspecgym, "M+H")), WITHIN_A_DOMAIN, setup)


@app.command(name="sodium")
def run_sodium(massspecgym: Path, /, *, setup: Setup) -> None:
    """Specialise to MassSpecGym's [M+Na]+ spectra, with the ablations (tables 1, 3 and 5)."""
    run_experiment("sodium", Task(*quality.load_dataset(massspecgym, "M+Na")), (*ACROSS_DOMAINS, *ABLATIONS), setup)


@app.command(name="nplib1")
def run_nplib1(labels: Path, split: Path, /, *, setup: Setup) -> None:
    """Specialise to NPLIB1 (table 1; with a model that was trained on it, table 2).

    Parameters
    ----------
    labels
        ms-pred's labels.tsv, beside its directory spec_files.
    split
        One of ms-pred's splits: a table of each spectrum's name and fold.
    """
    with split.open(encoding="utf-8", newline="") as file:
        fold_by_name = {name: fold for name, fold, *_ in csv.reader(file, delimiter="\t")}
    folds: dict[str, list[Record]] = {"train": [], "test": [], "val": []}
    for record in sparc.read(labels).records:
        name = record.id.partition(" ")[0]  # a file with several energies gives a record for each
        if fold_by_name.get(name) in folds:
            folds[fold_by_name[name]].append(record)
    run_experiment("nplib1", Task(folds["train"], folds["test"], folds["val"] or None), ACROSS_DOMAINS, setup)


@app.command(name="gnps")
def run_gnps(massspecgym: Path, /, *libraries: Path, setup: Setup) -> None:
    """Predict GNPS libraries, with MassSpecGym's training fold as the references (table 4)."""
    references, _, _ = quality.load_dataset(massspecgym, None)
    for library in libraries:
        run_experiment(library.stem, Task(references, sparc.read(library).records, None), TARGET_ONLY, setup)


def run_experiment(name: str, task: Task, methods: Sequence[str], setup: Setup) -> None:
    """Run the methods, then print and write the means over the queries that all of them predicted."""
    methods = setup.methods or methods
    if unknown := set(methods) - {TARGET_TRAINED, *quality.METHODS}:
        raise sparc.SparcError(f"There is no method {min(unknown)!r}.")
    task = task._replace(queries=[query for query in task.queries if len(query.mz) and not query.peak_error])
    if not task.references or not task.queries:
        raise sparc.SparcError(f"The experiment {name} lacks references or measured queries.")
    setup.output.mkdir(parents=True, exist_ok=True)
    runs = {method: _load_or_compute_scores(task, method, setup) for method in methods}
    common_ids = sorted(set.intersection(*map(set, runs.values())))
    text = f"# {name}\n\n{len(common_ids)} of {len(task.queries)} queries. Convention: {CONVENTIONS[CONVENTION]}.\n"
    for title, columns in TABLES.items():
        rows = (
            [method, *(f"{np.mean([run[query][column] for query in common_ids]):.4g}" for column in columns)]
            for method, run in runs.items()
        )
        text += f"\n## {title}\n\n{format_markdown_table(['method', *columns], rows)}"
    (setup.output / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)


def _load_or_compute_scores(task: Task, method: str, setup: Setup) -> Scores:
    is_baseline = method == TARGET_TRAINED
    model = sparc.load_model(_train_target_model(task, setup) if is_baseline else setup.model)
    if model.backbone_name != "iceberg":
        raise sparc.SparcError(f"The paper's experiments need an Iceberg, which {model.name} is not.")
    path = setup.output / f"{method}-{_compute_cache_key(task, model.digests, setup.seed, Metrics._fields)}.json"
    if not path.exists():
        path.write_text(json.dumps(_compute_scores(task, "frozen" if is_baseline else method, model, setup.seed)))
    return json.loads(path.read_text())


def _compute_scores(task: Task, method: str, model: sparc.Model, seed: int) -> Scores:
    """Score one method. Every ion is kept, as in ms-pred's binned output, so that purity sees all candidates."""
    options = {"library": task.references, "exclude": "scaffold", **quality.METHODS[method]}
    validation = task.validation if method in WITH_VALIDATION else None
    indexed_queries = [query._replace(id=str(index)) for index, query in enumerate(task.queries)]
    predictions = sparc.predict(
        indexed_queries, model=model, seed=seed, validation=validation, all_peaks=True, **options
    )
    return {
        record.id: compute_metrics(record, indexed_queries[int(record.id)], CONVENTION)._asdict()
        for record, *_ in predictions
    }


def _train_target_model(task: Task, setup: Setup) -> Path:
    """Return the directory of an Iceberg trained only on the target, and train it if it does not exist."""
    if setup.target_model:
        return setup.target_model
    directory = setup.output / f"{TARGET_TRAINED}-{_compute_cache_key(task, setup.training, setup.seed)}"
    if not directory.exists():
        folds = {"train": task.references, "val": task.validation or []}
        spectra = [record._replace(fields={"fold": fold}) for fold, records in folds.items() for record in records]
        sparc.train_model(spectra, directory, setup.training, backbone="iceberg", seed=setup.seed)
    return directory


def _compute_cache_key(task: Task, *settings: Any) -> str:
    """Return a short digest of the spectra and the settings."""
    digest = hashlib.sha256(repr((task, settings)).encode())
    for record in (*task.references, *task.queries, *(task.validation or ())):
        digest.update(record.structure.encode() + record.mz.tobytes() + record.intensity.tobytes())
    return digest.hexdigest()[:12]


if __name__ == "__main__":
    enable_compilation_cache()
    app()
