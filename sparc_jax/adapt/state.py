"""The inputs and outputs of the adaptation step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from sparc_jax.adapt.backbone import BackboneOutput
from sparc_jax.runtime.arrays import Params, next_power_of_two

_MIN_ID_BYTES = 64


class State(NamedTuple):
    """The carry from one query to the next.

    Attributes:
        student: The weights that the optimiser updates.
        teacher: The exponential moving average of the student.
        opt_state: The optimiser's state, such as Adam's moments.
        key: The PRNG key for stochastic restoration.
    """

    student: Params
    teacher: Params
    opt_state: optax.OptState
    key: PRNGKeyArray


class Episode(NamedTuple):
    """One query and its supports, as indices into the backbone's records.

    The step removes `measured` and `query_id` before it calls any loss or guard.

    Attributes:
        query: The record to predict. A negative index marks a padding episode, whose update is always rejected.
        supports: The references for the support loss; -1 is padding.
        similarity: Each support's similarity to the query.
        measured: The query's measured spectrum on the bins of `Info.prediction.bins`, for scoring.
        query_id: The query's id as zero-padded UTF-8, so that it is permuted and sliced with the other fields.
    """

    query: Int[Array, ""]
    supports: Int[Array, " k"]
    similarity: Float[Array, " k"]
    measured: Float[Array, " bins"] | None = None
    query_id: UInt8[Array, " id_bytes"] | None = None

    def decode_query_ids(self) -> list[str]:
        """Return the query ids of one episode or of stacked episodes, in row-major order. Call it outside `jit`.

        Example:
            >>> episodes = Episode(np.arange(2), np.zeros((2, 1), int), np.ones((2, 1)))
            >>> episodes._replace(query_id=encode_query_ids(["caffeine", "β-carotene"])).decode_query_ids()
            ['caffeine', 'β-carotene']
        """
        if self.query_id is None:
            raise ValueError("Episode.query_id is None; sparc.episodes and encode_query_ids provide it.")
        rows = np.asarray(self.query_id).reshape(-1, self.query_id.shape[-1])
        return [row.tobytes().rstrip(b"\0").decode() for row in rows]


def encode_query_ids(ids: Sequence[str]) -> np.ndarray:
    """Return `Episode.query_id` for stacked episodes. The width is rounded up, so that few shapes are compiled."""
    encoded = [query_id.encode() for query_id in ids]
    width = next_power_of_two(max([_MIN_ID_BYTES, *map(len, encoded)]))
    return np.array(encoded, f"S{width}").view(np.uint8).reshape(len(ids), width)


class Verdict(NamedTuple):
    """A guard's decision, with the value that it monitors before and after the trial update."""

    accepted: Bool[Array, ""]
    before: Float[Array, ""]
    after: Float[Array, ""]


class Trial(NamedTuple):
    """The diagnostics of one trial update.

    Attributes:
        support_loss: The weighted support loss before the update.
        consistency_loss: The query loss before the update.
        smallest_bin_weight: The minimum of the bin weights.
        verdict: The guard's verdict; `accepted` is also false for a non-finite trial.
        restored_count: The number of student entries that the trial reset to their source values.
        drift: The Euclidean distance of the student from the source, after the update or its rollback.
    """

    # Checkpoints store these fields by position, so new ones go last.
    support_loss: Float[Array, ""]
    consistency_loss: Float[Array, ""]
    smallest_bin_weight: Float[Array, ""]
    verdict: Verdict
    restored_count: Int[Array, ""]
    drift: Float[Array, ""]


class Info(NamedTuple):
    """The output of one step.

    Attributes:
        prediction: The query's spectrum, after the update.
        trials: The step's `settings.steps` trials, stacked on the leading axis.
    """

    prediction: BackboneOutput
    trials: Trial
