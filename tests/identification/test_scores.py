import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.identification.scores import SCORES, compute_similarity, extract_fragments
from tests.identification.builders import build_feature
from tests.support import simulate_library

MZ, INTENSITY = np.array([65.039, 110.060, 138.091, 180.102]), np.array([10.0, 100.0, 50.0, 30.0])
IONS = Peaks(MZ, INTENSITY, np.zeros((4, 18)), np.zeros((4, 1)))


def compare_peaks(score_name, mz, intensity=INTENSITY, tolerance=None, instrument=""):
    """Return the score and the number of peaks at which an ion is predicted."""
    row = {"precursor_mz": 180.102, "instrument": instrument, "peaks": np.column_stack([mz, intensity])}
    similarity = compute_similarity(IONS, extract_fragments(build_feature(row, tolerance=tolerance)))
    return similarity.get_score(score_name), np.count_nonzero(similarity.expected_fractions)


@pytest.mark.parametrize("score_name", SCORES)
def test_peaks_count_only_within_the_tolerance_and_the_precursor_never(score_name):
    exact = compare_peaks(score_name, MZ)
    assert exact == (pytest.approx(1), 3)
    assert compare_peaks(score_name, MZ, INTENSITY * [1, 1, 1, 1000]) == exact
    assert compare_peaks(score_name, MZ - 0.04) == (0, 0)
    assert compare_peaks(score_name, MZ - 0.04, tolerance=0.05)[0] == pytest.approx(exact[0], abs=1e-4)
    assert compare_peaks(score_name, np.rint(MZ), instrument="triple quad")[1] == 3


def test_the_cosine_is_that_of_the_square_roots():
    expected = np.sqrt(INTENSITY[:3] / 160).sum() / np.sqrt(3)
    assert compare_peaks("cosine", MZ, np.ones(4))[0] == pytest.approx(expected, abs=1e-6)


def test_a_candidate_that_the_library_has_measured_is_matched_against_that_measurement():
    isomers = [{"id": "ester", "smiles": "CCOC(=O)c1ccc(N)cc1"}, {"id": "amide", "smiles": "CCOc1ccccc1C(N)=O"}]
    ester, _ = simulate_library(sparc.predict(isomers, energy="30 eV"))
    atypical = ester._replace(intensity=ester.intensity[::-1])
    frozen, known = (sparc.rank([atypical], isomers, library=each).spectra[0].matches for each in (None, [atypical]))
    assert [(match.candidate.id, match.evidence) for match in known] == [("ester", "library"), ("amide", "predicted")]
    assert known[0].score > max(0.8, *(match.score for match in frozen))


def test_a_measurement_that_does_not_fit_lowers_the_probability_and_not_the_score():
    ester = [{"id": "ester", "smiles": "CCOC(=O)c1ccc(N)cc1"}]
    (spectrum,) = simulate_library(sparc.predict(ester, energy="30 eV", instrument="QTOF"))
    libraries = None, [spectrum._replace(intensity=1 / spectrum.intensity)]
    alone, contradicted = (sparc.rank([spectrum], ester, library=each).spectra[0].matches[0] for each in libraries)
    assert contradicted.score == alone.score
    assert contradicted.probability < alone.probability - 0.1


def test_a_library_changes_the_score_of_an_unmeasured_candidate_only_with_analogue_weight():
    ethyl, methyl = sparc.predict(["CCOC(=O)c1ccc(N)cc1", "COC(=O)c1ccc(N)cc1"], energy="30 eV")
    spectrum, analogue = simulate_library([ethyl, methyl])
    all_options = {}, {"library": [analogue]}, {"library": [analogue], "set": {"analogue_weight": 1}}
    frozen, default, with_analogues = (
        sparc.rank([spectrum], [spectrum.structure], **options).spectra[0].matches[0].score for options in all_options
    )
    assert frozen == default != with_analogues
