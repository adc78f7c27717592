"""The interface of an adaptation method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.predictor import Predictor
from sparc_jax.validation.diagnostics import Validated


@dataclass(frozen=True)
class Method(ABC):
    """A way to adapt a model to references.

    Attributes:
        config: The preset with the user's changes.
        seed: The seed of splits, batches and restoration.
    """

    config: MethodConfig
    seed: int = 0

    def validate_library(self, source: Predictor, library: ReferenceSet) -> Validated[ReferenceSet]:
        """Return the references that this method can be fitted to. By default, that is all of them."""
        return Validated(library)

    @abstractmethod
    def fit(self, source: Predictor, library: ReferenceSet) -> AdaptedModel:
        """Run any first stage on a library that is not empty, and return the model that predicts queries."""
