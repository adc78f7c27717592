"""Numbers and peak lists as people and programs write them."""

import math
import re

import numpy as np

from sparc_jax.runtime.errors import SparcError

MAX_PEAKS = 100_000
TOO_MANY_PEAKS = f"it has more than the limit of {MAX_PEAKS:,} peaks"
PEAK_START_CHARACTERS = frozenset("0123456789.(-+")
_SWAPPED_SEPARATORS = str.maketrans(".,", ",.")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def parse_number(text: str) -> float:
    """Parse a finite number, with a decimal point or a decimal comma.

    Example:
        >>> parse_number("20,5"), parse_number("1,500.0")
        (20.5, 1500.0)
    """
    has_thousands_separator = "." in text and _THOUSANDS.fullmatch(text)
    try:
        value = float(text.replace(",", "" if has_thousands_separator else "."))
    except ValueError:
        raise SparcError(f"{text[:40]!r} is not a number") from None
    if not math.isfinite(value):
        raise SparcError(f"{text!r} is not a finite number")
    return value


def parse_peaks(lines: list[str], expected_count: int | None = None) -> np.ndarray:
    """Return the m/z and intensities, with shape [peaks, 2].

    A line may hold further columns, an annotation or several peaks. Only `expected_count`, the number of peaks,
    distinguishes four columns from two peaks.
    """
    has_one_peak_per_line = expected_count == len(lines)
    if not lines:
        return np.zeros((0, 2))
    try:
        table = np.loadtxt(lines, ndmin=2, comments=None)
        if table.shape[1] in (2, 3) or (has_one_peak_per_line and table.shape[1] > 3):
            return table[:, :2]
    except ValueError:
        pass
    segments = (segment for line in lines for segment in re.sub(r'".*?("|$)|#.*', "", line).split(";"))
    peaks = []
    for segment in segments:
        segment_peaks = _parse_peak_text(segment, has_one_peak_per_line)
        if len(segment_peaks) > 1 and expected_count is None and not re.search("[:(]", segment):
            raise SparcError(f"{segment.strip()[:40]!r} may be one peak or several; state the number of peaks")
        peaks += segment_peaks
    return np.array(peaks).reshape(-1, 2)


def _parse_peak_text(text: str, is_single_peak: bool) -> list[tuple[float, float]]:
    words = [word.strip(",") for word in re.split(r"[\s:()]+", text) if word.strip(",")]
    if len(words) == 1 or all(word.count(".") == 2 for word in words):
        words = [part for word in words for part in word.split(",")]
    count = next((i for i, word in enumerate(words) if i > 1 and not re.fullmatch(r"[\d.,eE+-]+", word)), len(words))
    count = min(count, 2) if is_single_peak else count
    if count % 2 and count != 3:
        raise SparcError(f"{text.strip()[:40]!r} is not a peak (m/z, then intensity)")
    return [parse_peak(mz, intensity) for mz, intensity in zip(words[:count:2], words[1:count:2], strict=False)]


def parse_peak(mz: str, intensity: str) -> tuple[float, float]:
    """Parse one peak. The m/z shows the decimal separator, so the other separator groups the intensity's thousands.

    Example:
        >>> parse_peak("43.018", "1,500"), parse_peak("43,018", "1.500")
        ((43.018, 1500.0), (43.018, 1500.0))
    """
    if "." in mz and _THOUSANDS.fullmatch(intensity):
        intensity = intensity.replace(",", "")
    elif "," in mz and "." not in mz and _THOUSANDS.fullmatch(intensity.translate(_SWAPPED_SEPARATORS)):
        intensity = intensity.replace(".", "")
    return parse_number(mz), parse_number(intensity)


def check_peaks(peaks: np.ndarray) -> None:
    """Raise unless there are at most `MAX_PEAKS` peaks, and all values are finite and non-negative."""
    if len(peaks) > MAX_PEAKS:
        raise SparcError(TOO_MANY_PEAKS)
    if not np.isfinite(peaks).all():
        raise SparcError("a peak is not a finite number")
    if peaks.min(initial=0) < 0:
        raise SparcError("a peak has a negative m/z or intensity")
