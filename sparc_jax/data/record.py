"""Rows of input and output, before validation and after prediction."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import CARBON, CARBON_13_SHIFT, MASSES, format_ion_formulas
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.ion import Ion
from sparc_jax.data.mass_accuracy import MassAccuracy, derive_mass_accuracy
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.optional import import_optional

NO_PEAKS = np.zeros(0)
OVERRULED_CHARGE = "overruled_charge"  # the field that keeps a charge whose sign the option `polarity` replaced


class Record(NamedTuple):
    """One row of a file: a structure, a spectrum or both. An unknown value is empty or None.

    Validation turns it into a `Query`, a `Reference` or a `Feature`.

    Attributes:
        id: The name under which the record is matched and reported.
        file: The file that it was read from.
        line: The line on which it starts.
        structure: A SMILES, an InChI or a molfile, as written.
        adduct: The precursor's adduct.
        precursor_mz: The stated m/z of the precursor.
        acquisition: The conditions of the spectrum.
        mz: The peaks' m/z.
        intensity: The peaks' linear intensities.
        fields: The row's other fields, such as its name.
        peak_error: Why the peaks cannot serve as a measured MS2 spectrum.
        molecule: The standardised structure; set by `attach_molecules`.
        reference_error: Why the record cannot serve as a reference; set by `attach_molecules`.
        feature_id: The exporting program's id of the feature, which its MS1 and MS2 blocks share. A title, a name
            or a row number is not one.
        ms1_peaks: The m/z and intensities, with shape [peaks, 2], that the file gives for the precursor's MS1 scan.
    """

    id: str
    file: str
    line: int
    structure: str
    adduct: Adduct | None
    precursor_mz: float | None
    acquisition: Acquisition
    mz: np.ndarray
    intensity: np.ndarray
    fields: dict[str, str]
    peak_error: str = ""
    molecule: Molecule | None = None
    reference_error: str = ""
    feature_id: str = ""
    ms1_peaks: np.ndarray | None = None

    @property
    def energy(self) -> Energy | None:
        """The collision energy."""
        return self.acquisition.energy

    @property
    def instrument(self) -> str:
        """The kind of instrument."""
        return self.acquisition.instrument

    @property
    def polarity(self) -> int:
        """+1, -1, or 0 if unknown."""
        return self.acquisition.polarity

    @property
    def accuracy(self) -> MassAccuracy:
        """The tolerances that the instrument and the written decimals imply."""
        return derive_mass_accuracy(self.acquisition, self.precursor_mz, self.mz)

    @property
    def ion(self) -> Ion:
        """The molecule and adduct of a record that has both."""
        assert self.molecule is not None and self.adduct is not None
        return Ion(self.molecule, self.adduct)

    def with_acquisition(self, **changes: Any) -> "Record":
        """Return a copy with other attributes of `acquisition`."""
        return self._replace(acquisition=self.acquisition._replace(**changes))

    def __repr__(self) -> str:
        return f"<Record {_summarize_record(self)}>"


def _summarize_record(record: Record) -> str:
    adduct = record.adduct.name if record.adduct else ""
    peaks = f"{len(record.mz)} peaks" if len(record.mz) else ""
    parts = (repr(record.id), adduct, str(record.energy or ""), record.instrument, peaks)
    return ", ".join(part for part in parts if part)


def get_field(fields: dict[str, str], name: str) -> str | None:
    """Return the field `name`, which a format may have written in upper case."""
    return fields.get(name) or fields.get(name.upper())


class Prediction(NamedTuple):
    """A predicted spectrum, with each peak's element counts and the atom mask of its fragment."""

    record: Record
    counts: np.ndarray
    masks: np.ndarray

    def filter_by_intensity(self, min_intensity: float) -> "Prediction":
        """Return the prediction without the peaks under `min_intensity`."""
        keep = self.record.intensity >= min_intensity
        record = self.record._replace(mz=self.record.mz[keep], intensity=self.record.intensity[keep])
        return Prediction(record, self.counts[keep], self.masks[keep])

    @property
    def formulas(self) -> list[str]:
        """Each peak's ion formula. That of an isotope peak names its carbon-13, as in `[13C]C7H10N+`."""
        counts, polarity = self.counts, self.record.polarity
        formulas = format_ion_formulas(counts, polarity)
        for peak in np.flatnonzero(self.record.mz - counts @ MASSES > CARBON_13_SHIFT / 2).tolist():
            if counts[peak, CARBON]:
                other_atoms = counts[[peak]] - (np.arange(len(MASSES)) == CARBON)
                formulas[peak] = "[13C]" + format_ion_formulas(other_atoms, polarity)[0]
        return formulas

    @property
    def fragment_smiles(self) -> list[str]:
        """Each peak's fragment, as a part of the parent and before any hydrogen shift."""
        from sparc_jax.chem.depict import format_fragment_smiles  # other outputs need no RDKit

        return format_fragment_smiles(self.record.ion.molecule, self.masks)

    def __repr__(self) -> str:
        return f"<Prediction {_summarize_record(self.record)}>"


class InputRow(Protocol):
    """Anything that can be traced to a row of the input."""

    @property
    def file(self) -> str: ...

    @property
    def line(self) -> int: ...

    @property
    def id(self) -> str: ...


class Rejection(NamedTuple):
    """A row that cannot be used, and why."""

    file: str
    line: int
    id: str
    reason: str

    @classmethod
    def from_row(cls, row: InputRow, reason: str) -> "Rejection":
        """Return the rejection of `row`."""
        return cls(row.file, row.line, row.id, reason)

    def __str__(self) -> str:
        return f"{self.file}, line {self.line} ({self.id}): {self.reason}"


def partition_rows[R: InputRow, T](rows: Iterable[R], convert: Callable[[R], T]) -> tuple[list[T], list[Rejection]]:
    """Return `convert(row)` for each row, and a rejection for each row on which it raises `SparcError`."""
    converted, rejected = [], []
    for row in rows:
        try:
            converted.append(convert(row))
        except SparcError as error:
            rejected.append(Rejection.from_row(row, str(error)))
    return converted, rejected


def _build_frame_row(record: Record) -> dict[str, Any]:
    acquisition = record.acquisition
    row = {
        "id": record.id,
        "feature_id": record.feature_id or None,
        "structure": record.structure or None,
        "adduct": record.adduct and record.adduct.name,
        "precursor_mz": record.precursor_mz,
        "ion_mode": {1: "positive", -1: "negative"}.get(record.polarity),
        "collision_energy": record.energy and str(record.energy),
        "instrument": record.instrument or None,
        "activation": acquisition.activation or None,
        "rt_min": acquisition.retention_time_minutes,
        "predicted": acquisition.is_predicted,
        "mzs": record.mz,
        "intensities": record.intensity,
        "peak_error": record.peak_error or None,
    }
    return row | {f"input_{key}" if key in row else key: value for key, value in record.fields.items()}


class _Rows(NamedTuple):
    records: list[Record]
    rejected: list[Rejection]


class ReadResult(_Rows):
    """The usable and the rejected rows of an input, which unpack as `records, rejected`.

    Attributes:
        format: The short name of the format that `read` detected, such as "mgf" or "table"; otherwise empty.
        chosen_fields: The fields that were read from a column that the option `column` names.
    """

    format = ""
    chosen_fields: frozenset[str] = frozenset()

    @classmethod
    def concatenate(cls, results: Iterable["ReadResult"]) -> "ReadResult":
        """Return the rows of several results, in order."""
        concatenated = cls([], [])
        for result in results:
            concatenated.records.extend(result.records)
            concatenated.rejected.extend(result.rejected)
        return concatenated

    @property
    def overruled_charges(self) -> int:
        """The number of records whose charge had another sign than the `polarity` given to `read`."""
        return sum(OVERRULED_CHARGE in record.fields for record in self.records)

    def partition(self, check: Callable[[Record], Record]) -> "ReadResult":
        """Pass every record through `check`, and reject those on which it raises `SparcError`."""
        records, rejected = partition_rows(self.records, check)
        result = ReadResult(records, [*self.rejected, *rejected])
        result.format, result.chosen_fields = self.format, self.chosen_fields
        return result

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each record, and its peaks as arrays. `read` accepts it."""
        return import_optional("pandas").DataFrame(list(map(_build_frame_row, self.records)))

    def __repr__(self) -> str:
        return f"<ReadResult of {len(self.records)} records, {len(self.rejected)} rejected>"
