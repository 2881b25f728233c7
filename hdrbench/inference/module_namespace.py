"""A private `sys.modules` and `sys.path` for each user's model, so that two models can both have a `utils.py`."""

import builtins
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

PACKAGE_DIRECTORY = Path(__file__).parents[1]
ENTRY_MODULE_PREFIX = "_hdrbench_"
_STANDARD_LIBRARY_DIRECTORY = Path(os.__file__).parent
_INSTALLATION_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})
_MAX_CACHED_FILE_COUNT = 2**14
_SHARED_MODULE_NAMES = sys.stdlib_module_names | {"hdrbench", "__main__", "__mp_main__"}

_activation_lock = threading.RLock()
_active_namespace: ModuleNamespace | None = None


def is_installed(path: Path) -> bool:
    """Return whether `path` is in a directory of installed packages, such as `site-packages`."""
    if not _INSTALLATION_DIRECTORY_NAMES.isdisjoint(path.parts):
        return True
    return any(path.is_relative_to(root) and _has_distributions(root) for root in sys.path if root)


@cache
def _has_distributions(directory: str) -> bool:
    return any(Path(directory).glob("*.dist-info"))


@lru_cache(maxsize=_MAX_CACHED_FILE_COUNT)
def is_bundled_file(file_name: str) -> bool:
    """Return whether the file belongs to hdrbench or to the standard library."""
    path = Path(file_name)
    if path.is_relative_to(_STANDARD_LIBRARY_DIRECTORY):
        return _INSTALLATION_DIRECTORY_NAMES.isdisjoint(path.parts)
    return path.is_relative_to(PACKAGE_DIRECTORY)


@lru_cache(maxsize=_MAX_CACHED_FILE_COUNT)
def is_library_file(file_name: str) -> bool:
    """Return whether the file belongs to hdrbench, the standard library or an installed package."""
    return is_bundled_file(file_name) or is_installed(Path(file_name))


def get_module_location(module: object) -> str | None:
    """Return the source file of `module`, or the first directory of a namespace package; None if it has neither."""
    attributes = getattr(module, "__dict__", {})  # getattr would run the code of a lazy module
    if isinstance(file_name := attributes.get("__file__"), str):
        return file_name
    return next(iter(attributes.get("__path__", ())), None)


def get_active_namespace() -> ModuleNamespace | None:
    return _active_namespace


class ModuleNamespace:
    """The modules of one loaded model. Libraries are shared with the rest of the process, and users' code is not.

    Args:
        directories: Searched before `sys.path`, as the directory of a script is.
        owner: Identifies the model that the namespace is for.
    """

    def __init__(self, directories: Sequence[Path], owner: object = None) -> None:
        self.directories, self.owner = list(directories), owner
        self._search_path = [*map(str, directories), *sys.path]
        self._modules: dict[str, ModuleType] = {}
        self._is_own_module: dict[str, bool] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}
        importlib.invalidate_caches()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make imports resolve in this namespace until the block ends. Other namespaces wait for that."""
        global _active_namespace
        with _activation_lock:
            if _active_namespace is self:
                yield
                return
            outer_namespace, outer_path, outer_modules = _active_namespace, list(sys.path), self._remove_user_modules()
            sys.modules.update(self._modules)
            sys.path[:] = self._search_path
            if _SourceFinder not in sys.meta_path:
                sys.meta_path.insert(sys.meta_path.index(PathFinder), _SourceFinder)
            _active_namespace = self
            try:
                yield
            finally:
                _active_namespace = outer_namespace
                self._modules, self._search_path = self._remove_user_modules(), list(sys.path)
                sys.modules.update(outer_modules)
                sys.path[:] = outer_path

    def import_file(self, path: Path, module_name: str) -> ModuleType:
        """Execute the source file `path` once, as the module `module_name`. The namespace must be active."""
        module = sys.modules.get(module_name)
        if module is None or vars(module).get("__builtins__") is not self._builtins:
            loader = _SourceLoader(module_name, str(path))
            spec = ModuleSpec(module_name, loader, origin=str(path))
            spec.has_location = True
            module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
            try:
                loader.exec_module(module)
            except BaseException:
                del sys.modules[module_name]
                raise
        return module

    def _import(self, *arguments: Any, **keywords: Any) -> ModuleType:
        """`__import__` for this namespace's modules. It serves a `forward` that a training loop calls directly."""
        if _active_namespace is self:  # without the lock, which a model's own threads would wait for forever
            return builtins.__import__(*arguments, **keywords)
        with self.activate():
            return builtins.__import__(*arguments, **keywords)

    def _remove_user_modules(self) -> dict[str, ModuleType]:
        """Take the modules that are not shared out of `sys.modules`, and return them."""
        names = list(sys.modules)
        packages = {name for name in names if "." not in name and not self._is_shared(name)}
        modules = {name: sys.modules[name] for name in names if name.partition(".")[0] in packages}
        # A compiled package cannot be imported twice, so it is shared unless it is beside the model.
        compiled_packages = {name.partition(".")[0] for name, module in modules.items() if _is_extension(module)}
        shared_packages = {name for name in compiled_packages if not self._provides_module(name)}
        return {name: sys.modules.pop(name) for name in modules if name.partition(".")[0] not in shared_packages}

    def _is_shared(self, name: str) -> bool:
        if name in _SHARED_MODULE_NAMES or name.startswith(ENTRY_MODULE_PREFIX):
            return True
        location = get_module_location(sys.modules[name])
        return location is None or (is_library_file(location) and not self._provides_module(name))

    def _provides_module(self, name: str) -> bool:
        """Return whether one of `directories` has a top-level module `name`, which takes precedence over a library."""
        if name not in self._is_own_module:
            spec = PathFinder.find_spec(name, list(map(str, self.directories)))
            self._is_own_module[name] = spec is not None and spec.has_location
        return self._is_own_module[name]


def _is_extension(module: ModuleType) -> bool:
    return isinstance(getattr(module, "__dict__", {}).get("__loader__"), ExtensionFileLoader)


class _SourceLoader(SourceFileLoader):
    """Compiles the source each time. Cached bytecode outlives an edit within a second that keeps the file's size."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        if _active_namespace:
            vars(module)["__builtins__"] = _active_namespace._builtins
        super().exec_module(module)


class _SourceFinder:
    """`PathFinder`, with `_SourceLoader` for users' modules while a namespace is active."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if _active_namespace is None:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and not is_library_file(spec.loader.path):
            spec.loader = _SourceLoader(name, spec.loader.path)
        return spec
