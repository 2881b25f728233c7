"""Calling a `Worker` in a supervised process. It runs one call at a time, so a crash or timeout identifies its job."""

import atexit
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from joblib.externals import loky

from hdrbench.evaluation.jobs import OUT_OF_MEMORY_ADVICE, JobError, RunContext
from hdrbench.evaluation.worker import Worker
from hdrbench.processes import build_thread_environment, initialize_worker

_EXIT_TIMEOUT_SECONDS = 5
_DISPATCH_POLL_SECONDS = 0.001

_worker: Worker  # set in a worker process by _start_worker


class RunCancelledError(Exception):
    """The worker was closed because its run has ended."""


class InProcessWorker:
    """A `Worker` in the calling process, without a timeout or protection from a crash."""

    def __init__(self, context: RunContext, thread_count: int) -> None:
        self.registered_names: set[str] = set()
        """The model sources that the worker has received."""
        self._context, self._thread_count = context, thread_count
        self._worker: Worker | None = None

    @property
    def is_started(self) -> bool:
        return self._worker is not None

    def call[T](self, method: Callable[..., T], *arguments: object, timeout: float) -> T:
        """Return `method(worker, *arguments)`, where `method` is a method of `Worker`."""
        self._worker = self._worker or Worker(self._context)
        return method(self._worker, *arguments)

    def close(self) -> None:
        self._worker = None


class WorkerProcess(InProcessWorker):
    """A `Worker` in a child process, which starts on the first call and is replaced if it dies or times out."""

    def __init__(self, context: RunContext, thread_count: int) -> None:
        super().__init__(context, thread_count)
        self._executor: loky.ProcessPoolExecutor | None = None
        self._latest_call: Future[Any] | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    @property
    def is_started(self) -> bool:
        return self._executor is not None

    def call[T](self, method: Callable[..., T], *arguments: object, timeout: float) -> T:
        """Raises JobError if the process dies or takes over `timeout` seconds, and RunCancelledError once closed."""
        try:
            future = self._submit(method, arguments)
            # Unlike result(), this raises TimeoutError only for the wait, and not for an error of the call.
            error = future.exception(timeout)
        except TimeoutError:
            reason = f"no result after {timeout:g} s; allow more with --timeout"
        except loky.BrokenProcessPool:
            reason = "its process died between two scenes"
        else:
            if not isinstance(error, loky.BrokenProcessPool):
                result: T = future.result()
                return result
            reason = f"its process died. If it ran out of memory: {OUT_OF_MEMORY_ADVICE}"
        self._kill_process()
        raise RunCancelledError if self._is_closed else JobError(reason)

    def close(self) -> None:
        """End the process. Another thread may call this to cancel a call."""
        with self._lock:
            self._is_closed = True
            if self._executor and self._latest_call and self._latest_call.done():
                with suppress(TimeoutError, loky.BrokenProcessPool):
                    self._executor.submit(_exit_worker).exception(_EXIT_TIMEOUT_SECONDS)
            self._kill_process()

    def _submit(self, method: Callable[..., Any], arguments: tuple[object, ...]) -> Future[Any]:
        with self._lock:
            if self._is_closed:
                raise RunCancelledError
            self._executor = self._executor or self._create_executor()
            future: Future[Any] = self._executor.submit(_call_worker, method, *arguments)
            self._latest_call = future
            return future

    def _create_executor(self) -> loky.ProcessPoolExecutor:
        multiprocessing.current_process().daemon = False  # Dask's workers are daemons, which may have no children
        return loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=_start_worker,
            initargs=(os.getpid(), self._thread_count, self._context),
            env=build_thread_environment(self._thread_count),
        )

    def _kill_process(self) -> None:
        with self._lock:
            executor, self._executor, self.registered_names = self._executor, None, set()
            # loky's manager thread crashes if it is shut down with a call that it has not yet dispatched.
            while (call := self._latest_call) and not (call.running() or call.done()):
                time.sleep(_DISPATCH_POLL_SECONDS)
            if executor:
                executor.shutdown(kill_workers=True)


def _start_worker(parent_pid: int, thread_count: int, context: RunContext) -> None:
    global _worker
    initialize_worker(parent_pid, thread_count)
    # On a cluster, the parent is a Dask worker, whose directory and search path are not the caller's.
    with suppress(OSError):
        os.chdir(context.working_directory)
    sys.path[:] = dict.fromkeys([*context.search_path, *sys.path])
    _worker = Worker(context)


def _exit_worker() -> None:
    """Let models and libraries release what they hold, without the interpreter's slow teardown."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def _call_worker(method: Callable[..., Any], *arguments: object) -> Any:
    return method(_worker, *arguments)
