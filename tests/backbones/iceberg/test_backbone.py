import chex
import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.adapt import losses, replicates
from sparc_jax.data.energy import Energy


@pytest.fixture(scope="module")
def adapter_and_episodes(lab, small):
    """Four references, each measured three times at one energy and once at another."""
    rng = np.random.default_rng(0)
    library = [
        record.with_acquisition(energy=Energy((energy,), "eV"))._replace(
            intensity=record.intensity * rng.random(len(record.mz))
        )
        for energy in (20.0, 20.0, 30.0, 20.0)
        for record in list({r.structure: r for r in sparc.read(lab / "library.mgf").records}.values())[:4]
    ]
    return sparc.episodes(lab / "queries.mgf", library=library, model=small, set={"k": 16})


def test_only_records_of_one_molecule_and_energy_are_replicates(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    assert sorted(np.unique_counts(adapter.backbone.input_ids[episodes.supports[0]]).counts) == [1] * 4 + [3] * 4


def test_replicates_are_linked_in_order_and_padding_is_skipped():
    heads, next_positions = replicates.link_replicates(np.array([0, 0, 2, 0]), np.array([3, -1, 2, 0, 3, -1]))
    assert heads.tolist() == [3, -1, 2, -1, -1, -1]
    assert next_positions[np.array([0, 2, 3, 4])].tolist() == [3, 6, 4, 6]


def test_sharing_a_prediction_changes_neither_loss_nor_gradient(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    ids = np.append(episodes.supports[0], -1)
    weights = jax.random.uniform(jax.random.key(1), (len(ids),))

    def compute_term(position, predicted, measured):
        return weights[position] * losses.mixed_distance(predicted, measured)

    @jax.jit
    def compute_totals(backbone):
        def loss_fn(params):
            return backbone.total(compute_term, params, ids)

        return loss_fn(adapter.source), jax.value_and_grad(loss_fn)(adapter.source)

    unshared = adapter.backbone.replace(input_ids=np.arange(len(adapter.backbone.input_ids), dtype=np.int32))
    chex.assert_trees_all_close(compute_totals(adapter.backbone), compute_totals(unshared), atol=1e-5, rtol=1e-4)
