"""A cache of generated fragments, backed by prepared files and the disk cache."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.iceberg.inference import generate_fragments
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.search import IcebergFragments
from sparc_jax.backbones.requests import PredictionRequest
from sparc_jax.runtime import precision
from sparc_jax.runtime.cache import compute_key
from sparc_jax.runtime.context import RunContext

_CACHE_NAMESPACE = "fragments"
_BATCH_SIZE = 256


class FragmentStore(NamedTuple):
    """Loads or generates the fragments of one generator and search version."""

    generator: IcebergNetwork
    search: str
    context: RunContext

    def get(
        self, requests: Sequence[PredictionRequest], advance: Callable[[int], None] = lambda _: None
    ) -> list[IcebergFragments]:
        """Return each request's fragments. `advance` is called with the number of newly completed requests."""
        keys = [self._compute_key(request) for request in requests]
        requests_by_key = dict(zip(keys, requests, strict=True))
        encoded = {key: self._load_encoded(key) for key in requests_by_key}
        missing = [key for key in requests_by_key if not len(encoded[key])]
        advance(len(requests) - len(missing))
        for start in range(0, len(missing), _BATCH_SIZE):
            batch = missing[start : start + _BATCH_SIZE]
            generated = generate_fragments(self.generator, self.search, [requests_by_key[key] for key in batch])
            for key, fragments in zip(batch, generated, strict=True):
                encoded[key] = _encode_fragments(fragments)
                self.context.cache.store_bytes(_CACHE_NAMESPACE, key, encoded[key].tobytes())
            advance(len(batch))
        return [
            _decode_fragments(encoded[key], len(request.molecule.atoms))
            for key, request in zip(keys, requests, strict=True)
        ]

    def encode(
        self, requests: Sequence[PredictionRequest], fragments: Sequence[IcebergFragments]
    ) -> dict[str, np.ndarray]:
        """Return the requests' fragments in the format of `RunContext.precomputed`."""
        return {
            self._compute_key(request): _encode_fragments(item)
            for request, item in zip(requests, fragments, strict=True)
        }

    def _compute_key(self, request: PredictionRequest) -> str:
        """Hash the molecular graph, the conditions, and the generator's weights, search version and precision."""
        header = f"{self.generator.digest} {self.search} {len(request.molecule.atoms)}".encode()
        # The keys in prepared files do not name float32.
        if precision.get_matmul_precision() != precision.FLOAT32:
            header += precision.get_matmul_precision().encode()
        parts = (request.molecule.atoms, request.molecule.bonds, np.array(request.conditions, np.float32))
        return compute_key(header, *(part.tobytes() for part in parts))

    def _load_encoded(self, key: str) -> np.ndarray:
        """Return the encoded fragments, or an empty array on a cache miss."""
        if key in self.context.precomputed:
            return self.context.precomputed[key]
        return np.frombuffer(self.context.cache.load_bytes(_CACHE_NAMESPACE, key) or b"", np.uint8)


def _encode_fragments(fragments: IcebergFragments) -> np.ndarray:
    """Serialise fragments as bytes: for each, its broken bond count and its bit-packed mask."""
    return np.column_stack([fragments.broken.astype(np.uint8), np.packbits(fragments.masks, axis=1)]).ravel()


def _decode_fragments(data: np.ndarray, atom_count: int) -> IcebergFragments:
    table = data.reshape(-1, 1 + (atom_count + 7) // 8)
    return IcebergFragments(
        np.unpackbits(table[:, 1:], axis=1, count=atom_count).astype(bool), table[:, 0].astype(np.int64)
    )
