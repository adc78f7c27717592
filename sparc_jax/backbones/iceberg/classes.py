"""Atom classes: the distinct atom environments among a molecule's fragments.

After `l` rounds of message passing, an atom's state depends only on its `l`-hop neighbourhood within its fragment, and
fragments overlap heavily. Colour refinement (Weisfeiler-Lehman) finds the atoms whose states must be equal, so the
network computes each state once. A *node*, or *member*, is one atom of one fragment, and a colour is a 64-bit hash.
"""

import numpy as np

from sparc_jax.chem.molecule import MAX_BONDS, Molecule
from sparc_jax.runtime.hashing import hash_uint64
from sparc_jax.runtime.kernels import kernel


def build_class_tables(molecule: Molecule, masks: np.ndarray, rounds: int, walk_steps: int) -> list[np.ndarray]:
    """Return the graph network's input tables, all of type uint16.

    Returns:
        `atoms`: for each class of round 0, its element, hydrogen count and random-walk features (float32 bits).
        `members`: for each node, its fragment and its class in the last round.
        Then three tables for each round. `doubles` and `triples` list the classes of the previous round that
        send a message over a double or a triple bond. `classes` holds a class's predecessor, then its messages as
        `3 * sender + bond order` (0 for none), where the sender is a row of the previous classes, of
        `doubles` or of `triples`.
    """
    fragment, atom = np.nonzero(masks)
    node_adjacency = _build_node_adjacency(molecule.adjacency, masks, len(atom))
    features = molecule.atoms.astype(np.uint16)[atom]
    if walk_steps:
        features = np.hstack(
            [features, _compute_return_probabilities(node_adjacency, masks.sum(1), walk_steps).view(np.uint16)]
        )
    colors = _hash_rows(features)
    classes, first_nodes = _label_colors(colors)
    atoms = features[first_nodes]
    tables: list[np.ndarray] = []
    for _ in range(rounds):
        colors = _refine_colors(colors, node_adjacency)
        previous, (classes, first_nodes) = classes, _label_colors(colors)
        tables += _build_message_tables(node_adjacency, previous, first_nodes)
    return [atoms, np.stack([fragment, classes], 1).astype(np.uint16), *tables]


@kernel
def _build_node_adjacency(adjacency: np.ndarray, masks: np.ndarray, node_count: int) -> np.ndarray:
    """Return the (neighbour node, bond order) pairs of every node, followed by zero padding."""
    node_adjacency = np.zeros((node_count, MAX_BONDS, 2), np.int32)
    node_by_atom = np.zeros(masks.shape[1], np.int32)
    count = 0
    for fragment in range(masks.shape[0]):
        for atom in range(masks.shape[1]):
            node_by_atom[atom] = count
            count += masks[fragment, atom]
        for atom in range(masks.shape[1]):
            bond_count = 0
            for bond_index in range(MAX_BONDS):
                neighbor, order = adjacency[atom, bond_index, 0], adjacency[atom, bond_index, 1]
                if order and masks[fragment, atom] and masks[fragment, neighbor]:
                    node_adjacency[node_by_atom[atom], bond_count, 0] = node_by_atom[neighbor]
                    node_adjacency[node_by_atom[atom], bond_count, 1] = order
                    bond_count += 1
    return node_adjacency


@kernel
def _compute_return_probabilities(node_adjacency: np.ndarray, sizes: np.ndarray, steps: int) -> np.ndarray:
    """Return the probability that a random walk, weighted by bond order, is at its start after 1 to `steps` steps.

    The transition matrix is similar to a symmetric matrix S, and diag(S^(a+b)) is the row-wise dot product of
    S^a and S^b, so half as many matrix powers suffice.
    """
    probabilities = np.zeros((len(node_adjacency), steps), np.float32)
    valence = np.zeros(len(node_adjacency))
    for node in range(len(node_adjacency)):
        for bond_index in range(MAX_BONDS):
            valence[node] += node_adjacency[node, bond_index, 1]
    start = 0
    for size in sizes:
        power = np.zeros((size, size))
        for row in range(size):
            power[row, row] = 1.0
        for step in range(0, steps, 2):
            previous, power = power, np.zeros((size, size))
            for row in range(size):
                node = start + row
                for bond_index in range(MAX_BONDS):
                    neighbor, order = node_adjacency[node, bond_index, 0], node_adjacency[node, bond_index, 1]
                    if order:
                        weight = order / np.sqrt(valence[node] * valence[neighbor])
                        source, destination = previous[neighbor - start], power[row]
                        for column in range(size):
                            destination[column] += weight * source[column]
                odd = even = 0.0
                for column in range(size):
                    odd += power[row, column] * previous[row, column]
                    even += power[row, column] * power[row, column]
                probabilities[node, step] = odd
                if step + 1 < steps:
                    probabilities[node, step + 1] = even
        start += size
    return probabilities


@kernel
def _hash_rows(rows: np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(rows), np.uint64)
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            hashes[row] = hash_uint64(hashes[row] + np.uint64(rows[row, column]))
    return hashes


@kernel
def _refine_colors(colors: np.ndarray, node_adjacency: np.ndarray) -> np.ndarray:
    """Hash each node's colour with the multiset of its (neighbour's colour, bond order) pairs."""
    refined = np.zeros(len(colors), np.uint64)
    for node in range(len(colors)):
        total = hash_uint64(colors[node])
        for bond_index in range(MAX_BONDS):
            if node_adjacency[node, bond_index, 1]:
                total += hash_uint64(
                    colors[node_adjacency[node, bond_index, 0]] + np.uint64(node_adjacency[node, bond_index, 1])
                )
        refined[node] = total
    return refined


@kernel
def _label_colors(colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label colours 0, 1, ... in order of first occurrence. Return each node's label and each label's first node."""
    size = 2
    while size < 2 * len(colors):
        size *= 2
    buckets = np.zeros(size, np.int32)  # open addressing; holds label + 1
    labels, first_nodes = np.zeros(len(colors), np.int32), np.zeros(len(colors), np.int32)
    count = 0
    for node in range(len(colors)):
        bucket = np.int64(colors[node] & np.uint64(size - 1))
        while buckets[bucket] and colors[first_nodes[buckets[bucket] - 1]] != colors[node]:
            bucket = (bucket + 1) & (size - 1)
        if not buckets[bucket]:
            first_nodes[count] = node
            count += 1
            buckets[bucket] = count
        labels[node] = buckets[bucket] - 1
    return labels, first_nodes[:count]


@kernel
def _build_message_tables(
    node_adjacency: np.ndarray, previous: np.ndarray, first_nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one round's `doubles`, `triples` and `classes`, given each node's class in the previous round."""
    classes = np.zeros((len(first_nodes), 1 + MAX_BONDS), np.uint16)
    senders = np.zeros((2, len(node_adjacency), 1), np.uint16)
    sender_rows = np.zeros((2, len(node_adjacency)), np.int32)  # row in `senders` + 1
    counts = np.zeros(2, np.int32)
    for label in range(len(first_nodes)):
        node = first_nodes[label]
        classes[label, 0] = previous[node]
        for bond_index in range(MAX_BONDS):
            order = node_adjacency[node, bond_index, 1]
            if not order:
                break
            sender = previous[node_adjacency[node, bond_index, 0]]
            if order > 1:
                table_index = order - 2
                if not sender_rows[table_index, sender]:
                    senders[table_index, counts[table_index], 0] = sender
                    counts[table_index] += 1
                    sender_rows[table_index, sender] = counts[table_index]
                sender = sender_rows[table_index, sender] - 1
            classes[label, 1 + bond_index] = 3 * sender + order
    return senders[0, : counts[0]], senders[1, : counts[1]], classes
