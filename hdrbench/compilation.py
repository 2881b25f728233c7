"""The numba settings for the loops of the classical methods and of the networks' kernels."""

from collections.abc import Callable
from typing import Any, cast

import numba

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def compile_loop[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on its first call and cache the result on disk. The compiled code releases the GIL."""
    return cast("Callable[P, R]", numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def compile_for_signature[**P](signature: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Return a decorator like `compile_loop` that compiles at once, so that the first call is not slower."""
    decorator = numba.njit(signature, cache=True, nogil=True, **_OPTIONS)
    return cast("Callable[[Callable[P, None]], Callable[P, None]]", decorator)


def compile_inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` into each compiled function that calls it."""
    return cast("Callable[P, R]", numba.njit(forceinline=True, **_OPTIONS)(function))
