"""A stream that checkpoints its states and outputs, and resumes from them."""

import functools
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

from sparc_jax.adapt.state import State
from sparc_jax.methods.stream import OUTPUT_TEMPLATE, StepOutputs, Stream, run_stream
from sparc_jax.runtime import sharding
from sparc_jax.runtime.checkpoints import load_latest_state, load_part, save_part, save_state

CHECKPOINT_INTERVAL_SECONDS = 5.0
_SAVE_BUDGET_SECONDS = 0.25  # per interval; a slower save lengthens the next interval in proportion


def run_resumable_stream(
    stream: Stream, states: State, checkpoint_directory: Path | None, mesh: Mesh | None = None
) -> Iterator[StepOutputs]:
    """Yield the stream's outputs in chunks: first those in `checkpoint_directory`, then new ones, which are saved."""
    if checkpoint_directory is None:
        yield from (chunk.outcomes for chunk in run_stream(stream, states, mesh, start=0))
        return
    saved_count, states = load_latest_state(checkpoint_directory, states)
    yield from _load_outputs(checkpoint_directory, saved_count)
    unsaved, next_save_time = [], time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
    for chunk in run_stream(stream, states, mesh, start=saved_count):
        yield chunk.outcomes
        unsaved.append(chunk.outcomes)
        save_start = time.monotonic()
        # Saving is a collective, so all hosts follow the clock of host 0.
        if sharding.run_on_first_host(functools.partial(bool, save_start >= next_save_time)):
            outputs = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *unsaved)
            save_part(checkpoint_directory / f"outcomes-{saved_count}", outputs)
            # The state commits the checkpoint: until it is written, a resumed run starts from the previous one.
            save_state(checkpoint_directory, chunk.end, chunk.states)
            saved_count, unsaved, now = chunk.end, [], time.monotonic()
            next_save_time = now + CHECKPOINT_INTERVAL_SECONDS * max(1, (now - save_start) / _SAVE_BUDGET_SECONDS)


def _load_outputs(checkpoint_directory: Path, end: int) -> Iterator[StepOutputs]:
    """Yield the saved outputs of the episodes before `end`."""
    position = 0
    while position < end:
        compact, trials = load_part(checkpoint_directory / f"outcomes-{position}", OUTPUT_TEMPLATE)
        lane_count, episode_count = compact.shape[:2]
        leaves, structure = jax.tree.flatten(trials)  # empty and absent leaves are loaded with shape [0]
        trials = jax.tree.unflatten(structure, [leaf.reshape(lane_count, episode_count, -1) for leaf in leaves])
        shape = trials.support_loss.shape
        if trials.drift.shape != shape:  # format 1 has neither field
            trials = trials._replace(
                restored_count=np.full(shape, -1, np.int32), drift=np.full(shape, np.nan, np.float32)
            )
        yield StepOutputs(compact, trials)
        position += episode_count
