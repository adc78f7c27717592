"""What an MS2 scan isolated, and whether that is a single monoisotopic precursor."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from sparc_jax.chem.formulas import CARBON_13_SHIFT
from sparc_jax.io.readers.mzml.params import Terms, get_number

DATA_INDEPENDENT = "data-independent"
Window = tuple[float, float]
_MAX_WINDOW_DA = 10.0  # Agilent's widest data-dependent setting is 9 Da
_DEFAULT_HALF_WIDTH_DA = 0.6  # for a window without offsets
_ISOTOPE_TOLERANCE_DA, _MAX_ISOTOPE = 0.1, 3
_MIN_TILED_WINDOWS, _MAX_OVERLAP_DA, _MAX_GAP_DA = 8, 1.1, 0.05
# For each scan type, the spectrum terms and the words of a Thermo filter string that indicate it.
_PATTERN_BY_SCAN_TYPE = {
    "constant neutral loss": r"constant neutral loss| cnl ",
    "constant neutral gain": r"constant neutral gain| ng ",
    "precursor ion": r"precursor ion spectrum| pr ",
    "selected reaction monitoring": r"\b[SC]RM (spectrum|ms)",
    "multiplexed": r" msx ",
    "all-ion": r"no isolation",
    DATA_INDEPENDENT: r"data.independent",
}


class Isolation(NamedTuple):
    """The precursor of a scan.

    Attributes:
        precursor_mz: The m/z of the isolated ion; 0 if the scan states none.
        window: The lowest and highest isolated m/z, if the scan states them.
        scan_type: The `Acquisition.scan_type`.
        error: Why the scan is not the product-ion spectrum of that one ion.
    """

    precursor_mz: float
    window: Window | None
    scan_type: str = ""
    error: str = ""


def read_isolation(windows: list[Terms], selected_ions: list[Terms], description: str) -> Isolation:
    """Interpret a scan's isolation windows and selected ions. `description` has its terms and its filter string."""
    targets = [mz for terms in windows if (mz := get_number(terms, "isolation window target m/z"))]
    selected = [mz for terms in selected_ions if (mz := get_number(terms, "selected ion m/z"))]
    precursor_mz = next(iter([*selected, *targets]), 0.0)
    target = targets[0] if targets else precursor_mz
    lower, upper = (get_number(next(iter(windows), {}), f"isolation window {end} offset") for end in ("lower", "upper"))
    window = (target - lower, target + upper) if lower + upper > 0 else None

    for values in (selected, targets):
        if values and max(values) - min(values) > _ISOTOPE_TOLERANCE_DA:
            listed = ", ".join(f"{mz:.4f}" for mz in values[:4])
            error = f"it is a multiplexed scan of {len(values)} precursors (m/z {listed})"
            return Isolation(precursor_mz, window, "multiplexed", error)
    description = " ".join([description, *itertools.chain.from_iterable(windows)])
    for scan_type, pattern in _PATTERN_BY_SCAN_TYPE.items():
        if re.search(pattern, description):
            return Isolation(precursor_mz, window, scan_type, describe_scan_type(scan_type))
    if lower + upper > _MAX_WINDOW_DA:
        error = (
            f"its {lower + upper:g} Da isolation window has no single precursor (the limit is {_MAX_WINDOW_DA:g} Da)"
        )
        return Isolation(precursor_mz, window, DATA_INDEPENDENT, error)

    lowest, highest = window or (target - _DEFAULT_HALF_WIDTH_DA, target + _DEFAULT_HALF_WIDTH_DA)
    if lowest <= precursor_mz <= highest:
        return Isolation(precursor_mz, window)
    shifts = (count * CARBON_13_SHIFT for count in range(1, _MAX_ISOTOPE + 1))
    if any(abs(target - precursor_mz - shift) <= _ISOTOPE_TOLERANCE_DA for shift in shifts):
        error = f"its window at m/z {target:.3f} isolates only a 13C isotope of the selected ion {precursor_mz:.4f}"
        return Isolation(precursor_mz, window, error=error)
    return Isolation(target, window)  # the selected ion was not isolated, so the fragments are the target's


def describe_scan_type(scan_type: str) -> str:
    """Return why a scan of this type is unusable."""
    return f"its scan type is {scan_type}, so its peaks are not the fragments of a single precursor"


def find_tiled_windows(windows: Iterable[Window]) -> set[Window]:
    """Return the windows that consecutive scans step through edge to edge, as in narrow-window DIA."""
    series: list[list[Window]] = []
    for window in windows:
        previous = series[-1][-1] if series else None
        if previous and window[0] > sum(previous) / 2 and -_MAX_OVERLAP_DA <= window[0] - previous[1] <= _MAX_GAP_DA:
            series[-1].append(window)
        else:
            series.append([window])
    return {window for tiles in series if len(tiles) >= _MIN_TILED_WINDOWS for window in tiles}
