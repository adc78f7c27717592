"""The check of predicted spectra before they are written."""

from collections.abc import Iterable, Iterator

from sparc_jax.data.record import Prediction, Rejection


def reject_empty_spectra(spectra: Iterable[Prediction], rejected: list[Rejection]) -> Iterator[Prediction]:
    """Yield the spectra that have a peak, and append the others to `rejected`, because Skyline fails on them."""
    for spectrum in spectra:
        if len(spectrum.record.mz):
            yield spectrum
        else:
            rejected.append(Rejection.from_row(spectrum.record, "the model predicts no peak for it"))
