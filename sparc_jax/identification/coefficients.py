"""The fitted coefficients of the evidence model. `python -m benchmarks.ranking_fit` writes coefficients.json."""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

FORMULA_TERMS = ("subformula_fraction", "precise_subformula_fraction", "even_electron_fraction", "log_subformula_count")
SPECTRUM_TERMS = ("entropy_similarity", "likelihood", "cosine", "embedding_similarity", "library_gain")
CANDIDATE_TERMS = (*FORMULA_TERMS, *SPECTRUM_TERMS)
LIST_TERMS = (
    *("constant", "log_isomer_count", "is_only_isomer", "has_one_other_isomer"),
    *("best_probability", "prior_agreement", "likelihood", *FORMULA_TERMS),
)
PATH = Path(__file__).with_name("coefficients.json")
_TERMS_BY_FIELD = {
    "screen": (*FORMULA_TERMS, "log_candidate_count"),
    "candidate": (*CANDIDATE_TERMS, "log_prior_count"),
    "structure_listed": LIST_TERMS,
    "formula_listed": LIST_TERMS,
}


class Coefficients(NamedTuple):
    """The weights of each linear function of the model.

    Attributes:
        screen: For a formula's logit: one for each of `FORMULA_TERMS`, then one for the log of its candidate count.
        candidate: For a candidate's logit: one for each of `CANDIDATE_TERMS`, then one for log(1 + prior count).
        structure_listed: For the log-likelihood that a list has the true structure: one for each of `LIST_TERMS`.
        formula_listed: The same for a list that has only isomers of it. Both are relative to a list that has neither.
    """

    screen: np.ndarray
    candidate: np.ndarray
    structure_listed: np.ndarray
    formula_listed: np.ndarray

    def to_json(self) -> str:
        """Return the text of coefficients.json."""
        weights_by_field = {
            field: dict(zip(terms, getattr(self, field).round(3).tolist(), strict=True))
            for field, terms in _TERMS_BY_FIELD.items()
        }
        return json.dumps(weights_by_field, indent=2) + "\n"


@functools.cache
def load_coefficients() -> Coefficients:
    """Return the coefficients that ship with the package."""
    stored = json.loads(PATH.read_text(encoding="utf-8"))
    return Coefficients(
        *(np.array([stored[field][term] for term in terms]) for field, terms in _TERMS_BY_FIELD.items())
    )
