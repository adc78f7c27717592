"""The layers that Iceberg's generator and scorer share.

Trainable weights are in the Flax collection `params`. The collection `tables` (adducts, instruments, energy
wavelengths and element counts) is not trainable, and is stored with the model because it differs between versions.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sparc_jax.backbones.iceberg.architecture import HEADS, MAX_BROKEN, IcebergArchitecture
from sparc_jax.backbones.iceberg.packing import IcebergPack, MessageRound
from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.chem.molecule import MAX_HYDROGENS
from sparc_jax.runtime import precision
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import Params, gather_padded_rows, gather_rows, optimization_barrier, scatter_add_rows
from sparc_jax.runtime.precision import matmul

_GROUPS = ("H", "Na K", "B", "N P As", "C Si", "O S Se", "I Cl F Br", "Fe Co")
_ELEMENT_GROUP_MATRIX = np.array([[element in group.split() for group in _GROUPS] for element in ELEMENTS], np.float32)
_SEGMENT_LENGTH = 8  # the number of a fragment's members that one gather sums
_KERNEL_INIT = nn.initializers.lecun_normal()


def apply_network(
    module: nn.Module, variables: dict[str, Any], pack: IcebergPack, dropout_key: Array | None = None
) -> Any:
    """Apply `module` at the current matmul precision. Dropout is enabled only if `dropout_key` is given."""
    with jax.default_matmul_precision(precision.get_matmul_precision()):
        return module.apply(variables, pack, rngs=None if dropout_key is None else {"dropout": dropout_key})


def make_dense(width: int, name: str) -> nn.Dense:
    """Return a dense layer for two-dimensional input that multiplies with `precision.matmul`."""
    return nn.Dense(width, name=name, dot_general=lambda x, kernel, *_, **__: matmul(x, kernel))


def apply_dropout(module: nn.Module, x: Array, rate: float) -> Array:
    """Apply dropout if `module` has a "dropout" PRNG stream."""
    return nn.Dropout(rate, deterministic=not module.has_rng("dropout"))(x)


def build_atom_inputs(
    pack: IcebergPack, tables: dict[str, Array], architecture: IcebergArchitecture
) -> Float[Array, "atoms inputs"]:
    """Concatenate each atom class's features with the adduct, energy and instrument encodings of its record."""
    element = jax.nn.one_hot(pack.atoms[:, 0], len(ELEMENTS), dtype=jnp.float32)
    features = [element, element @ _ELEMENT_GROUP_MATRIX] if architecture.element_groups else [element]
    features.append(jax.nn.one_hot(pack.atoms[:, 1], MAX_HYDROGENS + 1, dtype=jnp.float32))
    if architecture.walk_steps:
        halves = pack.atoms[:, 2:].astype(jnp.uint16).reshape(len(element), -1, 2)
        features.append(jax.lax.bitcast_convert_type(halves, jnp.float32))
    adduct, energy_ev, instrument = pack.conditions.T
    phase = energy_ev[:, None] / tables["wavelengths"]
    energy = jnp.where(jnp.isnan(energy_ev[:, None]), tables["no_energy"], jnp.hstack([jnp.sin(phase), jnp.cos(phase)]))
    conditions = [gather_rows(tables["adducts"], adduct.astype(int)), energy]
    if "instruments" in tables:
        conditions.append(gather_rows(tables["instruments"], instrument.astype(int)))
    return jnp.hstack([*features, gather_rows(jnp.hstack(conditions), pack.atom_record)])


@jax.custom_vjp
def _sum_rows(table: Array, index: Array) -> Array:
    """Return `table[index].sum(axis=1)`. Indices past the end of `table` are padding, and are skipped."""

    def add_column(total: Array, column: Array) -> Array:
        return total + jnp.where(column[:, None] < len(table), gather_rows(table, column), 0)

    if is_accelerator_backend():  # padding is clipped to an appended zero row, so no kernel computes masks
        return gather_rows(optimization_barrier(jnp.pad(table, ((0, 1), (0, 0)))), index).sum(axis=1)
    total = jnp.zeros((len(index), table.shape[1]), table.dtype)
    if index.shape[1] < _SEGMENT_LENGTH:
        return functools.reduce(add_column, index.T, total)
    # A loop makes XLA materialise the table. Otherwise it recomputes a row wherever it is read.
    return jax.lax.scan(
        lambda total, column: (add_column(total, column), None), total, index.T, unroll=_SEGMENT_LENGTH // 2
    )[0]


def _sum_rows_bwd(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    """Scatter into one buffer and skip the padding; autodiff would allocate a buffer for each column."""
    table, index = residuals
    total = jnp.zeros_like(table)
    if is_accelerator_backend():  # one kernel, into which the broadcast is fused
        return scatter_add_rows(total, index, cotangent[:, None]), None
    for column in index.T:
        total = scatter_add_rows(total, column, cotangent)
    return total, None


_sum_rows.defvjp(lambda table, index: (_sum_rows(table, index), (table, index)), _sum_rows_bwd)


class _Linear(NamedTuple):
    kernel: Array
    bias: Array

    def __call__(self, x: Array) -> Array:
        return matmul(x, self.kernel) + self.bias

    def compose(self, first: "_Linear") -> "_Linear":
        """Return the single layer that is equivalent to applying `first` and then this layer."""
        return _Linear(first.kernel @ self.kernel, first.bias @ self.kernel + self.bias)


_Gate = list[_Linear]  # a layer for the messages over each bond order, then one for the atom's own state


def _apply_gated_round(
    gates: list[_Gate], candidate_bias: Array, state: Array, message_round: MessageRound, senders: Array
) -> Array:
    """Apply one round of message passing and one GRU update, from the previous round's classes to this round's.

    `senders` is the input of `gates`: `state`, or the features of which `state` is a linear function.
    """
    senders_by_order = (
        senders,
        *(gather_padded_rows(senders, i) for i in (message_round.doubles, message_round.triples)),
    )
    message_terms, recurrent_terms = [], []
    for *message_layers, recurrent_layer in gates:
        messages = [layer(rows) for layer, rows in zip(message_layers, senders_by_order, strict=True)]
        message_terms.append(_sum_rows(jnp.vstack(messages), message_round.messages))
        recurrent_terms.append(gather_padded_rows(recurrent_layer(senders), message_round.predecessor))
    if len(gates) == 1:
        message_terms, recurrent_terms = (jnp.split(terms[0], 3, axis=1) for terms in (message_terms, recurrent_terms))
    reset, update = (nn.sigmoid(message_terms[gate] + recurrent_terms[gate]) for gate in (0, 1))
    candidate = jnp.tanh(message_terms[2] + candidate_bias + reset * recurrent_terms[2])
    return candidate + update * (gather_padded_rows(state, message_round.predecessor) - candidate)


def _fold_gates(params: Params) -> tuple[list[_Gate], list[_Gate]]:
    """Return the reset, update and candidate gates, and the same gates composed with the input projection."""
    # Messages and the GRU's input layer are both linear. Folded into one, they run on the senders, of
    # which there are fewer than receivers, and only for the bond orders that a sender has.
    kernels, biases = (params[name][1:] @ params["input_kernel"] for name in ("message_kernel", "message_bias"))
    # The reset and update gates only add their two biases, which is cheapest before the gather.
    hidden = len(params["input_kernel"])
    recurrent_bias = params["recurrent_bias"] + params["input_bias"].at[2 * hidden :].set(0)
    # On a CPU, separate arrays for each gate let XLA fuse the gathers into the arithmetic. On an accelerator, one
    # array for all three gates needs a third of the kernel launches.
    part_count = 1 if is_accelerator_backend() else 3
    parts = (
        jnp.split(part, part_count, axis=-1) for part in (kernels, biases, params["recurrent_kernel"], recurrent_bias)
    )
    gates = []
    for kernels, biases, recurrent_kernel, recurrent_bias in zip(*parts, strict=True):
        gates.append([*map(_Linear, kernels, biases), _Linear(recurrent_kernel, recurrent_bias)])
    project = _Linear(**params["project"])
    return gates, [[layer.compose(project) for layer in gate] for gate in gates]


@jax.jit
def add_folded_gates(variables: dict[str, Any]) -> dict[str, Any]:
    """Add the collection "folded" to `variables`, so that inference need not fold the gates for every pack."""
    with jax.default_matmul_precision(precision.get_matmul_precision()):
        return variables | {"folded": {"graph": {"gates": _fold_gates(variables["params"]["graph"])}}}


def _compute_fragment_means(states: Array, pack: IcebergPack) -> Array:
    """Return the mean state of each fragment's members. Summing fixed-length segments first avoids a row per member."""
    sizes, members = pack.fragments[:, 0], len(pack.member_class)
    segment_counts = (sizes + _SEGMENT_LENGTH - 1) // _SEGMENT_LENGTH
    segment = jnp.arange(members // _SEGMENT_LENGTH + len(sizes))
    segment_ends, member_ends = jnp.cumsum(segment_counts), jnp.cumsum(sizes)
    fragment = jnp.cumsum(jnp.zeros_like(segment).at[segment_ends].add(1, mode="drop"))
    first = gather_rows(member_ends - sizes, fragment) + _SEGMENT_LENGTH * (
        segment - gather_rows(segment_ends - segment_counts, fragment)
    )
    member = first[:, None] + jnp.arange(_SEGMENT_LENGTH)
    is_valid = (member < gather_rows(member_ends, fragment)[:, None]) & (fragment < len(sizes))[:, None]
    classes = jnp.where(is_valid, gather_rows(pack.member_class, member), len(states))
    sums = _sum_rows(states, classes)
    return jax.ops.segment_sum(sums, fragment, len(sizes)) / jnp.maximum(sizes[:, None], 1)


class GraphNetwork(nn.Module):
    """A gated graph network on atom classes. Returns the last round's states and each fragment's mean state."""

    architecture: IcebergArchitecture

    @nn.compact
    def __call__(self, pack: IcebergPack) -> tuple[Float[Array, "classes hidden"], Float[Array, "fragments hidden"]]:
        hidden = self.architecture.hidden
        inputs = build_atom_inputs(pack, self.get_variable("tables", "conditions"), self.architecture)
        state = make_dense(hidden, "project")(inputs)
        # One message layer for each bond order. Order 0 never occurs, but checkpoints have it.
        self.param("message_kernel", nn.initializers.lecun_normal(batch_axis=0), (4, hidden, hidden))
        self.param("message_bias", nn.initializers.zeros, (4, hidden))
        self.param("input_kernel", _KERNEL_INIT, (hidden, 3 * hidden))
        input_bias = self.param("input_bias", nn.initializers.zeros, (3 * hidden,))
        self.param("recurrent_kernel", _KERNEL_INIT, (hidden, 3 * hidden))
        self.param("recurrent_bias", nn.initializers.zeros, (3 * hidden,))
        folded: Any = self.get_variable("folded", "gates")
        gates, projected_gates = folded or _fold_gates(self.variables["params"])
        for round_index, message_round in enumerate(pack.rounds):
            round_gates, senders = gates, state
            # Folding the projection into the first round saves arithmetic if it has many classes and narrow inputs.
            # It needs more kernels, so an accelerator omits it.
            if round_index == 0 and 2 * inputs.shape[1] < hidden < len(inputs) and not is_accelerator_backend():
                round_gates, senders = projected_gates, inputs
            state = _apply_gated_round(round_gates, input_bias[2 * hidden :], state, message_round, senders)
        return state, _compute_fragment_means(state, pack)


class HeadInput(nn.Module):
    """The first layer of both heads. It returns a row for each fragment or, given `states`, for each member.

    Its input concatenates the molecule's mean state, that mean minus the fragment's, the fragment's mean or the atom's
    state, the broken bond count, and the formulas of the fragment and of the neutral loss. The layer is linear, so each
    part is multiplied by its block of the kernel before it is broadcast.
    """

    @nn.compact
    def __call__(
        self,
        pack: IcebergPack,
        means: Float[Array, "fragments hidden"],
        states: Float[Array, "classes hidden"] | None = None,
    ) -> Float[Array, "rows hidden"]:
        hidden = means.shape[1]
        table: Array = self.get_variable("tables", "counts")
        out_of_range_embedding = self.param("spare_count", nn.initializers.normal(1.0), (1, table.shape[1]))
        formula = pack.fragments[:, 2 : 2 + len(ELEMENTS)]
        counts = jnp.hstack([formula, gather_rows(gather_rows(formula, pack.roots), pack.fragment_record) - formula])
        features = jnp.hstack(
            [
                jax.nn.one_hot(jnp.minimum(pack.fragments[:, 1], MAX_BROKEN), MAX_BROKEN + 1, dtype=jnp.float32),
                gather_rows(jnp.vstack([table, out_of_range_embedding]), counts).reshape(len(counts), -1),
            ]
        )
        kernel = self.param("kernel", _KERNEL_INIT, (3 * hidden + features.shape[1], hidden))
        bias = self.param("bias", nn.initializers.zeros, (hidden,))
        root_kernel, loss_kernel, state_kernel, feature_kernel = jnp.split(kernel, [hidden, 2 * hidden, 3 * hidden])
        root_term = gather_rows(means, pack.roots) @ (root_kernel + loss_kernel) + bias
        shared = gather_rows(root_term, pack.fragment_record) + matmul(features, feature_kernel)
        if states is None:
            return shared + matmul(means, state_kernel - loss_kernel)
        shared -= matmul(means, loss_kernel)
        return gather_padded_rows(shared, pack.member_fragment) + gather_padded_rows(
            matmul(states, state_kernel), pack.member_class
        )


def _apply_attention(scores: Array, value: Array) -> Array:
    """Return `softmax(scores) @ value` for each record and head."""
    if is_accelerator_backend():  # XLA compiles a plain softmax to one kernel
        return jnp.einsum("rhqk,rhkd->rhqd", jax.nn.softmax(scores), value)
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    # Normalise after the product, which has fewer entries. A column of ones yields the softmax's denominator.
    value = jnp.concatenate([value, jnp.ones_like(value[..., :1])], axis=-1)
    sums = jnp.einsum("rhqk,rhkd->rhqd", weights, value)
    return sums[..., :-1] / sums[..., -1:]


class TransformerLayer(nn.Module):
    """A post-norm transformer layer over each record's fragments."""

    dropout_rate: float

    @nn.compact
    def __call__(self, x: Float[Array, "rows hidden"], fragment_mask: Array) -> Float[Array, "rows hidden"]:
        hidden = x.shape[1]
        projected = make_dense(3 * hidden, "attention_in")(x).reshape(*fragment_mask.shape, 3, HEADS, -1)
        query, key, value = projected.transpose(2, 0, 3, 1, 4)
        scores = jnp.einsum("rhqd,rhkd->rhqk", query * (hidden // HEADS) ** -0.5, key)
        scores = jnp.where(fragment_mask[:, None, None, :], scores, -1e30)
        attended = _apply_attention(scores, value).transpose(0, 2, 1, 3).reshape(x.shape)
        attended = make_dense(hidden, "attention_out")(attended)
        x = self._add_and_norm(x, attended, "norm1")
        hidden_activations = nn.relu(make_dense(4 * hidden, "widen")(x))
        return self._add_and_norm(x, make_dense(hidden, "narrow")(hidden_activations), "norm2")

    def _add_and_norm(self, x: Array, residual: Array, name: str) -> Array:
        norm = nn.LayerNorm(epsilon=1e-5, use_fast_variance=False, name=name)
        return norm(x + apply_dropout(self, residual, self.dropout_rate))
