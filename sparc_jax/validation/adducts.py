"""Which adducts a model can predict."""

from collections.abc import Collection

from sparc_jax.chem.adducts import Adduct, parse_adduct
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.conditions import ConditionDefaults


def check_adduct(adduct: Adduct, defaults: ConditionDefaults, library_adducts: Collection[Adduct] = ()) -> None:
    """Raise unless the model has an input for `adduct`, and is trained on it or learns it from the library."""
    model = defaults.model
    if adduct not in model.adducts:
        supported = ", ".join(supported.name for supported in model.adducts)
        raise SparcError(f"the adduct {adduct.name} is not supported by model {model.name!r}, which has {supported}")
    if adduct in defaults.untrained_adducts and adduct not in library_adducts:
        raise SparcError(f"the model is untrained on {adduct.name}; give a library with this adduct")


def get_default_adduct(polarity: int) -> Adduct:
    """Return the adduct of a neutral molecule whose row states none."""
    return parse_adduct("[M-H]-" if polarity < 0 else "[M+H]+")
