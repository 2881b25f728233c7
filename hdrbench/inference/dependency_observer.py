"""Observing what a user's model reads while it is loaded and while it predicts.

Audit events give everything that Python opens, lists, imports or starts. Compiled code, such as `cv2.imread`, opens
files without an event. So `sys.monitoring` also gives the string constants of the model's own functions and the first
argument of each call that they make, and those that name a file count as read.
"""

import atexit
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any

from hdrbench.inference.dependencies import (
    ABSENT,
    Dependency,
    DependencyKind,
    FileSignature,
    compute_variable_state,
    find_module_location,
    get_file_signature,
    read_state,
)
from hdrbench.inference.module_namespace import is_bundled_file, is_library_file

UNOBSERVED_THREAD_PREFIX = "hdrbench-"
_MONITORING_TOOL_ID = 4  # 0 to 2 and 5 are reserved for debuggers, coverage, profilers and optimizers
_CLOCK_RESOLUTION_NS = 20 * 10**6  # file timestamps lag the clock by up to a scheduler tick
_MAX_PATH_LENGTH = 4096
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
_CODE_SUFFIXES = (".py", ".pyc", ".zip", ".egg", ".whl")
_EXISTENCE_CHECKS = ("exists", "isfile", "is_file")
# Thread limits differ between a worker and its parent, and change no score.
_VARIABLE_NAME = re.compile(r"(?!OMP_|\w*THREADS)[A-Z_][A-Z0-9_]+")
_UNOBSERVABLE_EVENTS = {
    "socket.connect": "opens a network connection",
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "_posixsubprocess.fork_exec"),
        "starts another process",
    ),
}

_active_observer: DependencyObserver | None = None
_handler_state = threading.local()


class DependencyObserver:
    """Collects the dependencies of all calls made in `observe`. A later call may use what an earlier one cached.

    Args:
        installed_code_prefix: The path prefix of the model's own code if that is an installed package.
    """

    def __init__(self, installed_code_prefix: str | None = None) -> None:
        self.dependencies: list[Dependency] = []
        self.ignored_files: set[Path] = set()
        """Resolved paths that the caller verifies itself, and that are left out of `dependencies`."""
        self.has_used_ignored_file = False
        """Whether the latest call used one of `ignored_files`."""
        self._installed_code_prefix = installed_code_prefix
        self._known_dependencies: set[Dependency] = set()
        self._known_modules: set[str] = set()
        self._environment, self._search_path, self._working_directory = dict(os.environ), list(sys.path), Path.cwd()
        self._start_time_ns = 0
        self._used_files: dict[tuple[DependencyKind, str], FileSignature | None] = {}
        self._created_files: set[str] = set()
        self._written_files: set[str] = set()
        self._add(DependencyKind.INTERPRETER, "python", read_state(DependencyKind.INTERPRETER, "python"))

    @contextmanager
    def observe(self, named_paths: Iterable[str] = ()) -> Iterator[None]:
        """Observe the block. `named_paths` are strings that the model is given, which may name files."""
        global _active_observer
        _install_hooks()
        self._start_time_ns = time.time_ns() - _CLOCK_RESOLUTION_NS
        self._used_files, self._created_files, self.has_used_ignored_file = {}, set(), False
        for name in named_paths:
            self._record_name(name)
        _active_observer = self
        try:
            yield
        finally:
            _active_observer = None
            self._record_modified_files()
            self._record_library_modules()

    def is_model_code(self, file_name: str) -> bool:
        """Return whether `file_name`, the `co_filename` of a function, is the user's and not a library's."""
        if self._installed_code_prefix and file_name.startswith(self._installed_code_prefix):
            return True
        return not file_name.startswith("<frozen") and not is_library_file(file_name)

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._handle_open(arguments[0], arguments[2])
        elif event == "import" and arguments[1]:  # a compiled module
            if self.is_model_code(arguments[1]):
                self._record_file(DependencyKind.FILE, arguments[1])
        elif self._is_inside_library_import():
            return
        elif event == "import":
            self._record_import(arguments[0])
        elif event in _UNOBSERVABLE_EVENTS:
            self._add(DependencyKind.UNOBSERVABLE, _UNOBSERVABLE_EVENTS[event], ABSENT)
        elif event == "os.rename":
            self._record_output(os.fsdecode(arguments[1]), is_new=True)
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            self._record_name(os.fsdecode(arguments[0] or ""))
        elif not isinstance(arguments[0], int):
            self._record_listing(os.fsdecode(arguments[0] or "."))

    def handle_function_start(self, code: CodeType) -> None:
        """Record the files and environment variables that the string constants of a user's function name."""
        for constant in _list_strings(code.co_consts):
            self._record_name(constant)
            self._record_name(os.path.join(os.path.dirname(code.co_filename), constant))  # noqa: PTH118, PTH120
            if _VARIABLE_NAME.fullmatch(constant):
                self._add(DependencyKind.VARIABLE, constant, compute_variable_state(self._environment.get(constant)))

    def handle_call(self, function: object, argument: str) -> None:
        function_name = getattr(function, "__name__", "")
        if function_name == "import_module":
            self._record_import(argument)
        elif function_name in _EXISTENCE_CHECKS:
            self._record_file(DependencyKind.NAMED_FILE, argument)
        else:
            self._record_name(argument)

    def _handle_open(self, path: Any, flags: int) -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        is_read = not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
        if is_read and name.endswith(_CODE_SUFFIXES) and self.is_model_code(name):
            if name.endswith(".pyc") and "__pycache__" in name:
                raise _BytecodeRefusedError
            self._record_file(DependencyKind.FILE, name)
            self._record_module_location(name)
        elif not is_bundled_file(name) and not self._is_inside_library_import():
            if is_read:
                self._record_file(DependencyKind.FILE, name)
            if flags & (os.O_WRONLY | os.O_RDWR):
                self._record_output(name, is_new=bool(flags & (os.O_TRUNC | os.O_EXCL)))

    def _is_inside_library_import(self) -> bool:
        """Return whether the import system, and not the model, caused the current event."""
        frame: FrameType | None = sys._getframe()
        while frame and not self.is_model_code(file_name := frame.f_code.co_filename):
            if file_name.startswith("<frozen importlib") or f"importlib{os.sep}metadata" in file_name:
                return True
            frame = frame.f_back
        return False

    def _record_import(self, module_name: str) -> None:
        """Record where a top-level module is not, since a file created there would be imported instead."""
        if not module_name.isidentifier():
            return
        for directory in sys.path:
            for candidate in (Path(directory, f"{module_name}.py"), Path(directory, module_name, "__init__.py")):
                if not is_library_file(str(candidate)) and not candidate.exists():
                    self._record_file(DependencyKind.NAMED_FILE, str(candidate))

    def _record_module_location(self, file_name: str) -> None:
        path = Path(file_name)
        module_name = path.parent.name if path.stem == "__init__" else path.stem
        if find_module_location(module_name, self._search_path) == file_name and sys.path[0] != str(path.parent):
            self._add(DependencyKind.MODULE, module_name, file_name)

    def _record_listing(self, name: str) -> None:
        if not name.startswith(_SYSTEM_DIRECTORIES) and not is_bundled_file(name):
            self._add(DependencyKind.DIRECTORY, self._anchor_path(name), read_state(DependencyKind.DIRECTORY, name))

    def _record_name(self, text: str) -> None:
        if len(text) < _MAX_PATH_LENGTH and get_file_signature(text):
            self._record_file(DependencyKind.NAMED_FILE, text)

    def _record_file(self, kind: DependencyKind, name: str) -> None:
        name, signature = self._anchor_path(name), get_file_signature(name)
        is_known = (kind, name) in self._used_files and self._used_files[kind, name] == signature
        if is_known or name.startswith(_SYSTEM_DIRECTORIES) or name in self._created_files:
            return
        if Path(name).resolve() in self.ignored_files:
            self.has_used_ignored_file = True
        elif kind is DependencyKind.FILE or name not in self._written_files:
            self._used_files[kind, name] = signature
            is_volatile = signature is not None and signature[-1] > self._start_time_ns
            self._add(kind, name, read_state(kind, name), is_volatile=is_volatile)

    def _record_output(self, name: str, *, is_new: bool) -> None:
        name = self._anchor_path(name)
        self._written_files.add(name)
        self._add(DependencyKind.OUTPUT_FILE, name, ABSENT)
        if is_new:  # what the model reads back from it is its own intermediate result
            self._created_files.add(name)

    def _record_modified_files(self) -> None:
        """Record the new state of files that changed during the call, since either state may have been read."""
        for (kind, name), signature in self._used_files.items():
            if get_file_signature(name) != signature and name not in self._written_files:
                self._add(kind, name, read_state(kind, name), is_volatile=True)

    def _record_library_modules(self) -> None:
        for module_name in sys.modules.keys() - self._known_modules:
            self._known_modules.add(module_name)
            file_name = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__", "")
            is_source = isinstance(file_name, str) and file_name.endswith(".py")
            if is_source and is_library_file(file_name) and not is_bundled_file(file_name):
                self._add(DependencyKind.LIBRARY_FILE, file_name, read_state(DependencyKind.LIBRARY_FILE, file_name))

    def _anchor_path(self, name: str) -> str:
        """Keep a relative path relative, unless the model has changed the working directory."""
        return name if os.path.isabs(name) or Path.cwd() == self._working_directory else str(Path(name).absolute())  # noqa: PTH117

    def _add(self, kind: DependencyKind, name: str, state: str, *, is_volatile: bool = False) -> None:
        if (dependency := Dependency(kind, name, state, is_volatile)) not in self._known_dependencies:
            self._known_dependencies.add(dependency)
            self.dependencies.append(dependency)


class _BytecodeRefusedError(OSError):
    """Makes the import system compile a user's source, whose cached bytecode may be out of date."""


def _list_strings(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _list_strings(constant)


def _dispatch(handler: Callable[..., None], *arguments: object) -> None:
    """Call `handler`, unless this thread is not the model's or is already in a handler, whose own I/O raises events."""
    is_unobserved = threading.current_thread().name.startswith(UNOBSERVED_THREAD_PREFIX)
    if is_unobserved or getattr(_handler_state, "is_running", False):
        return
    _handler_state.is_running = True
    try:
        with suppress(ValueError, TypeError):  # an argument that is no valid path
            handler(*arguments)
    finally:
        _handler_state.is_running = False


_AUDIT_EVENTS = frozenset(
    {"open", "import", "os.listdir", "os.scandir", "os.rename", "ctypes.dlopen", "sqlite3.connect"}
).union(_UNOBSERVABLE_EVENTS)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (observer := _active_observer) and event in _AUDIT_EVENTS:
        _dispatch(observer.handle_audit_event, event, arguments)


def _on_function_start(code: CodeType, _offset: int) -> object:
    # The result disables the event for this function, so each function costs one callback.
    if (observer := _active_observer) and observer.is_model_code(code.co_filename):
        sys.monitoring.set_local_events(_MONITORING_TOOL_ID, code, sys.monitoring.events.CALL)
        _dispatch(observer.handle_function_start, code)
    return sys.monitoring.DISABLE


def _on_call(_code: CodeType, _offset: int, function: object, first_argument: object) -> object:
    if not issubclass(type(first_argument), str | PurePath):
        return sys.monitoring.DISABLE  # for this call site, which then runs at full speed
    if observer := _active_observer:
        _dispatch(observer.handle_call, function, str(first_argument))
    return None


def _install_hooks() -> None:
    """Install the hooks once. They stay for the life of the process, and do nothing outside `observe`."""
    monitoring = sys.monitoring
    if monitoring.get_tool(_MONITORING_TOOL_ID) == __name__:
        return
    monitoring.use_tool_id(_MONITORING_TOOL_ID, __name__)
    monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.PY_START, _on_function_start)
    monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.CALL, _on_call)
    monitoring.set_events(_MONITORING_TOOL_ID, monitoring.events.PY_START)
    sys.addaudithook(_on_audit_event)
    atexit.register(monitoring.clear_tool_id, _MONITORING_TOOL_ID)  # before this module's globals are cleared
