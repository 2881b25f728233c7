"""Setting up the processes that do the work."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_PARENT_POLL_SECONDS = 0.25
_WORKER_OOM_SCORE_ADJUSTMENT = 800
_USER_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_LIBRARY_THREAD_VARIABLES = (*_USER_THREAD_VARIABLES, "OPENCV_FOR_THREADS_NUM", "OPENIMAGEIO_THREADS")


def get_thread_limit(threads: int | None = None) -> int:
    """Return the number of CPU threads that a command may use in total, over all of its processes.

    Args:
        threads: The value of `--threads`, which takes precedence. By default the limit is the smallest of
            `OMP_NUM_THREADS`, `MKL_NUM_THREADS`, the size of the affinity mask and the cgroup's CPU quota.
    """
    import joblib

    if threads is not None:
        return threads
    # OMP_NUM_THREADS may be a list, whose first item is for the outermost parallel region.
    values = [os.environ.get(name, "").partition(",")[0].strip() for name in _USER_THREAD_VARIABLES]
    user_limits = [int(value) for value in values if value.isdecimal() and int(value) > 0]
    return min([int(joblib.cpu_count()), *user_limits])


def build_thread_environment(thread_count: int) -> dict[str, str]:
    """Return the environment variables that limit the numerical libraries of a new process to `thread_count`."""
    environment = dict.fromkeys(_LIBRARY_THREAD_VARIABLES, str(thread_count))
    # A thread that spins while it waits takes the core from the thread that it waits for, if the machine is busy.
    return environment | {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}


def limit_threads(threads: int | None = None) -> int:
    """Limit this process and its children to `get_thread_limit(threads)` threads, and return that limit.

    This changes the whole process, so only commands call it. They do so before they import torch or OpenCV,
    which read the limit when they are imported.
    """
    import threadpoolctl

    thread_count = get_thread_limit(threads)
    os.environ.update(build_thread_environment(thread_count))
    threadpoolctl.threadpool_limits(thread_count, user_api="openmp")
    return thread_count


def retain_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps each one, and page faults take a third of a network's time.

    Large tensors also get huge pages, if torch has not allocated any yet. This changes the whole process, so only
    hdrbench's own processes call it.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Have glibc return its free pages to the system, including those between blocks that are in use."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def defer_keyboard_interrupt() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, for library code that would swallow the exception."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()
    previous_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupted.is_set():
            signal.raise_signal(signal.SIGINT)


def wait_for_process_exit(pid: int) -> None:
    """Return when the process `pid` has ended. `os.getppid` cannot tell, since on Windows it never changes."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)


def initialize_worker(parent_pid: int, thread_count: int) -> None:
    """Set up a worker process: it leaves Ctrl-C to its parent, and exits with it even if the parent is killed."""
    from joblib.externals.loky import process_executor

    def exit_with_parent() -> None:
        wait_for_process_exit(parent_pid)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, name="hdrbench-parent-monitor", daemon=True).start()
    os.dup2(2, 1)  # standard output is for results, whatever a model prints
    os.environ.update(build_thread_environment(thread_count))
    retain_freed_memory()
    # loky restarts a worker that has grown by 300 MB, taking that for a leak. Ours grow by loading models.
    vars(process_executor)["_MAX_MEMORY_LEAK_SIZE"] = sys.maxsize
    with suppress(OSError):  # when memory runs out, Linux is to kill this process and not the run
        Path("/proc/self/oom_score_adj").write_text(str(_WORKER_OOM_SCORE_ADJUSTMENT))


def map_in_workers(tasks: Iterable[Any], jobs: int) -> Iterator[Any]:
    """Run `joblib.delayed` calls in `jobs` processes, which share the thread limit, and yield the results in order."""
    import joblib

    thread_count = max(1, get_thread_limit() // jobs)
    with joblib.parallel_config("loky", inner_max_num_threads=thread_count):
        parallel = joblib.Parallel(
            jobs, return_as="generator", initializer=initialize_worker, initargs=(os.getpid(), thread_count)
        )
    yield from parallel(tasks)
