"""The parts of a model's cache key that are known before it runs. `dependency_observer` supplies the rest."""

import ast
import glob
import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from hdrbench.catalog.weights import list_weights_files
from hdrbench.files import compute_digest
from hdrbench.inference.dependencies import read_file_state
from hdrbench.inference.module_namespace import PACKAGE_DIRECTORY, is_library_file

# The code between a scene's files and any model's prediction.
_SHARED_CODE_PATTERNS = (
    "images/**/*.py",
    "data/*.py",
    "data/calibration/**/*.py",
    "inference/**/*.py",
    "zoo/network.py",
    "zoo/module_adapter.py",
    "zoo/kernels/**/*.py",
    "zoo/layers/**/*.py",
    "video/predictor.py",
    "strips.py",
)


@cache
def _list_shared_code() -> frozenset[Path]:
    return frozenset(path for pattern in _SHARED_CODE_PATTERNS for path in PACKAGE_DIRECTORY.glob(pattern))


def _find_package_files(module_name: str) -> list[Path]:
    """Return the source of the module `module_name` as a list, which is empty unless it is one of hdrbench's."""
    package_name, *parts = module_name.split(".")
    base = PACKAGE_DIRECTORY.joinpath(*parts)
    candidates = (base.with_suffix(".py"), base / "__init__.py") if package_name == "hdrbench" and parts else ()
    return [path for path in candidates if path.is_file()]


@cache
def _list_imported_package_files(path: Path) -> list[Path]:
    names: list[str] = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return [file for name in names for file in _find_package_files(name)]


def compute_built_in_code_key(module_name: str | None) -> str:
    """Hash the code of hdrbench that a model runs.

    Args:
        module_name: The module of a built-in model, whose imports are followed. None stands for a user's model,
            which may import any network or metric.
    """
    if module_name is None:
        paths = {path for name in ("zoo", "metrics") for path in (PACKAGE_DIRECTORY / name).rglob("*.py")}
    else:
        paths, queue = set(), _find_package_files(module_name)
        while queue:
            if (path := queue.pop()) not in paths and path not in _list_shared_code():
                paths.add(path)
                queue += _list_imported_package_files(path)
    return compute_digest(sorted(map(read_file_state, paths | _list_shared_code())))


def list_checkpoint_files(weights: Path | None) -> list[Path]:
    """Return every file that the `weights` of a model stand for."""
    if weights is None:
        return []
    if weights.exists() and weights.suffix != ".index":
        return list_weights_files(weights)
    # A TensorFlow bundle is PREFIX.index and PREFIX.data-*.
    prefix = glob.escape(weights.name.removesuffix(".index"))
    return sorted(path for suffix in (".index", ".data-*") for path in weights.parent.glob(prefix + suffix))


def compute_weights_digest(weights: Path | None) -> str:
    """Return the SHA-256 of a weights file, a digest of those of several files, or "" for no weights."""
    digests = [read_file_state(path) for path in list_checkpoint_files(weights)]
    return compute_digest(digests) if len(digests) > 1 else "".join(digests)


def compute_prediction_key(paths: Iterable[Path]) -> str:
    """Return the key of a prediction that is given as files: one for a scene, or one for each image of a clip."""
    return compute_digest(*map(read_file_state, paths))


def is_user_module(module: object) -> bool:
    """Return whether `module` has a Python source file that is not a library's."""
    file_name = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file_name, str) and file_name.endswith(".py") and not is_library_file(file_name)


class ObjectDescription(NamedTuple):
    key: str
    """A digest of the object's state and of the code and globals of the user's classes and functions in it."""
    strings: list[str]
    """The strings and paths in that state."""


def describe_object(instance: object) -> ObjectDescription:
    """Describe `instance` in a way that is equal in every process. Raises what `pickle` raises for its state."""
    buffer = io.BytesIO()
    pickler = _DescribingPickler(buffer)
    pickler.dump(instance)
    return ObjectDescription(hashlib.sha256(buffer.getbuffer()).hexdigest(), sorted(pickler.strings))


class _DescribingPickler(pickle.Pickler):
    """Writes what an object consists of. The output is hashed, and never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.strings: set[str] = set()

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, set | frozenset):
            return sorted(map(repr, obj))
        if isinstance(obj, str | PurePath):
            self.strings.add(str(obj))
            # As bytes, since pickle would tell equal strings apart by whether they are one object.
            return str(obj).encode(errors="surrogatepass")
        return None

    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(obj, torch.Tensor):
            tensor_bytes = obj.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return str, (f"{obj.dtype}{obj.shape}{hashlib.sha256(tensor_bytes).hexdigest()}",)
        if isinstance(obj, CodeType):
            return str, (obj.co_code, obj.co_consts, obj.co_names)
        if isinstance(obj, staticmethod | classmethod | property):
            return str, (obj.fget if isinstance(obj, property) else obj.__func__,)
        # Contents are returned as state, which pickle writes after it has memoized the object, so that cycles end.
        if isinstance(obj, ModuleType):
            return str, (obj.__name__,), _select_members(obj) if is_user_module(obj) else None
        if not isinstance(obj, type | FunctionType) or obj.__module__ in sys.stdlib_module_names:
            return NotImplemented
        file_name = getattr(sys.modules.get(obj.__module__), "__file__", None)
        if file_name and is_library_file(file_name):
            return str, (f"{obj.__module__}.{obj.__qualname__}",)
        contents = (obj.__bases__, _select_members(obj)) if isinstance(obj, type) else _describe_function(obj)
        return str, (obj.__qualname__,), contents


def _select_members(container: type | ModuleType) -> dict[str, Any]:
    """Return the attributes of a class or module, without those that the interpreter maintains."""
    return {
        name: value
        for name, value in vars(container).items()
        if not name.startswith(("__", "_abc")) or (isinstance(value, FunctionType) and "annotate" not in name)
    }


def _describe_function(function: FunctionType) -> tuple[object, ...]:
    all_globals = function.__globals__
    used_globals = {name: all_globals[name] for name in _list_names(function.__code__) if name in all_globals}
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__code__, function.__defaults__, function.__kwdefaults__, used_globals, closure


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)
