"""From a query's acquisition to the conditions that a model takes."""

import math
import statistics

from sparc_jax.backbones.model import Model
from sparc_jax.backbones.requests import Conditions, MeasuredPeaks, PredictionRequest, Tolerance
from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.instruments import find_nearest_instrument, get_instrument_family
from sparc_jax.data.query import Query, Reference

DEFAULT_ENERGY_EV = 20.0
MIN_TRAINING_SPECTRA = 100


class ConditionDefaults:
    """What a model is trained on, and the values that replace missing and untrained conditions.

    Attributes:
        missing_energy_ev: The network's input for a query without an energy; NaN if the model has learned that.
        untrained_adducts: Those that the model has an input for, but is not trained on.
        trained_instruments: The instruments that it is trained on.
        default_instrument: Its input for any other.
    """

    def __init__(self, model: Model) -> None:
        card = model.card
        self.model = model
        self.missing_energy_ev = math.nan if card.learned_missing_energy else DEFAULT_ENERGY_EV
        self.untrained_adducts: set[Adduct] = {
            adduct
            for adduct in model.adducts
            if not self._is_trained(
                [related.name for related in model.get_related_adducts(adduct)],
                card.adduct_spectra,
                card.declared_adducts,
            )
        }
        trained = [
            name
            for name in model.instruments
            if self._is_trained([name], card.instrument_spectra, card.declared_instruments)
        ]
        self.trained_instruments = trained
        # Without counts or a declaration, nothing shows that training ever used the row `Unknown`.
        preferred = ["Unknown", "QTOF"] if card.instrument_spectra or card.declared_instruments else ["QTOF"]
        self.default_instrument = next((name for name in preferred + trained if name in trained), "QTOF")

    def _is_trained(
        self, names: list[str], spectrum_counts: dict[str, int] | None, declared_names: list[str] | None
    ) -> bool:
        """Whether the training spectra of these adducts or instruments together are enough."""
        card = self.model.card
        if any(name in (card.coverage or {}) for name in names):
            return True
        if declared_names is not None and set(names).isdisjoint(declared_names):
            return False
        if all(name in card.decayed for name in names):
            return False
        if spectrum_counts is None:
            return True
        # In a small training set, the most frequent value counts as trained.
        required_count = min(MIN_TRAINING_SPECTRA, max(spectrum_counts.values(), default=1))
        return sum(spectrum_counts.get(name, 0) for name in names) >= required_count

    def compute_energy_ev(self, query: Query) -> float:
        """Return the mean of the query's energies, or `missing_energy_ev`."""
        return statistics.fmean(query.energies_ev) if query.energy else self.missing_energy_ev

    def is_trained_instrument(self, instrument: str) -> bool:
        """Whether the model takes this kind of instrument as it is."""
        return not self.model.instruments or get_instrument_family(instrument) in self.trained_instruments

    def resolve_instrument(self, instrument: str) -> str:
        """Return the instrument's family, the most similar trained one, or `default_instrument`."""
        return find_nearest_instrument(instrument, self.trained_instruments) or self.default_instrument

    def build_request(self, query: Query) -> PredictionRequest:
        """Return the model's input for a query."""
        return self._build_request(query, self.resolve_instrument(query.instrument))

    def build_training_request(self, query: Query) -> PredictionRequest:
        """Return the model's input in training, where even a rare instrument keeps its own row."""
        instruments = self.model.instruments
        fallback = "Unknown" if "Unknown" in instruments else self.default_instrument
        return self._build_request(query, find_nearest_instrument(query.instrument, instruments) or fallback)

    def _build_request(self, query: Query, instrument: str) -> PredictionRequest:
        instrument_index = self.model.instruments.index(instrument) if self.model.instruments else 0
        conditions = Conditions(self.model.adducts.index(query.adduct), self.compute_energy_ev(query), instrument_index)
        return PredictionRequest(query.molecule, conditions, query.energies_ev)


def build_measured_peaks(reference: Reference) -> MeasuredPeaks:
    """Return a reference's peaks as a model's training target."""
    accuracy = reference.accuracy
    is_known = accuracy.is_calibrated or accuracy.is_unit_resolution
    tolerance = Tolerance.measured(accuracy.fragment_da) if is_known else Tolerance()
    return MeasuredPeaks(reference.mz, reference.intensity, tolerance)


def has_same_conditions(first: Query, second: Query) -> bool:
    """Whether two queries have one instrument family, and mean energies within 1 eV or 5%, or no energy."""
    if get_instrument_family(first.instrument) != get_instrument_family(second.instrument):
        return False
    if first.energy is None or second.energy is None:
        return first.energy == second.energy
    first_ev, second_ev = statistics.fmean(first.energies_ev), statistics.fmean(second.energies_ev)
    return math.isclose(first_ev, second_ev, rel_tol=0.05, abs_tol=1.0)
