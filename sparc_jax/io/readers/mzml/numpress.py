"""Decoders of the three MS-Numpress codecs. Each raises `ValueError` on malformed data."""

import numpy as np

_NIBBLES_PER_INTEGER = 8


def decode_linear(data: bytes) -> np.ndarray:
    """Decode fixed-point values, of which all after the second are residuals of a linear extrapolation."""
    first_values = np.frombuffer(data[8:16], "<u4").astype(np.int64)
    residuals = _decode_truncated_integers(data[16:]).astype(np.int32)
    differences = np.cumsum(np.concatenate([np.diff(first_values), residuals]))
    return np.cumsum(np.concatenate([first_values[:1], differences])) / _read_scale(data)


def decode_positive_integers(data: bytes) -> np.ndarray:
    """Decode rounded counts.

    Example:
        >>> decode_positive_integers(bytes([0x86, 0x71])).tolist()
        [0.0, 23.0]
    """
    return _decode_truncated_integers(data).astype(float)


def decode_short_logged(data: bytes) -> np.ndarray:
    """Decode values that are stored as 16-bit fixed-point log(1 + x)."""
    with np.errstate(over="ignore"):  # infinite peaks are rejected later
        return np.expm1(np.frombuffer(data[8:], "<u2") / _read_scale(data))


def _read_scale(data: bytes) -> float:
    (scale,) = np.frombuffer(data[:8], ">f8")
    if len(data) > 8 and not scale > 0:
        raise ValueError(f"the Numpress scale is {scale}")
    return float(scale)


def _decode_truncated_integers(data: bytes) -> np.ndarray:
    """Decode 32-bit integers, each a header nibble and then its remaining nibbles, least significant first.

    A header up to 8 counts the omitted leading nibbles 0x0, and one above 8 counts the nibbles 0xF, plus 8.
    """
    octets = np.frombuffer(data, np.uint8)
    nibbles = np.column_stack([octets >> 4, octets & 15]).ravel().astype(np.int64)
    stored_counts = _NIBBLES_PER_INTEGER - np.where(nibbles > 8, nibbles - 8, nibbles)
    strides, header_indices, position = (stored_counts + 1).tolist(), [], 0
    while position < len(strides):
        header_indices.append(position)
        position += strides[position]
    if position > len(strides):
        is_padding = header_indices.pop() == len(strides) - 1 and nibbles[-1] == 0
        if not is_padding:
            raise ValueError("the Numpress data end within a value")
    headers = np.array(header_indices, np.int64)[:, None]
    offsets = np.arange(_NIBBLES_PER_INTEGER)
    leading_nibbles = np.where(nibbles[headers] > 8, 15, 0)
    digits = np.where(
        offsets < stored_counts[headers], nibbles.take(headers + 1 + offsets, mode="clip"), leading_nibbles
    )
    return (digits << 4 * offsets).sum(axis=1).astype(np.uint32)
