"""Stream the spectra of an mzML file."""

import functools
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np

from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.mzml.arrays import decode_peaks
from sparc_jax.io.readers.mzml.isolation import (
    DATA_INDEPENDENT,
    Isolation,
    describe_scan_type,
    find_tiled_windows,
    read_isolation,
)
from sparc_jax.io.readers.mzml.params import TermGroups, Terms, get_local_name, get_text, read_terms
from sparc_jax.io.readers.mzml.settings import InstrumentConfiguration, read_configuration, read_settings
from sparc_jax.runtime.errors import SparcError

_PROFILE_ERROR = "it is a profile scan; convert the run with centroiding (msconvert's peakPicking filter)"
_MS1_RANGE_DA = (-2.2, 3.2)  # around the precursor: its isotopes, and the ions that it could be an isotope of
_PRECURSOR = "{*}precursorList/{*}precursor/"


@dataclass
class _RunHeader:
    """What the spectra of a run refer to."""

    name: str
    groups: dict[str, Terms] = field(default_factory=dict)
    configurations: dict[str, InstrumentConfiguration] = field(default_factory=dict)
    default_configuration_id: str = ""

    def get_configuration(self, scan: Element | None) -> InstrumentConfiguration:
        """Return the configuration that `scan` names, or else the run's default."""
        scan_id = None if scan is None else scan.get("instrumentConfigurationRef")
        first = next(iter(self.configurations.values()), InstrumentConfiguration())
        return self.configurations.get(scan_id or self.default_configuration_id, first)


@dataclass
class _SurveyScan:
    """An MS1 scan, which is decoded only if an MS2 scan follows it."""

    spectrum: Element
    groups: TermGroups

    @functools.cached_property
    def peaks(self) -> np.ndarray:
        """The peaks, or none if they cannot be decoded."""
        try:
            return decode_peaks(self.spectrum, self.groups)
        except SparcError:
            return np.zeros((0, 2))

    def select_peaks(self, isolation: Isolation) -> np.ndarray:
        """Return the peaks that are near the precursor or in the isolation window."""
        bounds = [*(isolation.precursor_mz + offset for offset in _MS1_RANGE_DA), *(isolation.window or ())]
        return self.peaks[(self.peaks[:, 0] >= min(bounds)) & (self.peaks[:, 0] <= max(bounds))]


def read_mzml(path: Path) -> list[RawRecord]:
    """Return a record for each MS2 scan. Its `line` is its position among all spectra of the run, from 1."""
    header = _RunHeader(re.sub(r"\.mzml(\.gz)?$", "", path.name, flags=re.IGNORECASE))
    scans: list[RawRecord] = []
    survey_by_polarity: dict[str, _SurveyScan | None] = {}
    level_counts: Counter[str] = Counter()
    for position, spectrum in enumerate(_iterate_spectra(path, header), 1):
        terms = read_terms([spectrum, *spectrum.iterfind("{*}scanList/{*}scan")], header.groups)
        level = get_text(terms, "ms level")
        level_counts[level] += 1
        if level == "1":
            is_centroided = "profile spectrum" not in terms
            survey_by_polarity[_get_polarity(terms)] = _SurveyScan(spectrum, header.groups) if is_centroided else None
        elif level == "2":
            scans.append(_read_scan(position, spectrum, terms, header, survey_by_polarity.get(_get_polarity(terms))))
    if not scans:
        counts = [f"{count:,} MS{level} scans and " for level, count in sorted(level_counts.items()) if level]
        raise SparcError(f"{path} has {''.join(counts)}no MS2 scan.")
    tiled_windows = find_tiled_windows(scan.isolation_window for scan in scans if scan.isolation_window)
    for scan in scans:
        if scan.isolation_window in tiled_windows and not scan.scan_type:
            scan.scan_type, scan.peak_error = DATA_INDEPENDENT, describe_scan_type(DATA_INDEPENDENT)
    return scans


def _iterate_spectra(path: Path, header: _RunHeader) -> Iterator[Element]:
    """Fill in `header`, and yield each spectrum after detaching it from the document, which bounds the memory."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    container = None
    try:
        with opener(path, "rb") as file:
            for event, element in iterparse(file, ("start", "end")):
                tag = get_local_name(element)
                if event == "start":
                    if tag == "run":
                        header.default_configuration_id = element.get("defaultInstrumentConfigurationRef", "")
                    elif tag in ("spectrumList", "chromatogramList"):
                        container = element
                elif tag == "referenceableParamGroup":
                    header.groups[element.get("id", "")] = read_terms([element], header.groups)
                elif tag == "instrumentConfiguration":
                    header.configurations[element.get("id", "")] = read_configuration(element, header.groups)
                elif tag in ("spectrum", "chromatogram") and container is not None:
                    container.remove(element)
                    if tag == "spectrum":
                        yield element
    except (OSError, EOFError, zlib.error, ParseError, ValueError, LookupError) as error:
        raise SparcError(f"Cannot read {path} as mzML: {getattr(error, 'strerror', None) or error}.") from error


def _get_polarity(terms: Terms) -> str:
    return next((name for name in ("positive scan", "negative scan") if name in terms), "")


def _read_scan(
    position: int, spectrum: Element, terms: Terms, header: _RunHeader, survey: _SurveyScan | None
) -> RawRecord:
    scan_id, filter_string = spectrum.get("id", f"index={position - 1}"), get_text(terms, "filter string")
    raw = RawRecord(position, feature_id="")
    raw.add_field("id", f"{header.name}:{scan_id.removeprefix('controllerType=0 controllerNumber=1 ')}")
    if "profile spectrum" in terms:
        raw.error = _PROFILE_ERROR
        return raw
    windows, selected_ions = (
        [read_terms([element], header.groups) for element in spectrum.iterfind(_PRECURSOR + element_path)]
        for element_path in ("{*}isolationWindow", "{*}selectedIonList/{*}selectedIon")
    )
    activation = read_terms(spectrum.iterfind(_PRECURSOR + "{*}activation"), header.groups)
    configuration = header.get_configuration(spectrum.find("{*}scanList/{*}scan"))
    try:
        isolation = read_isolation(windows, selected_ions, " ".join([*terms, filter_string]))
        raw.fields += read_settings(configuration, activation, filter_string, scan_id)
    except SparcError as error:
        raw.error = str(error)
        return raw
    raw.add_field("precursor_mz", str(isolation.precursor_mz))
    raw.add_field("polarity", _get_polarity(terms))
    raw.add_field("charge", get_text(next(iter(selected_ions), {}), "charge state"))
    for start_time in terms.get("scan start time", [])[:1]:
        raw.add_field("retention_time", f"{start_time.value} {start_time.unit}")
    raw.isolation_window, raw.scan_type, raw.peak_error = isolation.window, isolation.scan_type, isolation.error
    if not isolation.error:
        try:
            raw.peaks = decode_peaks(spectrum, header.groups)
        except SparcError as error:
            raw.peak_error = str(error)
        raw.ms1_peaks = survey.select_peaks(isolation) if survey else None
    return raw
