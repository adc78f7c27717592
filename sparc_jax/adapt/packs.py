"""Sums over records that a network processes in packs: padded batches of one static shape.

Any number of records of any size runs as a `while_loop` over packs, so one compiled program serves all of them with
little padding. JAX has no reverse-mode derivative for `while_loop`, so the loop accumulates each pack's gradient
itself, and holds the activations of only one pack at a time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from sparc_jax.adapt import replicates
from sparc_jax.adapt.backbone import Term
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import Params, gather_rows, optimization_barrier

PackIds = Int[Array, " batch"]  # the record indices of one pack; -1 is padding
Spectra = Float[Array, "batch bins"]


class PackingSpec(NamedTuple):
    """The constraints under which records are assigned to packs.

    Attributes:
        batch_size: The maximum number of records in a pack.
        row_counts: If records differ in size, the number of rows that each occupies in each of a pack's tables.
        row_capacity: The number of rows in each table. Required with `row_counts`.
        input_ids: For each record, a label that is equal for records with identical network input. Such replicates
            are predicted once.
        is_usually_empty: Whether most calls have only padding ids. If not, an accelerator runs the first pack
            unconditionally.
    """

    batch_size: int
    row_counts: Int[Array, "records tables"] | None = None
    row_capacity: tuple[int, ...] = ()
    input_ids: Int[Array, " records"] | None = None
    is_usually_empty: bool = False


def sum_term_over_packs(
    term: Term,
    params: Params,
    ids: Int[Array, " n"],
    predict: Callable[[Params, PackIds], Spectra],
    gather_measured: Callable[[PackIds], Spectra],
    packing: PackingSpec,
) -> Any:
    """Implement `Backbone.total`, given functions that return the predicted and the measured spectra of one pack."""
    id_count = len(ids)
    # If all records fit in one pack's batch, predicting replicates once saves nothing.
    unique_ids, next_positions = ids, None
    if packing.input_ids is not None and id_count > packing.batch_size:
        unique_ids, next_positions = replicates.link_replicates(packing.input_ids, ids)

    def sum_terms(predicted: Spectra, positions: Array) -> Any:
        measured = gather_measured(gather_rows(ids, positions))
        return sum_masked_terms(term, positions, predicted, measured, positions < id_count)

    def sum_terms_with_cotangent(predicted: Spectra, positions: Array) -> tuple[Any, Spectra]:
        def loss_fn(predicted: Spectra) -> tuple[Array, Any]:
            value = sum_terms(predicted, positions)
            return jax.tree.leaves(value)[0], value

        cotangent, value = jax.grad(loss_fn, has_aux=True)(predicted)
        return value, cotangent

    def compute_value(params: Params) -> Any:
        def evaluate_pack(pack_ids: PackIds, positions: Array) -> Any:
            return replicates.sum_over_replicates(sum_terms, predict(params, pack_ids), positions, next_positions)

        return sum_over_packs(evaluate_pack, unique_ids, packing)

    def compute_value_and_gradient(params: Params) -> tuple[Any, Params]:
        def evaluate_pack(pack_ids: PackIds, positions: Array) -> tuple[Any, Params]:
            predicted, backward = jax.vjp(lambda params: predict(params, pack_ids), params)
            value, cotangent = replicates.sum_over_replicates(
                sum_terms_with_cotangent, predicted, positions, next_positions
            )
            return value, backward(cotangent)[0]

        return sum_over_packs(evaluate_pack, unique_ids, packing)

    return _call_with_custom_gradient(compute_value, compute_value_and_gradient, params)


def sum_term_over_groups(
    term: Term,
    params: Params,
    ids: Int[Array, " n"],
    groups: Int[Array, " n"],
    compute_spectra: Callable[[Params, Int[Array, "passes width"]], tuple[Spectra, Spectra]],
    shape: tuple[int, int],
    *,
    is_usually_empty: bool = False,
) -> Any:
    """Implement `Backbone.total` for a network that predicts several records of one group in one forward pass.

    Args:
        term: As for `Backbone.total`.
        params: The network's weights.
        ids: Record indices. Negative entries are skipped.
        groups: The group of each entry of `ids`, such as its molecule.
        compute_spectra: Returns the predicted and the measured spectra of a pack, with a row for each of its entries.
        shape: The number of passes in a pack, and the maximum number of records in a pass.
        is_usually_empty: As in `PackingSpec`.
    """
    pass_count, width = shape
    id_count, position = len(ids), jnp.arange(len(ids))
    same_group_mask = (groups[:, None] == groups) & (ids >= 0)
    rank_in_group = jnp.sum(same_group_mask & (position < position[:, None]), axis=1)
    first_ids = jnp.where(rank_in_group % width == 0, ids, -1)  # the first record of each pass
    packing = PackingSpec(pass_count, is_usually_empty=is_usually_empty)

    def loss_fn(params: Params, first_positions: Array) -> tuple[Array, Any]:
        pass_ranks = gather_rows(rank_in_group, first_positions)[:, None] + jnp.arange(width)
        is_member = (
            gather_rows(same_group_mask, first_positions)[:, None]
            & (rank_in_group == pass_ranks[..., None])
            & (first_positions < id_count)[:, None, None]
        )
        mask, positions = is_member.any(axis=-1), is_member.argmax(axis=-1)
        # Padding repeats the first record of its pass, so that the network's input is valid.
        records = gather_rows(ids, jnp.where(mask, positions, first_positions[:, None])).clip(min=0)
        value = sum_masked_terms(term, positions.ravel(), *compute_spectra(params, records), mask.ravel())
        return jax.tree.leaves(value)[0], value

    def compute_value(params: Params) -> Any:
        return sum_over_packs(lambda _, positions: loss_fn(params, positions)[1], first_ids, packing)

    def compute_value_and_gradient(params: Params) -> tuple[Any, Params]:
        gradient_fn = jax.grad(loss_fn, has_aux=True)
        return sum_over_packs(lambda _, positions: gradient_fn(params, positions)[::-1], first_ids, packing)

    return _call_with_custom_gradient(compute_value, compute_value_and_gradient, params)


def _call_with_custom_gradient(
    value_fn: Callable[[Params], Any], value_and_gradient_fn: Callable[[Params], tuple[Any, Params]], params: Params
) -> Any:
    """Return `value_fn(params)`, whose first leaf is differentiated by `value_and_gradient_fn`."""

    def backward(gradient: Params, cotangent: Any) -> tuple[Params]:
        return (optax.tree.scale(jax.tree.leaves(cotangent)[0], gradient),)

    function = jax.custom_vjp(value_fn)
    function.defvjp(value_and_gradient_fn, backward)
    return function(params)


def sum_over_packs(function: Callable[[PackIds, Array], Any], ids: Int[Array, " n"], packing: PackingSpec) -> Any:
    """Return the sum of `function(pack_ids, positions)` over as many packs as the records `ids` need.

    `positions` indexes `ids`, and is `len(ids)` for padding, for which `function` must contribute zero.
    Negative ids are skipped. If a record exceeds `packing.row_capacity`, the first leaf and all scalars are NaN.
    """
    function = jax.jit(function)  # traced once, for the shapes and for the loop
    row_counts = jnp.zeros((len(ids), 0), jnp.int32)
    if packing.row_counts is not None:
        row_counts = gather_rows(packing.row_counts, ids)
    row_capacity = jnp.array(packing.row_capacity, jnp.int32)

    def select_pack(is_pending: Array) -> tuple[PackIds, Array]:
        """Select the longest prefix of the pending records that fits in one pack."""
        cumulative_rows = jnp.cumsum(jnp.where(is_pending[:, None], row_counts, 0), axis=0)
        is_selected = is_pending & jnp.all(cumulative_rows <= row_capacity, axis=1)
        (positions,) = jnp.nonzero(is_selected, size=packing.batch_size, fill_value=len(ids))
        return optimization_barrier(ids.at[positions].get(mode="fill", fill_value=-1)), positions

    def evaluate_next_pack(is_pending: Array) -> tuple[Array, Any]:
        pack_ids, positions = select_pack(is_pending)
        return is_pending.at[positions].set(False, mode="drop"), function(pack_ids, positions)

    def body(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        is_pending, value = evaluate_next_pack(carry[0])
        return is_pending, jax.tree.map(jnp.add, carry[1], value)

    ids = jnp.asarray(ids)
    is_valid, fits = ids >= 0, jnp.all(row_counts <= row_capacity, axis=1)
    # Each evaluation of the loop condition synchronises an accelerator with the host, and one pack usually suffices.
    if is_accelerator_backend() and len(ids) <= packing.batch_size and not packing.is_usually_empty:
        carry = evaluate_next_pack(is_valid & fits)
        if packing.row_counts is None:
            return carry[1]
    else:
        carry = is_valid & fits, jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate_next_pack, is_valid)[1])
    leaves, structure = jax.tree.flatten(jax.lax.while_loop(lambda carry: carry[0].any(), body, carry)[1])
    is_oversized = jnp.any(is_valid & ~fits)
    leaves = [jnp.where(is_oversized, jnp.nan, x) if i == 0 or x.ndim == 0 else x for i, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)


def sum_masked_terms(
    term: Term, positions: Array, predicted: Spectra, measured: Spectra, mask: Bool[Array, " batch"]
) -> Any:
    """Return the sum of `term` over the rows where `mask` is true."""
    # A term may divide by the norm of a masked row, and a NaN there would reach the gradient.
    predicted = jnp.where(mask[:, None], predicted, 0.5)
    measured = jnp.where(mask[:, None], measured, 0.5)

    def sum_rows(values: Array) -> Array:
        return jnp.where(jnp.expand_dims(mask, range(1, values.ndim)), values, 0).sum(axis=0)

    return jax.tree.map(sum_rows, jax.vmap(term)(positions, predicted, measured))
