"""PyTorch's checkpoint format: a zip file holding one pickle and the raw storage of each tensor."""

import collections
import io
import pickle
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, write_atomically

MAX_BYTES = 4 << 30
_STORAGE_DTYPES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# Classes that Lightning saves beside the weights. None is imported or called: each becomes a `_Placeholder`.
_IGNORED_CLASSES = re.compile(
    r"(pytorch_lightning|lightning|lightning_fabric|omegaconf|torch\.optim)(\.\w+)* \w+"
    r"|pathlib(\._local)? \w*Path|argparse Namespace|datetime \w+|collections (defaultdict|Counter)"
    r"|numpy (dtype|ndarray)|numpy\._?core\.multiarray (scalar|_reconstruct)|_codecs encode"
    r"|torch (device|Size|float\d+|int\d+)|(__builtin__|builtins) (set|frozenset|dict|list|int|float)"
)


class Checkpoint(NamedTuple):
    """The entries `state_dict`, `hyper_parameters` and, if present, `training_metadata` of a Lightning checkpoint."""

    tensors: dict[str, np.ndarray]
    hyperparameters: dict[str, Any]
    training_metadata: Any


class _Placeholder(dict):
    """Replaces an instance of an ignored class. It keeps dictionary items and discards all other state."""

    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __setstate__(self, _: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    # NumPy checks that the view stays inside the buffer.
    byte_strides = tuple(stride * storage.itemsize for stride in strides)
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, prefix: str) -> None:
        super().__init__(io.BytesIO(archive.read(f"{prefix}data.pkl")))
        self.archive, self.prefix = archive, prefix
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        # Fresh functions and classes, because a pickle can set attributes on whatever it is given.
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _rebuild_tensor(*arguments)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if _IGNORED_CLASSES.fullmatch(f"{module} {name}"):
            return type("Placeholder", (_Placeholder,), {})
        raise SparcError(f"its pickle refers to {module}.{name}, which is not allowed in an Iceberg checkpoint")

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, *_ = pid
        if dtype not in _STORAGE_DTYPES.values():
            raise SparcError("it holds a tensor of an unknown type")
        if key not in self.storages:
            self.storages[key] = np.frombuffer(self.archive.read(f"{self.prefix}data/{key}"), dtype)
        return self.storages[key]


def read_checkpoint(path: PathLike) -> Checkpoint:
    """Read a Lightning checkpoint without executing any code from it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise SparcError(f"it unpacks to more than {MAX_BYTES >> 30} GB")
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            content = _RestrictedUnpickler(archive, name.removesuffix("data.pkl")).load()
        if not {"state_dict", "hyper_parameters"} <= content.keys():
            raise SparcError("it lacks the state_dict and hyper_parameters of a Lightning checkpoint")
        return Checkpoint(
            dict(content["state_dict"]), dict(content["hyper_parameters"]), content.get("training_metadata")
        )
    except SparcError as error:
        raise SparcError(f"Cannot convert {path}: {error}.") from None
    except OSError as error:
        raise SparcError(f"Cannot read {path}: {error.strerror}.") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise SparcError(f"Cannot convert {path}: it is truncated, damaged or not a PyTorch checkpoint.") from error


def write_checkpoint(path: PathLike, content: dict[str, Any]) -> None:
    """Write nested dictionaries of plain values and NumPy arrays as `torch.save` would."""
    storages: list[np.ndarray] = []
    pickled = b"".join([pickle.PROTO, b"\x02", *_encode_opcodes(content, storages), pickle.STOP])
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        for key, storage in enumerate(storages):
            archive.writestr(f"archive/data/{key}", storage.tobytes())
        archive.writestr("archive/version", "3\n")


def _encode_opcodes(value: Any, storages: list[np.ndarray]) -> Iterator[bytes]:
    """Yield the pickle opcodes of `value`, and append its arrays to `storages`.

    The `pickle` module cannot be used, because it refers to PyTorch's functions only if it can import them.
    """
    if isinstance(value, dict):
        yield pickle.EMPTY_DICT + pickle.MARK
        for item in value.items():
            for part in item:
                yield from _encode_opcodes(part, storages)
        yield pickle.SETITEMS
    elif isinstance(value, np.ndarray):
        storages.append(array := np.ascontiguousarray(value))
        storage_class = next(name for name, dtype in _STORAGE_DTYPES.items() if np.dtype(dtype) == array.dtype)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        yield b"ctorch._utils\n_rebuild_tensor_v2\n" + pickle.MARK + pickle.MARK
        yield from _encode_opcodes("storage", storages)
        yield f"ctorch\n{storage_class}\n".encode()
        for part in (str(len(storages) - 1), "cpu", array.size):
            yield from _encode_opcodes(part, storages)
        yield pickle.TUPLE + pickle.BINPERSID
        for part in (0, array.shape, strides, False):
            yield from _encode_opcodes(part, storages)
        yield (b"ccollections\nOrderedDict\n" + pickle.EMPTY_TUPLE + pickle.REDUCE + pickle.TUPLE + pickle.REDUCE)
    elif isinstance(value, str):
        yield pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    else:
        yield pickle.dumps(value, protocol=2)[2:-1]
