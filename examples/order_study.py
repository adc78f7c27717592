"""An order study from the functional API: one `lax.scan` over the queries for each order, and one `vmap` over orders.

Usage: python examples/order_study.py QUERIES LIBRARY [--orders N] [--model MODEL] [--output FIGURE.png]

The queries need measured peaks. `sparc demo` writes a suitable queries.mgf and library.mgf.
"""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import sparc_jax as sparc


class Trajectory(NamedTuple):
    """The values at each step of one order. `vmap` adds a leading axis over the orders."""

    query_index: jax.Array
    frozen_cosine: jax.Array
    adapted_cosine: jax.Array
    drift: jax.Array
    accepted: jax.Array


def run_order(adapter: sparc.Adapter, episodes: sparc.Episode, key: jax.Array) -> Trajectory:
    """Adapt over a random permutation of the episodes, and score each prediction on all bins."""
    order_key, state_key = jax.random.split(key)

    def step(state: sparc.State, index: jax.Array) -> tuple[sparc.State, Trajectory]:
        episode = jax.tree.map(lambda leaf: leaf[index], episodes)
        state, info = adapter.step(state, episode)
        frozen_cosine, adapted_cosine = (
            1 - sparc.losses.cosine_distance(prediction.bins, episode.measured)
            for prediction in (adapter.predict(adapter.source, episode.query), info.prediction)
        )
        trial = jax.tree.map(lambda leaf: leaf[-1], info.trials)
        return state, Trajectory(index, frozen_cosine, adapted_cosine, trial.drift, trial.verdict.accepted)

    return jax.lax.scan(step, adapter.init(state_key), jax.random.permutation(order_key, len(episodes.query)))[1]


def plot_trajectories(trajectories: Trajectory) -> Figure:
    """Plot each order's running mean gain in cosine, and its drift from the source weights."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    gain_axes, drift_axes = figure.subplots(1, 2)
    steps = np.arange(1, trajectories.drift.shape[1] + 1)
    gains = np.cumsum(trajectories.adapted_cosine - trajectories.frozen_cosine, axis=1) / steps
    gain_axes.plot(steps, gains.T)
    gain_axes.set(xlabel="queries seen", ylabel="mean cosine, adapted minus frozen")
    drift_axes.plot(steps, trajectories.drift.T)
    drift_axes.set(xlabel="queries seen", ylabel="distance from the source weights")
    return figure


def main(arguments: Sequence[str] | None = None) -> Trajectory:
    """Run the study, print a summary, and save the figure."""
    parser = argparse.ArgumentParser(description="Measure how the order of the queries affects SPARC.")
    parser.add_argument("queries")
    parser.add_argument("library")
    parser.add_argument("--orders", type=int, default=4)
    parser.add_argument("--model", default="iceberg")
    parser.add_argument("--output", default="order_study.png")
    options = parser.parse_args(arguments)

    adapter, episodes = sparc.episodes(options.queries, library=options.library, model=options.model)
    if episodes.measured is None or jnp.isnan(episodes.measured).any():
        parser.error("every query needs measured peaks")
    keys = jax.random.split(jax.random.key(0), options.orders)
    trajectories = jax.device_get(jax.jit(jax.vmap(run_order, in_axes=(None, None, 0)))(adapter, episodes, keys))

    print(f"frozen: mean cosine {trajectories.frozen_cosine.mean():.4f}")
    for order, (cosines, accepted) in enumerate(zip(trajectories.adapted_cosine, trajectories.accepted, strict=True)):
        print(f"order {order}: mean cosine {cosines.mean():.4f}, {(~accepted).sum()} rollbacks")
    cosines_by_query = np.take_along_axis(trajectories.adapted_cosine, trajectories.query_index.argsort(axis=1), axis=1)
    print("most order-dependent query:", episodes.decode_query_ids()[np.ptp(cosines_by_query, axis=0).argmax()])
    plot_trajectories(trajectories).savefig(options.output, dpi=150)
    return trajectories


if __name__ == "__main__":
    main()
