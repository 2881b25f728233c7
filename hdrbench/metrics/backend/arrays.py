"""Helpers that let one formula run on NumPy arrays and on torch tensors. This module never imports torch.

A *plane* is an H x W array, or a tensor of shape ... x H x W whose leading axes are a batch. Arrays are processed in
strips of rows, so that temporaries stay in the CPU's cache. Tensors are processed at once, and remain differentiable.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from hdrbench.strips import split_rows

type Array = Any
"""A NumPy array or a torch tensor."""

type StripIndex = slice | EllipsisType

_STRIP_VALUE_COUNT = 48_000


def is_tensor(values: object) -> bool:
    """Return whether `values` is a torch tensor."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(values, torch.Tensor)


def is_on_accelerator(values: Array) -> bool:
    """Return whether `values` is a tensor outside the CPU's memory."""
    return is_tensor(values) and values.device.type != "cpu"


def get_namespace(values: Array) -> Any:
    """Return the module, `numpy` or `torch`, whose functions take `values`."""
    return sys.modules["torch"] if is_tensor(values) else np


def cast_like(values: Any, like: Array) -> Array:
    """Convert `values` to the array type, dtype and device of `like`."""
    if is_tensor(like):
        values = values if is_tensor(values) else np.array(values)
        return get_namespace(like).as_tensor(values, dtype=like.dtype, device=like.device)
    return np.asarray(values, dtype=like.dtype)


def to_float64(values: Array) -> Array:
    """Convert to float64. Apple's GPUs lack that type, so their tensors move to the CPU."""
    if is_tensor(values):
        return (values.cpu() if values.device.type == "mps" else values).double()
    return np.asarray(values, np.float64)


def to_float32(values: Array) -> Array:
    """Convert to float32."""
    return values.float() if is_tensor(values) else np.asarray(values, np.float32)


def to_contiguous(values: Array) -> Array:
    """Convert to row-major memory order."""
    return values.contiguous() if is_tensor(values) else np.ascontiguousarray(values)


def to_numpy(values: Array) -> Array:
    """Convert to a NumPy array, which shares memory with a CPU tensor."""
    return values.detach().cpu().numpy() if is_tensor(values) else values


def compute_plane_mean(plane: Array) -> Array:
    """Average each image. The result broadcasts against `plane`."""
    return plane.mean((-2, -1), keepdim=True) if is_tensor(plane) else plane.mean()


def compute_plane_maximum(plane: Array) -> Array:
    """Find the maximum of each image. The result broadcasts against `plane`."""
    return plane.amax((-2, -1), keepdim=True) if is_tensor(plane) else plane.max()


def select_per_image(condition: Array, if_true: Array, if_false: Array) -> Array:
    """Choose between two planes or numbers, with one `condition` for each image."""
    if is_tensor(condition):
        return get_namespace(condition).where(condition, if_true, if_false)
    return if_true if condition else if_false


def get_strip_height(array: Array) -> int:
    """Return the number of rows of `array` that fit in the CPU's cache with their temporaries."""
    return max(_STRIP_VALUE_COUNT // math.prod(array.shape[1:]), 1)


def iterate_strips(values: Array) -> Iterator[StripIndex]:
    """Yield indices that cover `values`: slices of rows for an array, and a single `...` for a tensor."""
    if is_tensor(values):
        yield ...
    else:
        yield from (strip.rows for strip in split_rows(len(values), get_strip_height(values)))


def map_strips(function: Callable[..., Sequence[Array]], *inputs: Array) -> list[Array]:
    """Compute `function(*inputs)` strip by strip. `function` must be pointwise and return a sequence of arrays."""
    if is_tensor(inputs[0]):
        return list(function(*inputs))
    outputs: list[Array] = []
    for rows in iterate_strips(inputs[0]):
        results = function(*(values[rows] for values in inputs))
        outputs = outputs or [np.empty((len(inputs[0]), *result.shape[1:]), result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            output[rows] = result
    return outputs
