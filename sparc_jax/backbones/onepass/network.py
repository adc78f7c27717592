"""The one-pass network: atoms, then fragments and formulas, and the conditions last.

The strings passed as `name` are the keys of saved weights, and change only with the model format.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.carriers import CARRIERS, ROUTES, SLOTS
from sparc_jax.backbones.onepass.cascade import Cascade
from sparc_jax.backbones.onepass.examples import ELEMENT_CLASSES, ELEMENT_TO_CLASS, FORMULA_ROWS, Pack
from sparc_jax.backbones.onepass.graph import ATOM_VALUES, BOND_KINDS
from sparc_jax.backbones.onepass.layers import SMALL_INIT, apply_dropout, flatten_indices
from sparc_jax.runtime import precision
from sparc_jax.runtime.accelerator import is_accelerator_backend

INSTRUMENTS = ("Orbitrap", "QTOF", "IT-FT", "Unknown")
MERGED = len(INSTRUMENTS)  # as an instrument index, this requests the fragments of all energies together
_MASKED_LOGIT = -1e4  # its exponential is 0
_SLOT_KERNEL_COUNT = 8  # output kernels for the slots, which the conditions blend
_EMBEDDING_WIDTH = 16
_SCAN_STARTS = np.array([48, 75, 100], np.float32)  # m/z at which instruments often begin to record
_MAX_EMBEDDED_MASS = 200  # Da; heavier formulas are so rare that their rows would only memorise molecules


class Output(NamedTuple):
    """The spectra of a pack.

    Attributes:
        sqrt_intensities: The square root of each ion's fraction of the total intensity.
        slot_logits: Each slot's logit, which determines how its ion divides among fragments.
    """

    sqrt_intensities: Float[Array, "*spectra ions"]
    slot_logits: Float[Array, "*spectra slots"]


def apply(
    architecture: Architecture,
    params: Any,
    pack: Pack,
    conditions: Array,
    dropout_key: Array | None = None,
    lab_vectors: Array | None = None,
) -> Output:
    """Run the network.

    Args:
        architecture: The network's hyperparameters.
        params: Its weights.
        pack: The molecules.
        conditions: `[molecules, spectra, 2]`, the energy in eV (or NaN) and the index in `INSTRUMENTS`.
        dropout_key: Enables dropout.
        lab_vectors: Broadcastable to `[molecules, spectra, lab_width]`. The default, zero, is the generic lab.
    """
    rngs = None if dropout_key is None else {"dropout": dropout_key}
    with jax.default_matmul_precision(precision.get_matmul_precision()):
        return Network(architecture).apply({"params": params}, pack, conditions, lab_vectors, rngs=rngs)  # type: ignore[return-value]


def _encode_one_hot(values: Array, count: int) -> Array:
    return jax.nn.one_hot(values, count, dtype=jnp.float32)


def _squash_counts(counts: Array) -> Array:
    """Map counts to (-2, 2), keeping the sign and separating small counts from zero."""
    return 2 * counts / (jnp.abs(counts) + 3)


class _DirectedBonds(NamedTuple):
    """Every bond in both directions: its ends as one-hot rows over the atoms, and its one-hot kind.

    `columns` has the three nonzero columns of their concatenation. For padding they are arbitrary.
    """

    start: Array
    end: Array
    kind: Array
    columns: Array

    @classmethod
    def from_pack(cls, pack: Pack) -> "_DirectedBonds":
        first, second, kind = jnp.unstack(pack.bonds.astype(jnp.int32), axis=-1)
        start, end, kind = (jnp.concatenate(pair, axis=1) for pair in ((first, second), (second, first), (kind, kind)))
        atom_count = pack.atoms.shape[1]
        columns = jnp.stack([start, atom_count + end, 2 * atom_count + jnp.maximum(kind - 1, 0)])
        start, end = (_encode_one_hot(jnp.where(kind > 0, atom, -1), atom_count) for atom in (start, end))
        return cls(start, end, _encode_one_hot(kind - 1, BOND_KINDS), columns)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_rows(matmul_precision: Any, table: Array, one_hot: Array, columns: Array) -> Array:
    """Return `one_hot @ table` by gathering, which is faster on a CPU. Derivatives use the product, not a scatter."""
    rows = table.reshape(-1, table.shape[-1])
    first, second, third = (
        rows.at[flatten_indices(column, table.shape[1])].get(mode="promise_in_bounds") for column in columns
    )
    return first + second + third


@_sum_rows.defjvp
def _differentiate_sum_rows(
    matmul_precision: Any, primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    table, one_hot, _ = primals
    with jax.default_matmul_precision(matmul_precision):  # this rule is traced after `apply` has returned
        return one_hot @ table, one_hot @ tangents[0]


class _BondEncoder(nn.Module):
    """Computes a state for each directed bond from its two ends and its kind."""

    width: int

    @nn.compact
    def __call__(self, atoms: Array, bonds: _DirectedBonds) -> Array:
        ends = [nn.Dense(self.width, use_bias=False, name=name)(atoms) for name in ("start", "end")]
        kinds = self.param("kinds", nn.initializers.normal(0.5), (BOND_KINDS, self.width), jnp.float32)
        table = jnp.concatenate([*ends, jnp.broadcast_to(kinds, (len(atoms), *kinds.shape))], axis=1)
        one_hot = jnp.concatenate([bonds.start, bonds.end, bonds.kind], axis=-1)
        if is_accelerator_backend():
            return nn.relu(one_hot @ table)
        return nn.relu(_sum_rows(precision.get_matmul_precision(), table, one_hot, bonds.columns))


def _compute_attention(atoms: Array, atom_mask: Array, name: str) -> Array:
    """Return learned weights over each molecule's atoms, which sum to 1."""
    return nn.softmax(jnp.where(atom_mask, nn.Dense(1, use_bias=False, name=name)(atoms), _MASKED_LOGIT), axis=1)


def _pool_atoms(atoms: Array, atom_mask: Array, name: str) -> Array:
    return jnp.sum(_compute_attention(atoms, atom_mask, name) * atoms, axis=1, keepdims=True)


class _AtomEncoder(nn.Module):
    """The message-passing network."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pack: Pack, bonds: _DirectedBonds, atom_mask: Array) -> Array:
        width, rate = self.architecture.hidden, self.architecture.dropout
        columns = jnp.unstack(pack.atoms.astype(jnp.int32) - 1, axis=-1)
        features = [_encode_one_hot(column, count) for column, count in zip(columns, ATOM_VALUES, strict=True)]
        features.append(features[0] @ ELEMENT_TO_CLASS)
        carrier = _encode_one_hot(pack.chemistry[:, :1], len(CARRIERS))
        x = nn.Dense(width, name="atom")(jnp.concatenate(features, axis=-1)) + nn.Dense(width, name="carrier")(carrier)
        for step in range(self.architecture.rounds):
            normalized = nn.LayerNorm(name=f"norm{step}")(x)
            messages = bonds.end.mT @ _BondEncoder(width, name=f"messages{step}")(normalized, bonds)
            pooled = nn.Dense(width, name=f"whole{step}")(_pool_atoms(normalized, atom_mask, f"attention{step}"))
            hidden = nn.Dense(width, name=f"mix{step}")(jnp.concatenate([normalized, messages], axis=-1)) + pooled
            x += nn.Dense(width, name=f"update{step}")(apply_dropout(self, nn.relu(hidden), rate))
        return apply_dropout(self, nn.LayerNorm(name="norm")(x), rate / 2) * atom_mask


class _FragmentEncoder(nn.Module):
    """Pools each fragment's state from the atoms inside it, those outside it and its cut bonds, in one product."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pack: Pack, bonds: _DirectedBonds, atoms: Array, atom_mask: Array, graph: Array) -> Array:
        width, rate = self.architecture.fragment_width or 3 * self.architecture.hidden // 4, self.architecture.dropout
        inside = jnp.unpackbits(pack.masks, axis=-1).astype(jnp.float32)
        outside = atom_mask.mT - inside
        charge = _compute_attention(atoms, atom_mask, "charge")
        classes = _encode_one_hot(pack.atoms[..., 0].astype(jnp.int32) - 1, len(ELEMENT_TO_CLASS)) @ ELEMENT_TO_CLASS
        hydrogens = pack.atoms[..., 1].astype(jnp.float32) - 1
        classes = classes.at[..., ELEMENT_CLASSES.index("H")].set(hydrogens) * atom_mask
        totals = jnp.concatenate([atom_mask, charge, classes], axis=-1)
        kept = inside @ totals
        lost = totals.sum(axis=1, keepdims=True) - kept
        atom_count, kept_charge = kept[..., :1], kept[..., 1:2]
        weights = [
            inside / jnp.maximum(atom_count, 1),
            inside / (kept_charge + 1e-4),
            outside / jnp.maximum(lost[..., :1], 1),
            nn.relu(inside @ (bonds.start - bonds.end).mT),  # the cut bonds, directed outward
        ]
        states = [
            nn.Dense(width, use_bias=False, name="inside")(atoms),
            nn.Dense(width, use_bias=False, name="charged")(atoms) * charge,
            nn.Dense(width, use_bias=False, name="outside")(atoms),
            nn.Dense(width, use_bias=False, name="cut")(_BondEncoder(width, name="cuts")(atoms, bonds)),
        ]
        copies, cuts, half_orders, groups, middles, cost = jnp.split(pack.fragments.astype(jnp.float32), 6, axis=-1)
        features = [
            *(_squash_counts(counts[..., 2:]) for counts in (kept, lost)),
            *(jnp.log1p(atom_count) / 2, atom_count / (atom_count + lost[..., :1] + 1e-4)),
            *(kept_charge, jnp.log(kept_charge + 0.01) / 2),
            *(jnp.log1p(copies), middles, cost / 50, half_orders / 6, half_orders % 2),
            *(cuts == np.arange(5), groups == np.arange(1, 4), half_orders // 2 % 2),
        ]
        x = jnp.concatenate(weights, axis=-1) @ jnp.concatenate(states, axis=1)
        x += nn.Dense(width, name="facts")(jnp.concatenate(features, axis=-1)) + nn.Dense(width, name="whole")(graph)
        x = nn.relu(x)
        hidden = nn.relu(nn.Dense(width, name="hidden")(apply_dropout(self, x, rate)))
        return apply_dropout(self, x + hidden, rate / 2)


class _IonEncoder(nn.Module):
    """Computes a state for each ion from its formula, its neutral loss and its cheapest fragment."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pack: Pack, fragments: Array, graph: Array) -> Array:
        width, rate = self.architecture.ion_width or 3 * self.architecture.hidden // 8, self.architecture.dropout
        formula = pack.ions[..., :-2].astype(jnp.float32)
        loss = pack.parent[:, None] - formula
        features = [
            jnp.arange(formula.shape[1])[:, None] == pack.chemistry[:, None, 2:],
            formula[..., -1:] / (formula + loss + 1)[..., -1:],
        ]
        for part in (formula, loss):
            counts, unsaturation, mass = part[..., :-2], part[..., -2:-1], part[..., -1:]
            carbons = jnp.abs(counts[..., :1]) + 1
            features += [_squash_counts(counts), _squash_counts(unsaturation / 2), unsaturation % 2]
            features += [_squash_counts(mass / 40), counts[..., 1:2] / carbons / 2, jnp.clip(unsaturation, -4, 0) / 2]
        features.append(nn.sigmoid((formula[..., -1:] - _SCAN_STARTS) / 3))
        for column, name, part in ((-2, "formulas", formula), (-1, "losses", loss)):
            table = self.param(name, nn.initializers.zeros, (FORMULA_ROWS, _EMBEDDING_WIDTH), jnp.float32)
            rows = table.at[pack.ions[..., column]].get(mode="promise_in_bounds")
            rows *= part[..., -1:] < _MAX_EMBEDDED_MASS
            features.append(apply_dropout(self, rows, min(1.5 * rate, 0.9), (*rows.shape[:-1], 1)))
        x = nn.Dense(width, name="formula")(jnp.concatenate(features, axis=-1)) + nn.Dense(width, name="whole")(graph)
        if self.architecture.has_ion_context:
            projected = nn.Dense(width, use_bias=False, name="fragment")(fragments)
            index = flatten_indices(_find_first_fragments(pack), fragments.shape[1])
            x += projected.reshape(-1, width).at[index].get(mode="promise_in_bounds")
        return nn.relu(x)


def _find_first_fragments(pack: Pack) -> Array:
    """Return the index of each ion's first fragment. Fragments are in ascending order of cost."""
    (molecule_count, fragment_count, _), ion_count = pack.slots.shape, pack.ions.shape[1]
    fragment_index = jnp.broadcast_to(jnp.arange(fragment_count, dtype=jnp.int32)[:, None], pack.slots.shape)
    first = jnp.full(molecule_count * (ion_count + 1), fragment_count - 1, jnp.int32)
    first = first.at[flatten_indices(pack.slots, ion_count + 1)].min(fragment_index, mode="promise_in_bounds")
    return first.reshape(molecule_count, -1)[:, 1:]


class _ConditionEncoder(nn.Module):
    """Computes an embedding for each spectrum from its conditions, its lab and its molecule."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pack: Pack, conditions: Array, lab_vectors: Array | None, graph: Array) -> Array:
        width, lab_width = self.architecture.condition_width or self.architecture.hidden, self.architecture.lab_width
        has_energy = jnp.isfinite(conditions[..., :1])
        energy = jnp.where(has_energy, conditions[..., :1], 0)
        mass = pack.parent[:, None, -1:].astype(jnp.float32) + 50
        scales = [energy / 40, jnp.log1p(energy / 5), 6 * energy / mass, jnp.log1p(50 * energy / mass), ~has_energy]
        instrument = _encode_one_hot(conditions[..., 1].astype(jnp.int32), MERGED + 1)
        carrier = _encode_one_hot(pack.chemistry[:, :1], len(CARRIERS))
        route = _encode_one_hot(pack.chemistry[:, 1:2], len(ROUTES))
        x = nn.Dense(width, name="how")(jnp.concatenate([*scales, instrument], axis=-1))
        x += nn.Dense(width, name="what")(jnp.concatenate([carrier, route, jnp.log(mass / 300)], axis=-1))
        if lab_width:
            lab_vectors = jnp.zeros(lab_width, jnp.float32) if lab_vectors is None else lab_vectors
            x += nn.Dense(width, use_bias=False, name="lab")(lab_vectors)
        x = nn.silu(x + nn.Dense(width, name="whole")(apply_dropout(self, graph, self.architecture.dropout)) / 2)
        return nn.silu(nn.Dense(width, name="hidden")(x))


class Network(nn.Module):
    """Maps a pack, and a few sets of conditions for each of its molecules, to spectra."""

    architecture: Architecture

    @nn.compact
    def __call__(
        self, pack: Pack, conditions: Float[Array, "molecules spectra 2"], lab_vectors: Array | None = None
    ) -> Output:
        architecture, atom_mask, bonds = self.architecture, pack.atoms[..., :1] > 0, _DirectedBonds.from_pack(pack)
        atoms = _AtomEncoder(architecture, name="atoms")(pack, bonds, atom_mask)
        graph = _pool_atoms(atoms, atom_mask, "attention")
        fragment_encoder = _FragmentEncoder(architecture, name="fragments")
        fragments = fragment_encoder(pack, bonds, atoms, atom_mask.astype(jnp.float32), graph)
        ions = _IonEncoder(architecture, name="ions")(pack, fragments, graph)
        embedding = _ConditionEncoder(architecture, name="conditions")(pack, conditions, lab_vectors, graph)

        logits = self._score_slots(pack, fragments, embedding)
        (molecule_count, spectrum_count, _), ion_count = conditions.shape, ions.shape[1]
        index = flatten_indices(pack.slots, ion_count + 1).reshape(molecule_count, -1)
        sums = jnp.zeros((molecule_count * (ion_count + 1), spectrum_count), logits.dtype)
        sums = sums.at[index].add(jnp.exp(logits), mode="promise_in_bounds")
        x = sums.reshape(molecule_count, -1, spectrum_count)[:, 1:] * self._scale_ions(ions, embedding, "ion_weights")
        x = Cascade(architecture.cascade_steps, name="cascade")(pack.sources, x, ions, embedding)
        if architecture.has_ion_context:
            x *= self._scale_ions(ions, embedding, "survival_weights")
        x = x.mT / (jax.lax.stop_gradient(x.mT.max(axis=-1, keepdims=True)) + 1e-30)
        return Output(x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12), logits.mT)

    @nn.nowrap
    def _score_slots(self, pack: Pack, fragments: Array, embedding: Array) -> Float[Array, "molecules slots spectra"]:
        """The conditions select the output kernel, so that a further spectrum costs only a thin product."""
        molecule_count, spectrum_count, _ = embedding.shape
        blend = nn.Dense(_SLOT_KERNEL_COUNT, kernel_init=SMALL_INIT, name="blend")(embedding)
        blend += np.eye(_SLOT_KERNEL_COUNT, dtype=np.float32)[0]
        shape = _SLOT_KERNEL_COUNT, fragments.shape[-1], SLOTS
        kernels = self.param("slots", nn.initializers.normal(0.03), shape, jnp.float32)
        kernel = jnp.einsum("msk,kwt->mwts", blend, kernels).reshape(molecule_count, -1, SLOTS * spectrum_count)
        bias = nn.Dense(SLOTS, kernel_init=SMALL_INIT, name="slot_biases")(embedding).mT[:, None]
        logits = (fragments @ kernel).reshape(molecule_count, -1, SLOTS, spectrum_count) + bias
        copies, cuts = jnp.split(pack.fragments[..., :2].astype(jnp.float32), 2, axis=-1)
        prior = jnp.log(jnp.maximum(copies, 1)) / 2 - cuts
        logits = jnp.where(pack.slots[..., None] > 0, logits + prior[..., None], _MASKED_LOGIT)
        logits = logits.reshape(molecule_count, -1, spectrum_count)
        return logits - jax.lax.stop_gradient(logits.max(axis=1, keepdims=True))

    @nn.nowrap
    def _scale_ions(self, ions: Array, embedding: Array, name: str) -> Float[Array, "molecules ions spectra"]:
        """Return a positive factor for each ion and spectrum."""
        kernel = nn.Dense(ions.shape[-1], kernel_init=SMALL_INIT, name=name)(embedding).mT
        return jnp.exp(jnp.clip(ions @ kernel, -20, 20))
