"""Which adducts a feature is tried as, and the prior of each."""

from collections import Counter
from collections.abc import Collection, Sequence

from sparc_jax.chem.adducts import COMMON_ADDUCTS, Adduct, parse_adduct
from sparc_jax.data.feature import Feature
from sparc_jax.data.record import partition_rows
from sparc_jax.options import as_list
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.adducts import check_adduct
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import Validated

AdductPriors = dict[Adduct, float]  # relative to the most probable adduct, whose prior is 1

# Round figures for electrospray. They are not fitted, because libraries hold the adducts that their curators chose.
_PRIORS = {"[M+H]+": 1.0, "[M]+": 1.0, "[M+Na]+": 0.2, "[M+NH4]+": 0.2, "[M+H-H2O]+": 0.2}
_PRIORS |= {"[M-H]-": 1.0, "[M+CHO2]-": 0.2, "[M+C2H3O2]-": 0.2}
_DEFAULT_PRIOR = 0.05
_WRONG_STATED_ADDUCT_ODDS = 0.02


def parse_adduct_options(*options: str | Sequence[str]) -> list[Adduct]:
    """Return the distinct adducts in `options`, each of which holds names that may be joined by commas.

    Example:
        >>> [adduct.name for adduct in parse_adduct_options("M+H,M+Na", ["[M+H]+"])]
        ['[M+H]+', '[M+Na]+']
    """
    names = [name for option in options for text in as_list(option) for name in text.split(",")]
    return list(dict.fromkeys(map(parse_adduct, names)))


def assign_adduct_priors(
    features: Sequence[Feature],
    option_adducts: Sequence[Adduct],
    defaults: ConditionDefaults,
    learned_adducts: Collection[Adduct],
) -> Validated[dict[Feature, AdductPriors]]:
    """Return the adducts to try for each feature, and reject a feature for which the model can predict none.

    Args:
        features: The run's features.
        option_adducts: The user's adducts, which replace the common ones and overrule a stated one of their polarity.
        defaults: Those of the model.
        learned_adducts: The untrained adducts that the model has learned from a library.
    """
    counts: Counter[str] = Counter()
    warnings: dict[str, None] = {}

    def find_adduct_error(adduct: Adduct) -> str:
        try:
            check_adduct(adduct, defaults, learned_adducts)
        except SparcError as error:
            return str(error)
        return ""

    def compute_priors(feature: Feature) -> tuple[Feature, AdductPriors]:
        stated, polarity = feature.adduct, feature.acquisition.polarity
        adducts = [adduct for adduct in option_adducts or COMMON_ADDUCTS if adduct.charge * polarity >= 0]
        errors = {adduct: error for adduct in adducts if (error := find_adduct_error(adduct))}
        priors = {adduct: _PRIORS.get(adduct.name, _DEFAULT_PRIOR) for adduct in adducts if adduct not in errors}
        priors = {adduct: prior / max(priors.values()) for adduct, prior in priors.items()}
        is_overruled = bool(option_adducts and adducts) and stated not in adducts
        if stated and not is_overruled:
            check_adduct(stated, defaults, learned_adducts)
            alternatives = {adduct: prior * _WRONG_STATED_ADDUCT_ODDS for adduct, prior in priors.items()}
            return feature, alternatives | {stated: 1.0}
        if not adducts:
            raise SparcError("none of --adducts has its polarity")
        if len({adduct.charge > 0 for adduct in adducts}) > 1:
            raise SparcError("its polarity is unknown; give --polarity")
        if not priors:
            raise SparcError(errors[adducts[0]])
        subject = "Features whose stated adduct --adducts overrules" if stated else "Features with no adduct"
        counts[f"{subject}, tried as {', '.join(adduct.name for adduct in priors)}"] += 1
        warnings.update(dict.fromkeys(f"Skipped {adduct.name}: {error}." for adduct, error in errors.items()))
        return feature, priors

    accepted, rejected = partition_rows(features, compute_priors)
    return Validated(dict(accepted), rejected, counts, list(warnings))
