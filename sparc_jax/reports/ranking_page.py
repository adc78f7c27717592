"""The ranking report: one offline page that searches, sorts and plots every feature."""

import base64
import gzip
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sparc_jax.data.record import Prediction
from sparc_jax.identification.results import RankedFeature
from sparc_jax.reports.ranking_payload import build_payload
from sparc_jax.reports.rendering import read_template, write_page
from sparc_jax.runtime.files import PathLike

_SCRIPTS = ("elements.js", "mirror_plot.js", "feature_detail.js", "feature_list.js")


def write_ranking_page(
    path: PathLike, features: Sequence[RankedFeature], predictions: Iterable[Prediction], summary: Mapping[str, Any]
) -> None:
    """Write the page. `predictions` has one item for each match of `select_shown_matches`, feature by feature."""
    script, style = "\n".join(map(read_template, _SCRIPTS)), read_template("ranking.css")
    write_page(
        path,
        "ranking.html",
        summary=summary,
        payload=_encode_payload(build_payload(features, predictions)),
        script=script,
        script_hash=_compute_policy_hash(script),
        style=style,
        style_hash=_compute_policy_hash(style),
    )


def _encode_payload(payload: Any) -> str:
    """Return gzipped JSON in Base64, which cannot contain markup."""
    text = json.dumps(payload, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _compute_policy_hash(text: str) -> str:
    """Return the source expression by which a content security policy allows an inline script or style."""
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
