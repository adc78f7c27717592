"""What a query's analogues show at each of its ions, as the arrays that the analogue model takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.formulas import LOWEST_MZ, NANODALTONS, compute_ion_mz
from sparc_jax.data.binning import find_largest
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.query import Query
from sparc_jax.library.analogues import (
    SQRT_INTENSITY_FLOOR,
    Analogue,
    compute_log_energy,
    compute_log_ratio,
    compute_structure_codes,
    find_mz_bands,
)
from sparc_jax.library.profile import LabProfile

ION_COUNT = 96  # that the model rescores: the strongest predicted half, then those with the most evidence
ANALOGUE_FEATURE_COUNT, CHANNEL_COUNT, ION_FEATURE_COUNT = 16, 17, 10


class AnalogueEvidence(NamedTuple):
    """The analogue model's input. Rows of zeros pad the ions to `ION_COUNT`.

    Attributes:
        analogues: `[analogues, ANALOGUE_FEATURE_COUNT]`; the first feature is 1, and 0 in padding.
        channels: `[analogues, ions, CHANNEL_COUNT]`: what each analogue shows at the ion's formula (7 channels), at its
            loss (7) and in its band of m/z (3). Of an ion whose fragment has other cut bonds, only the
            backbone's error is given. A peak that was predicted for the analogue and not for the query thus says
            nothing about the query: it comes from a substructure that the query lacks.
        ions: `[ions, ION_FEATURE_COUNT]`; the first feature is 1, the second the predicted square-root intensity, and
            the third the lab profile's deviation.
    """

    analogues: np.ndarray
    channels: np.ndarray
    ions: np.ndarray


def collect_evidence(
    query: Query,
    peaks: Peaks,
    analogues: Sequence[Analogue],
    similarities: np.ndarray,
    is_secondary: np.ndarray,
    profile: LabProfile,
    *,
    is_seen: bool,
) -> tuple[Peaks, np.ndarray, AnalogueEvidence]:
    """Compare a query's predicted ions with its analogues, at the same formula and after the same neutral loss.

    Args:
        query: The query.
        peaks: Its predicted spectrum with all ions.
        analogues: At least one reference of its adduct.
        similarities: Each analogue's fingerprint cosine with the query.
        is_secondary: Whether each analogue is from another lab than the one to predict for.
        profile: That of the lab to predict for.
        is_seen: Whether the backbone was trained on the query's molecule.

    Returns:
        `peaks` with the formulas that only analogues show, at an intensity of 0; the indices of the ions that the
        evidence describes; and the evidence.
    """
    precursor = query.ion.formula
    owners = np.repeat(np.arange(len(analogues)), [len(analogue.measured) for analogue in analogues])
    formulas, measured, predicted, codes = (
        np.concatenate(column) for column in zip(*(each[1:5] for each in analogues), strict=True)
    )
    shifts = (precursor - np.array([analogue.reference.ion.formula for analogue in analogues])).astype(np.int16)
    # The first half of these are the analogues' own formulas, and the second the query's after the same losses.
    formulas = np.concatenate([formulas, formulas + shifts[owners]])
    masses = formulas @ NANODALTONS
    peaks, indices = _select_ions(query, peaks, formulas, masses, np.tile(measured * similarities[owners] ** 2, 2))

    ion_masses, ion_codes = (
        peaks.formulas[indices] @ NANODALTONS,
        compute_structure_codes(query.molecule, peaks.masks[indices]),
    )
    channels = np.zeros((len(analogues), ION_COUNT, CHANNEL_COUNT), np.float32)
    for kind, kind_masses in enumerate(np.split(masses, 2)):
        ions = np.searchsorted(ion_masses, kind_masses).clip(max=len(ion_masses) - 1)
        (entries,) = np.nonzero(ion_masses[ions] == kind_masses)
        ions, intensities = ions[entries], np.column_stack([measured[entries], predicted[entries]])
        same_atoms, same_cuts = (codes[entries][:, [kind, 2]] == ion_codes[ions][:, [kind, 2]]).T[..., None]
        excess = intensities - intensities[:, ::-1]
        columns = (
            excess.clip(min=0),
            intensities * (same_cuts & same_atoms),
            intensities * same_cuts,
            compute_log_ratio(*intensities.T) / 4,
        )
        channels[owners[entries], ions, 7 * kind : 7 * kind + 7] = np.column_stack(columns)

    mz, count = peaks.mz[indices], len(indices)
    band_log_ratios = np.array([analogue.band_log_ratios for analogue in analogues]) / 4
    precursor_mzs, lowest_mzs = np.array(
        [(each.reference.precursor_mz, each.reference.mz.min()) for each in analogues]
    ).T
    channels[:, :count, 14] = band_log_ratios[:, find_mz_bands(mz, query.precursor_mz)]
    channels[:, :count, 15] = np.take_along_axis(band_log_ratios, find_mz_bands(mz, precursor_mzs[:, None]), axis=1)
    channels[:, :count, 16] = (mz < lowest_mzs[:, None] - 1) / 4

    roots = np.sqrt(peaks.intensity[indices] / peaks.intensity.sum())
    ion_features = np.zeros((ION_COUNT, ION_FEATURE_COUNT), np.float32)
    ion_features[:count] = np.column_stack(
        [
            np.ones(count),
            roots,
            profile.estimate_deviations(query, peaks.formulas[indices], roots),
            np.log(roots + SQRT_INTENSITY_FLOOR / 10) / 4 + 1,
            mz / query.precursor_mz,
            np.log(mz / 150),
            mz > query.precursor_mz - 0.5,
            np.isnan(ion_codes[:, 0]),
            np.full(count, np.log(roots.sum()) - 1),
            np.full(count, query.adduct.charge),
        ]
    )
    return (
        peaks,
        indices,
        AnalogueEvidence(
            _describe_analogues(query, analogues, similarities, is_secondary, is_seen), channels, ion_features
        ),
    )


def _select_ions(
    query: Query, peaks: Peaks, formulas: np.ndarray, masses: np.ndarray, weights: np.ndarray
) -> tuple[Peaks, np.ndarray]:
    """Return the peaks with any formulas that they lack among the `ION_COUNT` chosen ions, and those ions' indices."""
    (entries,) = np.nonzero((weights > 0) & (masses > LOWEST_MZ * 1e9))
    entries = entries[((formulas[entries] >= 0) & (formulas[entries] <= query.ion.formula)).all(axis=1)]
    predicted_count = len(peaks.mz)
    _, first, inverse = np.unique(
        np.append(peaks.formulas @ NANODALTONS, masses[entries]), return_index=True, return_inverse=True
    )
    priority = np.bincount(inverse, np.append(1e-9 * np.sqrt(peaks.intensity), weights[entries]))
    priority[inverse[find_largest(peaks.intensity, ION_COUNT // 2)]] = np.inf
    chosen = first[find_largest(priority, ION_COUNT)]
    added = formulas[entries[chosen[chosen >= predicted_count] - predicted_count]].astype(peaks.formulas.dtype)
    no_fragments = np.zeros((len(added), peaks.masks.shape[1]), bool)
    peaks = Peaks.concatenate(
        peaks, Peaks(compute_ion_mz(added, query.adduct.charge), np.zeros(len(added)), added, no_fragments)
    )
    is_chosen = np.arange(len(peaks.mz)) >= predicted_count
    is_chosen[chosen[chosen < predicted_count]] = True
    order = np.argsort(peaks.mz, kind="stable")
    return Peaks(*(column[order] for column in peaks)), np.flatnonzero(is_chosen[order])


def _describe_analogues(
    query: Query, analogues: Sequence[Analogue], similarities: np.ndarray, is_secondary: np.ndarray, is_seen: bool
) -> np.ndarray:
    references = [analogue.reference for analogue in analogues]
    energy_shifts = np.array(list(map(compute_log_energy, references))) - compute_log_energy(query)
    keys = np.array([reference.molecule.connectivity_key for reference in references])
    family = get_instrument_family(query.instrument)
    lacks_energy = np.array([reference.energy is None for reference in references])
    columns = (
        np.ones(len(analogues)),
        4 * (similarities - 0.5),
        4 * (similarities - similarities[~is_secondary].max()),
        2 * np.nan_to_num(energy_shifts),
        2 * np.abs(np.nan_to_num(energy_shifts)),
        lacks_energy,
        np.full(len(analogues), 0.0 if query.energy is None else 2 * lacks_energy[~is_secondary].mean()),
        np.full(len(analogues), is_seen),
        np.full(len(analogues), query.energy is None),
        [get_instrument_family(reference.instrument) == family for reference in references],
        is_secondary,
        [analogue.is_seen for analogue in analogues],
        [2 * analogue.measured @ analogue.predicted - 1 for analogue in analogues],
        2 * np.abs(np.log([reference.precursor_mz / query.precursor_mz for reference in references])),
        keys == query.molecule.connectivity_key,
        np.log((keys == keys[:, None]).sum(axis=1)) - 1,
    )
    return np.column_stack(columns).astype(np.float32)
