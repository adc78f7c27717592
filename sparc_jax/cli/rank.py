"""The command `rank`."""

from pathlib import Path
from typing import Literal

import sparc_jax as sparc
from sparc_jax.cli.app import app, build_run_options, import_terminal
from sparc_jax.cli.arguments import AdaptationArguments, BasicArguments, HostArguments, OutputPath, QueryArguments


@app.command
def rank(
    measured: Path,
    /,
    *,
    candidates: Path,
    output: OutputPath,
    top: int | Literal["all"] | None = None,
    best: Path | None = None,
    ppm: float | None = None,
    tolerance: float | None = None,
    adducts: list[str] | None = None,
    polarity: Literal["positive", "negative"] | None = None,
    score: Literal["combined", "entropy", "cosine"] = "combined",
    all_formulas: bool = False,
    prior_column: str | None = None,
    rt_tolerance: float | None = None,
    fdr: float | None = None,
    report: Path | None = None,
    mztab: Path | None = None,
    json: bool = False,
    basics: BasicArguments | None = None,
    queries: QueryArguments | None = None,
    adaptation: AdaptationArguments | None = None,
    hosts: HostArguments | None = None,
) -> None:
    """Rank candidate structures for measured spectra.

    Parameters
    ----------
    measured
        The spectra to identify, such as mzmine's feature MGF or an mzML run.
    candidates
        The structures to choose from. A `query` column offers each row to the spectrum of that id alone.
    output
        The table of ranks, .tsv or .csv.
    top
        List only the candidates up to this rank (10 by default), or `all`.
    best
        Also write one row for each feature to this .tsv or .csv file.
    ppm
        How far a candidate's ion may lie from the precursor. By default 20, or 0.6 Da at unit resolution.
    tolerance
        How far in Da a predicted peak may lie from a measured one. By default 0.01, or 0.5 at unit resolution.
    adducts
        The adducts to try, repeated or joined by commas. They overrule a stated adduct. By default the common ones.
    polarity
        The polarity of spectra with neither an adduct nor an ion mode. It overrules the sign of a CHARGE.
    score
        What to rank by. The precursor peak never counts.
    all_formulas
        Predict every candidate. Otherwise a large run drops the most improbable formulas.
    prior_column
        A column of counts, such as reference_count or PubMed_Count, that makes well-known candidates more probable.
    rt_tolerance
        Compare retention times with those of the candidates and the first library, within this many minutes.
    fdr
        Name a structure in --best only if its q_value is at most this false discovery rate, such as 0.1.
    report
        Write an HTML report with every feature and mirror plots of its best candidates.
    mztab
        Also write the annotations to this .mztab file, in mzTab-M 2.0.
    json
        Print the summary as JSON.
    """
    ranking = sparc.rank(
        measured,
        candidates,
        output,
        ppm=ppm,
        tolerance=tolerance,
        adducts=adducts or (),
        polarity=polarity,
        score=score,
        all_formulas=all_formulas,
        prior_column=prior_column,
        rt_tolerance=rt_tolerance,
        fdr=fdr,
        top=top,
        best=best,
        report_file=report,
        mztab=mztab,
        **build_run_options(basics, queries, adaptation, hosts=hosts),
    )
    import_terminal().print_summary(ranking.summary(), as_json=json)
