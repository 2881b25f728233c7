"""Suppression of the messages that decoding libraries print. hdrbench raises one error that names the file instead."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

_STDERR_DESCRIPTOR = 2


@contextmanager
def suppress_decoder_output() -> Iterator[None]:
    """Discard standard output and standard error. These are process-wide, so other threads leave them unchanged."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    original_stderr = os.dup(_STDERR_DESCRIPTOR)
    try:
        with Path(os.devnull).open("w") as null_device, redirect_stdout(null_device):
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
            yield
    finally:
        os.dup2(original_stderr, _STDERR_DESCRIPTOR)
        os.close(original_stderr)
