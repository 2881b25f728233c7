"""What a user's model was observed to depend on, and whether those things are still in the observed state."""

import os
import platform
import stat
import sys
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import StrEnum
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from hdrbench.files import compute_digest, compute_file_digest

ABSENT = ""
# Timestamps are coarse, so they prove that a file is unchanged only if it was this old when it was hashed.
_MINIMUM_CACHED_AGE_NS = 2 * 10**9

type FileSignature = tuple[int, int, int, int, int]
_file_digests: dict[FileSignature, str] = {}


class DependencyKind(StrEnum):
    FILE = "file"
    """A file that was opened for reading through Python, which includes every imported source file."""
    NAMED_FILE = "named_file"
    """A file whose name the model's code holds or passes to a function, so that compiled code may have read it."""
    LIBRARY_FILE = "library_file"
    """The source of an installed module."""
    OUTPUT_FILE = "output_file"
    """A file that the model opened for writing. It has no state, and cancels a `NAMED_FILE` of the same path."""
    DIRECTORY = "directory"
    """A directory whose entries were listed."""
    VARIABLE = "variable"
    """An environment variable."""
    MODULE = "module"
    """A top-level module that was found through the `sys.path` of the process. The state is its location."""
    INTERPRETER = "interpreter"
    """The version of Python, which stands for the standard library."""
    UNOBSERVABLE = "unobservable"
    """Another process or a network connection. Its inputs are unknown, so its state never counts as current."""


class Dependency(NamedTuple):
    """One observation. The field order is the stored format."""

    kind: DependencyKind
    name: str
    """A path as the model gave it, which may be relative to the working directory, or the name of another thing."""
    state: str
    """The result of `read_state` at the time of use."""
    is_volatile: bool = False
    """Whether the file was modified during the call that used it, so that the model may have written it."""


def get_file_signature(path: str | Path) -> FileSignature | None:
    """Return the device, inode, size, modification time and change time; None unless `path` is a regular file."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path costs more than the call
    except OSError, ValueError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_file_state(path: str | Path) -> str:
    """Return the SHA-256 of a regular file, or `ABSENT`. An unchanged file is hashed once per process."""
    if (signature := get_file_signature(path)) is None:
        return ABSENT
    if digest := _file_digests.get(signature):
        return digest
    is_settled = time.time_ns() - max(signature[-2:]) > _MINIMUM_CACHED_AGE_NS
    try:
        digest = compute_file_digest(Path(path))
    except OSError:
        return ABSENT
    if is_settled and get_file_signature(path) == signature:
        _file_digests[signature] = digest
    return digest


def compute_variable_state(value: str | None) -> str:
    """Return the state of an environment variable: a digest, since its value may be a secret."""
    return ABSENT if value is None else compute_digest(value)


def find_module_location(name: str, search_path: Iterable[str]) -> str:
    """Return the file from which the top-level module `name` would be imported, or `ABSENT`."""
    spec = PathFinder.find_spec(name, list(search_path))
    return (spec and spec.origin) or ABSENT


def _read_directory_state(name: str) -> str:
    try:
        entry_names = [path.name for path in Path(name).iterdir()]
    except OSError, ValueError:
        return ABSENT
    return compute_digest(sorted(entry for entry in entry_names if not entry.startswith((".", "__pycache__"))))


def read_state(kind: DependencyKind, name: str) -> str:
    """Return the current state of a dependency, which is `ABSENT` if it does not exist."""
    match kind:
        case DependencyKind.FILE | DependencyKind.LIBRARY_FILE:
            return read_file_state(name)
        case DependencyKind.NAMED_FILE:
            # Compiled code can have read nothing from an empty file, such as a lock.
            signature = get_file_signature(name)
            return read_file_state(name) if signature and signature[2] else ABSENT
        case DependencyKind.DIRECTORY:
            return _read_directory_state(name)
        case DependencyKind.VARIABLE:
            return compute_variable_state(os.environ.get(name))
        case DependencyKind.MODULE:
            return find_module_location(name, sys.path)
        case DependencyKind.INTERPRETER:
            return platform.python_version()
        case DependencyKind.OUTPUT_FILE | DependencyKind.UNOBSERVABLE:
            return ABSENT


class DependencySet:
    """Every observation of one model, from any number of processes and runs."""

    def __init__(self, dependencies: Collection[Dependency]) -> None:
        outputs = {Path(item.name).absolute() for item in dependencies if item.kind is DependencyKind.OUTPUT_FILE}
        self.unobservable = sorted({item.name for item in dependencies if item.kind is DependencyKind.UNOBSERVABLE})
        self._states: dict[tuple[DependencyKind, str], set[str]] = defaultdict(set)
        self._stable_states: dict[tuple[DependencyKind, str], set[str]] = defaultdict(set)
        self._volatile_names = {item.name for item in dependencies if item.is_volatile}
        for kind, name, state, is_volatile in dependencies:
            is_output = kind in (DependencyKind.FILE, DependencyKind.NAMED_FILE) and Path(name).absolute() in outputs
            if is_output and kind is DependencyKind.NAMED_FILE:
                continue
            self._states[kind, name].add(state)
            if not (is_output or is_volatile):
                self._stable_states[kind, name].add(state)

    def is_current(self) -> bool:
        """Return whether the model would see exactly what it saw, so that its stored predictions are valid."""
        return not self.unobservable and all(states == {read_state(*key)} for key, states in self._states.items())

    def find_inconsistent_files(self) -> list[str]:
        """Return the input files of which the model read more than one version."""
        return sorted(
            name
            for (kind, name), states in self._stable_states.items()
            if kind is DependencyKind.FILE and len(states) > 1
        )

    def has_edited_input(self) -> bool:
        """Return whether an input differs from the observed one. Deletions and upgrades of libraries do not count."""
        for (kind, name), states in self._stable_states.items():
            may_be_output = kind is DependencyKind.NAMED_FILE and name in self._volatile_names
            if kind in (DependencyKind.LIBRARY_FILE, DependencyKind.INTERPRETER) or may_be_output:
                continue
            if (state := read_state(kind, name)) != ABSENT and states != {state}:
                return True
        return False
