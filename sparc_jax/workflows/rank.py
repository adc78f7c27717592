"""Annotate unknown features: rank candidate structures by how well their spectra match the measured ones."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.feature import Feature
from sparc_jax.identification.adducts import AdductPriors, assign_adduct_priors, parse_adduct_options
from sparc_jax.identification.annotation import ScoredFeature, rank_features
from sparc_jax.identification.candidates import Candidate, build_candidates, search_database, standardize_hit_rows
from sparc_jax.identification.coefficients import load_coefficients
from sparc_jax.identification.features import MeasuredScans, build_features, find_true_keys, validate_scans
from sparc_jax.identification.index import CandidateIndex, load_index
from sparc_jax.identification.matching import compare_candidates, predict_scored_spectra
from sparc_jax.identification.priors import compute_structure_priors, resolve_prior_column
from sparc_jax.identification.ranking import Ranking
from sparc_jax.identification.scores import extract_fragments
from sparc_jax.identification.settings import RankSettings
from sparc_jax.io.outputs import is_writer
from sparc_jax.io.read import Source, describe_source
from sparc_jax.io.write import check_table_name
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.method import Method
from sparc_jax.options import AllOptions, Options
from sparc_jax.runtime import sharding
from sparc_jax.runtime.files import PathLike, check_output_paths
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.assumptions import count_acquisition_assumptions
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.workflows.mztab import check_mztab_name, write_mztab
from sparc_jax.workflows.ranking_report import write_ranking_report
from sparc_jax.workflows.run import Run, build_method, fit_model, load_library, start_run


def rank(
    measured: Source,
    candidates: Source,
    output: PathLike | None = None,
    *,
    ppm: float | None = None,
    tolerance: float | None = None,
    adducts: str | Sequence[str] = (),
    polarity: str | None = None,
    score: str = "combined",
    all_formulas: bool = False,
    prior_column: str | None = None,
    rt_tolerance: float | None = None,
    fdr: float | None = None,
    top: int | Literal["all"] | None = None,
    best: PathLike | None = None,
    report_file: PathLike | None = None,
    mztab: PathLike | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[AllOptions],
) -> Ranking:
    """Rank the candidate structures whose ions fit each feature's precursor.

    Args:
        measured: The features to annotate: any source of spectra, or an mzML run, whose repeated scans are merged.
        candidates: Any source of structures. A `query` column offers each row to the feature of that id alone.
        output: A .tsv or .csv file for the table of ranks. Rejected rows go to `OUTPUT.rejected.tsv`.
        ppm: How far a candidate's ion may lie from the precursor. By default 20, or 0.6 Da at unit resolution.
        tolerance: How far in Da a predicted peak may lie from a measured one: 0.01, or 0.5 at unit resolution.
        adducts: The adducts to try, which overrule a stated one. By default, the common ones of the polarity.
        polarity: "positive" or "negative", for spectra with neither an adduct nor an ion mode.
        score: "combined", which ranks by probability, or "entropy" or "cosine".
        all_formulas: Predict every candidate. Otherwise a large run drops the most improbable formulas.
        prior_column: A column of the candidates with counts, such as citations, that make a candidate more probable.
        rt_tolerance: Compare retention times with the candidates' and the first library's, within this many minutes.
        fdr: The largest `q_value` of a structure that the table of best hits names.
        top: The last rank that the table lists (10 by default), or "all".
        best: A .tsv or .csv file with one row for each feature.
        report_file: An HTML file with every feature and mirror plots of its best candidates.
        mztab: A .mztab file for the annotations in mzTab-M 2.0.
        reporter: Receives warnings and progress; by default warnings go to the `sparc_jax` logger.
        **options: See `AllOptions`. The molecules of a `library` are candidates too.

    Returns:
        The ranking, with `spectra`, `rejected`, `summary()`, `to_frame()` and `write()`.

    Example:
        >>> feature = {"precursor_mz": 152.0706, "polarity": "+", "peaks": [(93.0335, 21), (110.0600, 100)]}
        >>> ranking = rank([feature], ["CC(=O)Nc1ccc(O)cc1", "COC(=O)c1ccccc1N"])
        >>> ranking.to_frame(best=True).smiles[0]
        'CC(=O)Nc1ccc(O)cc1'
    """
    settings = RankSettings(ppm, tolerance, score, all_formulas, rt_tolerance, fdr, top)
    for name in filter(None, (output, best)):
        check_table_name(name)
    if mztab:
        check_mztab_name(mztab)
    run = start_run(Options(**options), reporter)
    if run.options.all_peaks or run.options.min_intensity or run.options.merge_energies:
        run.reporter.log_warning("--all-peaks, --min-intensity and --merge-energies have no effect on ranks.")
    option_adducts = parse_adduct_options(adducts, run.options.adduct)
    other_outputs = [best, report_file, mztab]
    check_output_paths(other_outputs, [measured, candidates, *run.options.inputs])
    with run.lock_output(output, [measured, candidates], other_outputs):
        method = _build_ranking_method(run)
        scans = _load_scans(run, measured, polarity)
        index = _load_database(run, candidates)
        prior_column = prior_column and resolve_prior_column(prior_column, index.columns, describe_source(candidates))
        library = load_library(run, method, index.rows)
        run.loader.require_columns()
        model = fit_model(run, method, library)

        priors_by_feature = _validate_features(run, model, scans, option_adducts, settings)
        all_candidates = _find_candidates(run, model, index, priors_by_feature, settings)
        scored = _score_candidates(run, model, list(priors_by_feature), all_candidates, prior_column, settings)
        ranked, missing_rate = rank_features(scored, load_coefficients(), score)
        rejected, model_name = run.diagnostics.rejected, run.source.model.name
        ranking = Ranking(ranked, rejected, model_name, index.columns, top, fdr, missing_rate, prior_column)

        if output and is_writer():
            ranking.write(output)
        if best and is_writer():
            ranking.write(best, best=True)
        if mztab and is_writer():
            write_mztab(mztab, ranking, candidates)
        if report_file and is_writer():
            with sharding.disable_host_sharding():
                write_ranking_report(report_file, ranking, functools.partial(predict_scored_spectra, model, ranked))
    return ranking


def _build_ranking_method(run: Run) -> Method:
    """Return the method, without the analogue model unless the option `set` has `analogue_weight`.

    That model gives a candidate the peaks of its measured isomers, and has no significant effect on hit rates.
    """
    method = build_method(run, needs_stage=True)
    if "analogue_weight" in run.options.set:
        return method
    return dataclasses.replace(method, config=dataclasses.replace(method.config, analogue_weight=0.0))


def _load_scans(run: Run, source: Source, polarity: str | None) -> MeasuredScans:
    rows = run.loader.load_spectra(source, polarity=polarity)
    is_raw_run = "mzml" in (rows.format, getattr(source, "format", ""))
    return run.diagnostics.accept(validate_scans(rows, is_raw_run=is_raw_run), "measured spectra")


def _load_database(run: Run, source: Source) -> CandidateIndex:
    needs_molecules = run.options.strict or (bool(run.options.libraries) and run.options.exclude != "none")
    return run.diagnostics.accept(load_index(run.loader, source, standardize_all=needs_molecules), "candidates")


def _validate_features(
    run: Run, model: AdaptedModel, scans: MeasuredScans, option_adducts: Sequence[Adduct], settings: RankSettings
) -> dict[Feature, AdductPriors]:
    """Return each usable feature with the adducts to try."""
    defaults, diagnostics = run.source.defaults, run.diagnostics
    features = diagnostics.report(build_features(scans, run.options, model.library.get_conditions(defaults), settings))
    priors_by_feature = diagnostics.accept(
        assign_adduct_priors(features, option_adducts, defaults, model.learned_adducts), "features"
    )
    counts = count_acquisition_assumptions((feature.acquisition for feature in priors_by_feature), defaults, "features")
    return diagnostics.report(Validated(priors_by_feature, counts=counts))


def _find_candidates(
    run: Run,
    model: AdaptedModel,
    index: CandidateIndex,
    priors_by_feature: Mapping[Feature, AdductPriors],
    settings: RankSettings,
) -> list[list[Candidate]]:
    diagnostics = run.diagnostics
    hits = diagnostics.report(search_database(index, priors_by_feature, screen=not settings.all_formulas))
    rows = standardize_hit_rows(index, hits, run.loader)
    diagnostics.accept(Validated(index, rows.rejected), "candidates")
    references, defaults, allow_heavy = model.library.references, run.source.defaults, run.options.allow_heavy
    return diagnostics.report(
        build_candidates(
            priors_by_feature, hits, rows.value, references, defaults, model.learned_adducts, allow_heavy=allow_heavy
        )
    )


def _score_candidates(
    run: Run,
    model: AdaptedModel,
    features: Sequence[Feature],
    all_candidates: Sequence[Sequence[Candidate]],
    prior_column: str | None,
    settings: RankSettings,
) -> list[ScoredFeature]:
    library = model.library
    priors = run.diagnostics.report(
        compute_structure_priors(features, all_candidates, library.references, prior_column, settings.rt_tolerance)
    )
    fragments = list(map(extract_fragments, features))
    queries = [[candidate.query for candidate in candidates] for candidates in all_candidates]
    comparisons = compare_candidates(model, fragments, queries)
    true_keys = find_true_keys(features, run.loader)
    known_count = sum(key in library.connectivity_keys for key in true_keys)
    run.reporter.log_count(known_count, "Features whose true molecule is in the library")
    return list(map(ScoredFeature, features, fragments, all_candidates, comparisons, priors, true_keys))
