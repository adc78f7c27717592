"""Identification: hit rates among isomers, on CASMI 2022 and against LOTUS, and the calibration of the answers."""

import collections
import csv
import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cyclopts
import numpy as np

import sparc_jax as sparc
from benchmarks.data.peers import PEERS, TOPS
from benchmarks.isomers import KnownIsomers, generate_isomers, load_records
from benchmarks.statistics import format_interval, format_markdown_table
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.data.record import Record
from sparc_jax.identification.coefficients import Coefficients, load_coefficients
from sparc_jax.identification.evidence import Evidence, compute_logits, compute_posteriors, compute_q_values
from sparc_jax.identification.results import MIN_FORMULA_PROBABILITY, RankedFeature
from sparc_jax.library.splits import split_by_scaffold

LIBRARIES = ("aafc_mycotoxins", "ipb_halle", "riken_plants", "sodium", "riken_negative")
_GENERATED_ISOMER_COUNTS = (0, 2, 8)
_REMOVAL_RATES, _FDR_LEVELS, _REMOVAL_REPEATS = (0.0, 0.5, 0.9), (0.1, 0.2), 20
app = cyclopts.App(help=__doc__)


class IsomerTask(NamedTuple):
    """A spectrum, and the wrong structures that it is offered."""

    spectrum: Record
    decoys: list[str]


class LabeledFeature(NamedTuple):
    """One feature's candidates, with a mask of the true molecule and one of the true formula."""

    evidence: Evidence
    is_true: np.ndarray
    has_true_formula: np.ndarray

    def select(self, mask: np.ndarray) -> "LabeledFeature":
        """Return the feature with some of its candidates."""
        return LabeledFeature(self.evidence.select(mask), self.is_true[mask], self.has_true_formula[mask])


def build_isomer_tasks(spectra: Sequence[Record], known: KnownIsomers, *, generate: bool) -> list[IsomerTask]:
    """Return the spectra that have isomers: known ones, and if `generate`, rearranged ones for most molecules."""
    rng, decoys, tasks = np.random.default_rng(0), {}, []
    for spectrum in spectra:
        molecule = spectrum.ion.molecule
        if (key := molecule.connectivity_key) not in decoys:
            count = rng.choice(_GENERATED_ISOMER_COUNTS) if generate else 0
            decoys[key] = known.find_isomers(molecule) + generate_isomers(molecule.standard_smiles, count, rng)
        if decoys[key]:
            tasks.append(IsomerTask(spectrum._replace(id=str(len(tasks)), feature_id=""), decoys[key]))
    return tasks


def rank_isomer_tasks(tasks: Sequence[IsomerTask], **options: Any) -> list[RankedFeature]:
    """Rank each task's spectrum against its true structure and its decoys."""
    rows = [
        {"query": spectrum.id, "smiles": smiles}
        for spectrum, decoys in tasks
        for smiles in (spectrum.ion.molecule.standard_smiles, *decoys)
    ]
    return sparc.rank([task.spectrum for task in tasks], rows, **options).spectra


@app.command(name="isomers")
def print_isomer_results(
    libraries: Path,
    *,
    development: bool = False,
    made_up: bool = False,
    analogues: bool = False,
    model: Path | None = None,
) -> None:
    """Print hit rates by chance, frozen and with the library, with 95% intervals over molecules.

    Parameters
    ----------
    libraries
        The directory with the source sets and the target libraries. Its structures are the known isomers.
    development
        Rank a third of each library, held out by scaffold, and not its queries.
    made_up
        Add rearranged isomers to the lists.
    analogues
        Also rank with the analogue model.
    model
        A model's name or directory.
    """
    known, hit_rates, molecules, rows = KnownIsomers(libraries), collections.defaultdict(list), [], []
    loaded_model = sparc.load_model(model or "onepass")
    for name in LIBRARIES:
        references, spectra = (load_records(libraries / name / f"{part}.mgf") for part in ("library", "queries"))
        if development:
            first, second, held_out = split_by_scaffold(references, 3, 0)
            references = first + second
            spectra = [record for record in held_out if not loaded_model.has_seen(record.ion.molecule)]
        if not (tasks := build_isomer_tasks(spectra, known, generate=made_up)):
            continue
        hit_rates["Chance"] += [[min(top / (len(task.decoys) + 1), 1) for top in TOPS] for task in tasks]
        methods = {"Frozen": {}, "With the library": {"library": references}}
        if analogues:
            methods["With its analogues"] = {"library": references, "set": {"analogue_weight": 1}}
        results = {key: rank_isomer_tasks(tasks, model=loaded_model, **options) for key, options in methods.items()}
        # No true molecule is in the library, so its own spectra can at best eliminate all of its molecules.
        library_keys = {reference.molecule.connectivity_key for reference in references}
        results["Without the library's molecules"] = [
            dataclasses.replace(
                each, matches=[match for match in each.matches if match.connectivity_key not in library_keys]
            )
            for each in results["Frozen"]
        ]
        for method, features in results.items():
            hit_rates[method] += [[feature.compute_hit_rate(top) for top in TOPS] for feature in features]
        molecules += [task.spectrum.ion.molecule.connectivity_key for task in tasks]
        means = (np.mean(rates[-len(tasks) :], axis=0)[0] for rates in hit_rates.values())
        rows.append([name, len(tasks), *(f"{mean:.3f}" for mean in means)])
    print(format_markdown_table(["Library", "Spectra", *hit_rates], rows))
    tables = {method: np.array(rates) for method, rates in hit_rates.items()}
    tables |= {f"{method}, less frozen": tables[method] - tables["Frozen"] for method in list(tables)[2:]}
    print(f"{len(molecules):,} spectra of {len(set(molecules)):,} molecules.\n")
    print(_format_hit_rates(tables, molecules))


@app.command(name="casmi")
def print_casmi_results(directory: Path, *, model: Path | None = None) -> None:
    """Print hit rates on CASMI 2022 beside other programs', with 95% intervals over spectra.

    Parameters
    ----------
    directory
        The casmi2022 that `benchmarks.data` builds, with spectra.mgf, candidates.tsv and peers.tsv.
    model
        A model's name or directory.
    """
    ranking = sparc.rank(directory / "spectra.mgf", directory / "candidates.tsv", instrument="Orbitrap", model=model)
    results = {result.feature.id: result for result in ranking.spectra}
    with (directory / "peers.tsv").open(newline="", encoding="utf-8") as file:
        peers = list(csv.DictReader(file, delimiter="\t"))
    ids = [row["query"] for row in peers]
    rates = {name: [[float(row[f"{key}_at_{top}"]) for top in TOPS] for row in peers] for name, key in PEERS.items()}
    rates["sparc-jax"] = [
        [results[each].compute_hit_rate(top) if each in results else 0 for top in TOPS] for each in ids
    ]
    print(_format_hit_rates(rates, ids))
    print(
        _describe_misses(
            ranking.spectra, [compute_logits(each.evidence, load_coefficients()) for each in ranking.spectra]
        )
    )
    print(f"Estimated missing rate: {ranking.missing_rate:.2f}\n")
    print(format_calibration({"CASMI": list(map(label_feature, ranking.spectra))}, load_coefficients(), (0.0,)))


@app.command(name="lotus")
def print_lotus_results(queries: Path, database: Path, *, model: Path | None = None) -> None:
    """Rank the first spectrum of each structure against LOTUS, and print hit rates and the errors at each q-value.

    Parameters
    ----------
    queries
        Spectra with their structures, such as riken_plants/queries.mgf.
    database
        lotus.tsv.gz, with the column reference_count.
    model
        A model's name or directory.
    """
    spectra = {record.structure: record for record in reversed(sparc.read(queries).records)}
    ranking = sparc.rank(list(spectra.values()), database, prior_column="reference_count", model=model)
    with_counts, coefficients = list(map(label_feature, ranking.spectra)), load_coefficients()
    without_counts = [
        each._replace(evidence=each.evidence._replace(log_counts=0 * each.evidence.log_counts)) for each in with_counts
    ]
    runs = {"Spectrum": without_counts, "Spectrum and reference_count": with_counts}
    rates = {
        name: [_compute_hit_rates(compute_logits(each.evidence, coefficients), each.is_true) for each in features]
        for name, features in runs.items()
    }
    rates["reference_count alone"] = list(map(_compute_count_hit_rates, ranking.spectra))
    listed_count = sum(
        any(match.connectivity_key == each.true_key for match in each.matches) for each in ranking.spectra
    )
    print(f"{len(spectra)} spectra, of which {listed_count} have their structure among the candidates.\n")
    print(_format_hit_rates(rates, [ranked.feature.id for ranked in ranking.spectra]))
    print(_describe_misses(ranking.spectra, [compute_logits(each.evidence, coefficients) for each in without_counts]))
    print(format_calibration(runs, coefficients))


def label_feature(ranked: RankedFeature) -> LabeledFeature:
    """Return the evidence about a feature whose structure is known, with its labels."""
    (scan,) = ranked.feature.scans
    true_formula = (scan.molecule or load_records([scan])[0].molecule).formula
    formulas = {match.connectivity_key: match.candidate.molecule.formula for match in ranked.matches}
    has_true_formula = np.array([np.array_equal(formulas[key], true_formula) for key in ranked.evidence.keys], bool)
    is_true = np.array([key == ranked.true_key for key in ranked.evidence.keys], bool)
    return LabeledFeature(ranked.evidence, is_true, has_true_formula)


def format_calibration(
    runs: dict[str, list[LabeledFeature]], coefficients: Coefficients, removal_rates: Sequence[float] = _REMOVAL_RATES
) -> str:
    """Return a table of the accepted hits and their errors, with the true structure removed from some of the lists.

    The counts are means over random choices of those lists.
    """
    rows = []
    for (name, features), removal_rate in itertools.product(runs.items(), removal_rates):
        rng, results = np.random.default_rng(0), []
        for _ in range(_REMOVAL_REPEATS if removal_rate else 1):
            is_removed = rng.permutation(len(features)) < removal_rate * len(features)
            reduced = [
                each.select(~each.is_true) if removed else each
                for each, removed in zip(features, is_removed, strict=True)
            ]
            results.append(_count_accepted([each for each in reduced if len(each.is_true)], coefficients))
        missing_rate, *counts = np.mean(results, axis=0)
        cells = [
            f"{total:.1f}, {wrong / total:.1%} wrong" if total else "0" for total, wrong in itertools.batched(counts, 2)
        ]
        rows.append([name, f"{removal_rate:.0%}", f"{missing_rate:.0%}", *cells])
    accepted_columns = [f"Accepted at q ≤ {fdr}" for fdr in _FDR_LEVELS]
    formula_column = f"Formulas at ≥ {MIN_FORMULA_PROBABILITY}"
    return format_markdown_table(["Evidence", "Removed", "Estimated missing", *accepted_columns, formula_column], rows)


def _count_accepted(features: Sequence[LabeledFeature], coefficients: Coefficients) -> list[float]:
    """Return the estimated missing rate, then the accepted and the wrong hits at each FDR, then those for formulas."""
    posteriors, missing_rate = compute_posteriors([each.evidence for each in features], coefficients)
    best_hits = []
    for feature, (logits, probabilities, formula_probabilities) in zip(features, posteriors, strict=True):
        best = logits.argmax()
        best_hits.append(
            (probabilities[best], formula_probabilities[best], feature.is_true[best], feature.has_true_formula[best])
        )
    probabilities, formula_probabilities, is_true, has_true_formula = map(np.array, zip(*best_hits, strict=True))
    q_values = compute_q_values(probabilities)
    labels = [
        *(is_true[q_values <= fdr] for fdr in _FDR_LEVELS),
        has_true_formula[formula_probabilities >= MIN_FORMULA_PROBABILITY],
    ]
    return [missing_rate, *(count for accepted in labels for count in (len(accepted), (~accepted).sum()))]


def _compute_hit_rates(values: np.ndarray, is_true: np.ndarray) -> list[float]:
    """Return, for each of `TOPS`, the probability that the true candidate is within it if ties are broken at random."""
    if not is_true.any():
        return [0.0] * len(TOPS)
    true_value, wrong_values = values[is_true].max(), values[~is_true]
    better_count, tied_count = (wrong_values > true_value).sum(), (wrong_values == true_value).sum() + 1
    return [float(np.clip((top - better_count) / tied_count, 0, 1)) for top in TOPS]


def _compute_count_hit_rates(ranked: RankedFeature) -> list[float]:
    """Rank the candidates of the stated adduct by their counts, whether or not they explain a peak."""
    matches = [
        match
        for match in ranked.matches
        if ranked.feature.adduct in (None, match.candidate.adduct) or match.candidate.molecule.charge
    ]
    counts = np.array([float(match.candidate.fields["reference_count"]) for match in matches])
    return _compute_hit_rates(counts, np.array([match.connectivity_key == ranked.true_key for match in matches], bool))


def _describe_misses(features: Sequence[RankedFeature], all_logits: Sequence[np.ndarray]) -> str:
    """Count the features whose highest logit is not that of the true molecule, by how the two structures differ."""
    counts: collections.Counter[str] = collections.Counter()
    for ranked, logits in zip(features, all_logits, strict=True):
        molecules = {match.connectivity_key: match.candidate.molecule for match in ranked.matches}
        if ranked.true_key not in ranked.evidence.keys.tolist():
            counts["true molecule unlisted or without a rank"] += 1
        elif (best_key := ranked.evidence.keys[logits.argmax()]) != ranked.true_key:
            best, true = molecules[best_key], molecules[ranked.true_key]
            if not np.array_equal(best.formula, true.formula):
                counts["other formula"] += 1
            else:
                counts[
                    "same scaffold" if best.descriptors.scaffold == true.descriptors.scaffold else "other scaffold"
                ] += 1
    return f"Misses from the spectrum alone: {dict(counts)}\n"


def _format_hit_rates(rates_by_method: dict[str, Any], groups: Sequence[str]) -> str:
    rows = [
        [method, *(format_interval(column, groups, ".3f") for column in np.array(rates).T)]
        for method, rates in rates_by_method.items()
    ]
    return format_markdown_table(["", *(f"Hit rate at {top}" for top in TOPS)], rows)


if __name__ == "__main__":
    enable_compilation_cache()
    app()
