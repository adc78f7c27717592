"""Choose and configure the method that the options ask for."""

from sparc_jax.adapt import guards
from sparc_jax.methods.analogue_method import AnalogueMethod
from sparc_jax.methods.config import build_method_config
from sparc_jax.methods.method import Method
from sparc_jax.methods.settings import find_unused_settings
from sparc_jax.methods.stream_method import TestTimeMethod
from sparc_jax.options import Options
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.diagnostics import Validated


def select_method(
    options: Options, backbone_name: str, *, needs_stage: bool = False, exports_weights: bool = False
) -> Validated[Method]:
    """Return the options' method, with a warning about settings that can have no effect.

    The setting `cautious` chooses `AnalogueMethod`. For the keywords, see `build_method_config`;
    validation spectra imply `needs_stage`.
    """
    has_validation = options.validation is not None
    config = build_method_config(
        options.preset,
        options.set,
        backbone_name,
        needs_stage=needs_stage or has_validation,
        exports_weights=exports_weights,
    )
    if config.settings.guard is guards.validation and not has_validation:
        raise SparcError("The validation guard needs validation spectra (--validation).")
    warnings = []
    if not options.libraries:
        if options.set or options.preset != "default" or options.exclude != "none" or options.library_energy:
            warnings.append("There is no library, so nothing adapts and the settings of adaptation have no effect.")
    elif unused := [name for name in find_unused_settings(config.values) if name in options.set]:
        warnings.append(f"Under this preset and these settings, {', '.join(unused)} can have no effect.")
    method_class = AnalogueMethod if config.values["cautious"] else TestTimeMethod
    return Validated(method_class(config, options.seed), warnings=warnings)
