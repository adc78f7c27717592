"""Decode the peaks of an mzML spectrum, without ever expanding more data than the limit on peaks allows."""

import base64
import zlib
from xml.etree.ElementTree import Element

import numpy as np

from sparc_jax.io.numbers import MAX_PEAKS, TOO_MANY_PEAKS
from sparc_jax.io.readers.mzml import numpress
from sparc_jax.io.readers.mzml.params import TermGroups, Terms, read_terms
from sparc_jax.runtime.errors import SparcError

_DTYPES = {"64-bit float": "<f8", "32-bit float": "<f4", "64-bit integer": "<i8", "32-bit integer": "<i4"}
_NUMPRESS_DECODERS = {
    "MS-Numpress linear prediction": numpress.decode_linear,
    "MS-Numpress positive integer": numpress.decode_positive_integers,
    "MS-Numpress short logged float": numpress.decode_short_logged,
}
_PLAIN_COMPRESSIONS = ("no compression", "zlib compression", "truncation and zlib compression", "zstd compression")
_DICTIONARY_HEADER_BYTES = 16
_MAX_ARRAY_BYTES = _DICTIONARY_HEADER_BYTES + 12 * MAX_PEAKS  # a dictionary takes 8 bytes a value and 4 an index


def decode_peaks(spectrum: Element, groups: TermGroups) -> np.ndarray:
    """Return the m/z and intensities of the non-zero peaks, with shape [peaks, 2].

    Raises:
        SparcError: If the arrays are over the limit, or cannot be decoded.
    """
    arrays = {}
    try:
        if int(spectrum.get("defaultArrayLength", 0)) > MAX_PEAKS:
            raise SparcError(TOO_MANY_PEAKS)
        for array in spectrum.iterfind("{*}binaryDataArrayList/{*}binaryDataArray"):
            terms = read_terms([array], groups)
            for name in terms.keys() & {"m/z array", "intensity array"}:
                arrays[name] = _decode_array(array.findtext("{*}binary", ""), terms)
    except SparcError:
        raise
    except (ValueError, IndexError, zlib.error) as error:
        raise SparcError(f"its peaks cannot be decoded ({error})") from error
    mz, intensity = (arrays.get(name, np.zeros(0)) for name in ("m/z array", "intensity array"))
    if len(mz) != len(intensity):
        raise SparcError(f"it has {len(mz)} m/z values and {len(intensity)} intensities")
    return np.column_stack([mz, intensity]).astype(float)[intensity != 0]


def _decode_array(text: str, terms: Terms) -> np.ndarray:
    if not (data := base64.b64decode(text)):
        return np.zeros(0)
    compressions = [name for name in terms if "compression" in name or "encoding" in name]
    description = ", ".join(compressions)  # older files have separate terms for Numpress and zlib
    data = _decompress(data, description)
    for name, decode in _NUMPRESS_DECODERS.items():
        if name in description:
            return decode(data)
    dtype = next((np.dtype(code) for name, code in _DTYPES.items() if name in terms), None)
    if dtype is None:
        raise ValueError("an array states no numeric type")
    if "byte-shuffled zstd compression" in compressions:
        return _decode_shuffled(data, dtype)
    if "dictionary-encoded zstd compression" in compressions:
        return _decode_dictionary(data, dtype)
    if not set(compressions) <= set(_PLAIN_COMPRESSIONS):
        raise ValueError(f"{description} is not supported; convert the run with zlib compression")
    return np.frombuffer(data, dtype)


def _decompress(data: bytes, description: str) -> bytes:
    is_complete = True
    if "zlib" in description:
        zlib_stream = zlib.decompressobj()
        data, is_complete = zlib_stream.decompress(data, _MAX_ARRAY_BYTES + 1), zlib_stream.eof
    elif "zstd" in description:
        from compression import zstd  # absent from the Python 3.12 of GPU images

        zstd_stream = zstd.ZstdDecompressor()
        try:
            data, is_complete = zstd_stream.decompress(data, _MAX_ARRAY_BYTES + 1), zstd_stream.eof
        except zstd.ZstdError as error:
            raise ValueError(str(error)) from error
    if len(data) > _MAX_ARRAY_BYTES:
        raise SparcError(TOO_MANY_PEAKS)
    if not is_complete:
        raise ValueError("a compressed array is truncated")
    return data


def _decode_shuffled(data: bytes, dtype: np.dtype) -> np.ndarray:
    """Decode an array that stores the first bytes of all values, then the second bytes, and so on."""
    return np.frombuffer(np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1).tobytes("F"), dtype)


def _decode_dictionary(data: bytes, dtype: np.dtype) -> np.ndarray:
    """Decode the offset of the indices, the number of distinct values, those values, and the indices."""
    indices_offset, value_count = np.frombuffer(data[:_DICTIONARY_HEADER_BYTES], "<u8").tolist()
    values = _decode_shuffled(data[_DICTIONARY_HEADER_BYTES:indices_offset], dtype)
    return values[_decode_shuffled(data[indices_offset:], np.min_scalar_type(value_count))]
