"""Search a database for spectra of known structures, to fit and to check the screen by formula."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparc_jax.data.feature import Feature
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.identification.adducts import assign_adduct_priors
from sparc_jax.identification.features import build_features, validate_scans
from sparc_jax.identification.index import CandidateIndex, load_index
from sparc_jax.identification.screening import screen_formulas
from sparc_jax.identification.search import FormulaHit, find_formula_hits
from sparc_jax.identification.settings import RankSettings
from sparc_jax.validation.acquisitions import NO_LIBRARY
from sparc_jax.workflows.run import Run


class SearchResult(NamedTuple):
    """A spectrum with its molecule, the feature that hides its adduct, and the hits of all common adducts."""

    spectrum: Record
    feature: Feature
    hits: list[FormulaHit]

    def find_true_hit(self) -> int | None:
        """Return the index of the hit with the true formula and adduct, if the database has it."""
        ion = self.spectrum.ion
        is_true = (np.array_equal(hit.ion_formula, ion.formula) and hit.adduct == ion.adduct for hit in self.hits)
        return next((index for index, found in enumerate(is_true) if found), None)


def search_spectra(run: Run, spectra: Sequence[Record], database: Path) -> tuple[CandidateIndex, list[SearchResult]]:
    """Return the index of `database`, and the search result of each spectrum, which must have its molecule."""
    index = load_index(run.loader, database).value
    rows = ReadResult([spectrum._replace(adduct=None, feature_id="") for spectrum in spectra], [])
    scans = validate_scans(rows, is_raw_run=False).value
    features = build_features(scans, run.options, NO_LIBRARY, RankSettings()).value
    spectrum_by_id = {spectrum.id: spectrum for spectrum in spectra}
    return index, [
        SearchResult(spectrum_by_id[feature.id], feature, find_formula_hits(index, feature, priors))
        for feature, priors in assign_adduct_priors(features, (), run.source.defaults, ()).value.items()
    ]


def measure_screen_loss(results: Sequence[SearchResult]) -> dict[str, int]:
    """Count the candidate ions before and after the screen, and the features whose true formula it drops."""
    kept_hits = screen_formulas([result.feature for result in results], [result.hits for result in results]).value
    screened = [result._replace(hits=hits) for result, hits in zip(results, kept_hits, strict=True)]
    ion_counts = [sum(len(hit.row_indices) for each in side for hit in each.hits) for side in (results, screened)]
    listed_counts = [sum(each.find_true_hit() is not None for each in side) for side in (results, screened)]
    return {
        "ions": ion_counts[0],
        "ions_kept": ion_counts[1],
        "true_formulas_listed": listed_counts[0],
        "true_formulas_dropped": listed_counts[0] - listed_counts[1],
    }
