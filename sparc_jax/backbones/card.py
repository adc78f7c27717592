"""The model card."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Card:
    """A summary of a model's training data, which determines the inputs that it accepts.

    Attributes:
        adduct_spectra: Training spectra for each adduct, where known.
        instrument_spectra: Training spectra for each instrument, where known.
        decayed: Adducts and instruments whose input weights have decayed to nothing.
        declared_adducts: Those that a converted checkpoint declares as supported, if it does. Others are untrained.
        declared_instruments: The same for instruments.
        learned_missing_energy: Whether training hid the energy, so that NaN is a fair input.
        coverage: For a specialised model, the lowest and highest energy at which it learned each adduct;
            neither, if those references stated none.
        confidence: The coefficients of the cosine to expect, if held-out spectra have been seen.
        provenance: Where the weights came from.
    """

    adduct_spectra: dict[str, int] | None = None
    instrument_spectra: dict[str, int] | None = None
    decayed: list[str] = dataclasses.field(default_factory=list)
    declared_adducts: list[str] | None = None
    declared_instruments: list[str] | None = None
    learned_missing_energy: bool = False
    coverage: dict[str, list[float]] | None = None
    confidence: list[float] | None = None
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)

    def as_markdown(self) -> str:
        """Render the card as Markdown. The program reads the same values from `model.json`."""
        lines = ["# Model card", ""]
        for kind, counts in (("Adduct", self.adduct_spectra), ("Instrument", self.instrument_spectra)):
            rows = [f"| `{name}` | {count:,} |" for name, count in (counts or {}).items()]
            lines += [f"| {kind} | Training spectra |", "|---|---|", *rows, ""] if rows else []
        lines += [f"Weights decayed to nothing: {', '.join(self.decayed)}.", ""] if self.decayed else []
        for kind, names in (("adducts", self.declared_adducts), ("instruments", self.declared_instruments)):
            lines += [f"Declared {kind}: {', '.join(names)}.", ""] if names else []
        lines += [f"Trained with missing energies: {'yes' if self.learned_missing_energy else 'not known to be'}.", ""]
        return "\n".join([*lines, "## Provenance", "", "```json", json.dumps(self.provenance, indent=2), "```", ""])
