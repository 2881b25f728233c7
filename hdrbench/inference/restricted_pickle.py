"""Reading the pickled formats of `torch.save` and NumPy without importing or calling anything that a file names.

`torch.load(weights_only=True)` refuses files from before torch 1.6, pickle protocols 4 and 5, and the arguments, paths
and arrays that training scripts save beside their weights. Here such objects become empty placeholders.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

LEGACY_TORCH_MAGIC = b"\x8a\nl\xfc\x9cF"  # the first pickled value, after the protocol's header

_STORAGE_DTYPES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
# pickle rebuilds these data types by a call. The call is skipped, like the construction of every other object.
_DATA_PACKAGES = {"argparse", "collections", "copyreg", "copy_reg", "datetime", "decimal", "easydict", "fractions"}
_DATA_PACKAGES |= {"numpy", "omegaconf", "pathlib", "random", "types", "typing", "_codecs", "_random"}
_DATA_BUILTINS = {"bytearray", "bytes", "complex", "dict", "frozenset", "list", "range", "set", "slice", "xrange"}
_DATA_TORCH_NAMES = {"Size", "device", "TorchVersion"}


class RefusedCallError(pickle.UnpicklingError):
    """A pickle calls a function that is not known to build plain data. The message is the function's name."""


class Placeholder(dict[Any, Any]):
    """Stands in for an object of any class. It keeps the items of a dict subclass, and discards all other state."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __setstate__(self, state: object) -> None:
        pass

    def extend(self, items: object) -> None:
        pass


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: torch.dtype
    offset: int


@dataclass(frozen=True)
class _TensorView:
    """The position of a tensor in a storage. The storages' bytes lie outside the pickle."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]


def _create_placeholder_class(module: str, name: str) -> type[Placeholder]:
    """Return a class that pickle can instantiate as it does an ordinary object, but call only if it is a data type."""
    package = module.partition(".")[0]
    is_data_type = (
        package in _DATA_PACKAGES
        or (package in ("builtins", "__builtin__") and name in _DATA_BUILTINS)
        or (package == "torch" and name in _DATA_TORCH_NAMES)
    )

    def initialize(self: Placeholder, *arguments: object) -> None:
        if not is_data_type:
            raise RefusedCallError(f"{module}.{name}")

    return type(name, (Placeholder,), {"__init__": initialize})


class _TorchUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda storage, offset, shape, stride, *_: _TensorView(storage, offset, shape, stride)
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":  # `rebuild` can only be a result of this method
                return lambda rebuild, _, arguments, state: rebuild(*arguments)
            case "torch" | "torch.cuda", _ if name in _STORAGE_DTYPES:
                return _STORAGE_DTYPES[name]
        return _create_placeholder_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":  # the legacy format stores a module's class with its source code
            return pid[1]
        _, dtype, key, _, _, *view = pid
        self.storage_dtypes[key] = dtype
        return _Storage(key, dtype, view[0][1] if view and view[0] else 0)


def _materialize_tensors(content: Any, read_storage: Callable[[str], bytes]) -> Any:
    """Replace each `_TensorView` in the nested dicts of `content` by its tensor."""

    @cache
    def load_storage(key: str, dtype: torch.dtype) -> Tensor:
        data = bytearray(read_storage(key))
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)

    visited_ids: set[int] = set()

    def materialize(value: Any) -> Any:
        if isinstance(value, _TensorView):  # as_strided refuses a view that reaches outside its storage
            storage = load_storage(value.storage.key, value.storage.dtype)
            return storage.as_strided(value.shape, value.stride, value.storage.offset + value.offset)
        if isinstance(value, dict) and id(value) not in visited_ids:
            visited_ids.add(id(value))
            for key, item in value.items():
                value[key] = materialize(item)
        return value

    return materialize(content)


def read_torch_archive(archive: zipfile.ZipFile, pickle_name: str) -> Any:
    """Return the content of a `torch.save` zip file, whose pickle is the member `pickle_name`."""
    with archive.open(pickle_name) as file:
        content = _TorchUnpickler(file).load()
    storage_directory = pickle_name.removesuffix(".pkl")
    return _materialize_tensors(content, lambda key: archive.read(f"{storage_directory}/{key}"))


def read_legacy_torch(file: IO[bytes]) -> Any:
    """Return the content of a file that `torch.save` wrote before it used zip."""
    for _ in ("magic number", "version", "platform"):
        _TorchUnpickler(file).load()
    unpickler = _TorchUnpickler(file)
    content = unpickler.load()
    storages = {}
    for key in _TorchUnpickler(file).load():
        byte_count = int.from_bytes(file.read(8), "little") * unpickler.storage_dtypes[key].itemsize
        storages[key] = file.read(byte_count)
        if len(storages[key]) != byte_count:
            raise EOFError
    return _materialize_tensors(content, storages.pop)


class _ArrayUnpickler(pickle.Unpickler):
    _ALLOWED: Mapping[tuple[str, str], Any] = {
        ("numpy", "ndarray"): np.ndarray,
        ("numpy", "dtype"): np.dtype,
        ("_codecs", "encode"): str.encode,
        ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
        ("numpy._core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self._ALLOWED:
            raise RefusedCallError(f"{module}.{name}")
        return self._ALLOWED[module, name]


def read_array_list(file: IO[bytes]) -> dict[str, Tensor]:
    """Return the arrays of an `.npy` file that holds an array of arrays, as HDRCNN's does, keyed by position."""
    np.lib.format.read_magic(file)
    np.lib.format.read_array_header_1_0(file)
    arrays = _ArrayUnpickler(file, encoding="latin1").load()
    return {str(index): torch.from_numpy(np.array(array)) for index, array in enumerate(arrays)}
