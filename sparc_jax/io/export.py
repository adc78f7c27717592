"""Predictions as a pandas data frame or as matchms spectra. Both libraries are optional."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sparc_jax.data.record import Prediction
from sparc_jax.io.headers import build_library_header
from sparc_jax.io.write import build_long_table
from sparc_jax.runtime.optional import import_optional


def to_frame(predictions: Iterable[Prediction]) -> Any:
    """Return a `pandas.DataFrame` with a row for each peak and the columns of the long table. `read` accepts it."""
    pandas, spectra = import_optional("pandas"), list(predictions)
    fields = dict.fromkeys(key for spectrum in spectra for key in spectrum.record.fields)
    columns, rows = build_long_table(spectra, list(fields))
    frame = pandas.DataFrame(list(rows), columns=columns)
    for column in ("precursor_mz", "charge", "mslevel", "mz", "intensity", "confidence"):
        if column in frame:
            frame[column] = pandas.to_numeric(frame[column], errors="coerce")
    return frame


def to_matchms(predictions: Iterable[Prediction]) -> list[Any]:
    """Return a `matchms.Spectrum` for each prediction, with formulas as peak comments and the time in seconds."""
    matchms = import_optional("matchms")
    spectra = []
    for prediction in predictions:
        record = prediction.record
        metadata: dict[str, Any] = dict(build_library_header(record, predicted=True))
        metadata["compound_name"] = metadata.pop("name", "")
        metadata["precursor_mz"], metadata["charge"] = record.precursor_mz, record.ion.adduct.charge
        metadata["peak_comments"] = dict(zip(record.mz.tolist(), prediction.formulas, strict=True))
        if (minutes := record.acquisition.retention_time_minutes) is not None:
            metadata["retention_time"], metadata["rt_min"] = 60 * minutes, minutes
        order = np.argsort(record.mz)
        spectra.append(
            matchms.Spectrum(record.mz[order].astype(float), record.intensity[order].astype(float), metadata)
        )
    return spectra
