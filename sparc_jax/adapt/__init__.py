"""The SPARC adaptation step for any backbone. Every function is pure: no I/O, cache or clock."""

from sparc_jax.adapt import guards, losses
from sparc_jax.adapt.backbone import Backbone, BackboneOutput
from sparc_jax.adapt.plain import PlainBackbone
from sparc_jax.adapt.settings import Settings
from sparc_jax.adapt.state import Episode, Info, State, Verdict
from sparc_jax.adapt.step import Adapter

__all__ = [
    "Adapter",
    "Backbone",
    "BackboneOutput",
    "Episode",
    "Info",
    "PlainBackbone",
    "Settings",
    "State",
    "Verdict",
    "guards",
    "losses",
]
