"""Padding and small spatial filters.

Arrays use OpenCV. Tensors use no convolution or matrix product, so neither TF32 nor autocast can affect a score.
A *stack* has the shape N x H x W x C.
"""

from typing import Literal

import numpy as np

from hdrbench.metrics.backend.arrays import Array, cast_like, get_namespace, is_tensor

type PaddingMode = Literal["reflect", "symmetric", "edge"]
"""As in `numpy.pad`."""


def take_indices(values: Array, indices: Array, axis: int) -> Array:
    """Select `indices`, a NumPy array, along `axis`."""
    if is_tensor(values):
        return values.index_select(axis, get_namespace(values).as_tensor(indices, device=values.device))
    return values.take(indices, axis)


def pad_axis(values: Array, axis: int, before: int, after: int, mode: PaddingMode) -> Array:
    """Extend `axis` by `before` values at its start and `after` values at its end."""
    return take_indices(values, np.pad(np.arange(values.shape[axis]), (before, after), mode), axis)


def compute_box_mean(plane: Array, offset: float) -> Array:
    """Compute `offset` plus the mean of each 3x3 neighbourhood, with zeros outside the plane."""
    if is_tensor(plane):
        pool = get_namespace(plane).nn.functional.avg_pool2d
        return pool(plane.unsqueeze(-3), 3, stride=1, padding=1).squeeze(-3) + offset
    import cv2

    kernel = np.full(3, 1 / 3, plane.dtype)
    return cv2.sepFilter2D(plane, -1, kernel, kernel, delta=offset, borderType=cv2.BORDER_CONSTANT)


def correlate_separable(stack: Array, vertical_kernel: Array, horizontal_kernel: Array) -> Array:
    """Correlate a stack with the outer product of two kernels of odd length.

    The result has the shape of `stack`. Within a kernel's radius of an image's border it is valid only if the stack
    is 0 there.
    """
    if is_tensor(stack):
        return _correlate_axis(_correlate_axis(stack, vertical_kernel, 1), horizontal_kernel, 2)
    import cv2

    rows = stack.reshape(-1, *stack.shape[2:])
    for kernel in (horizontal_kernel[None, :], vertical_kernel[:, None]):  # faster than `sepFilter2D`
        rows = cv2.filter2D(rows, -1, cast_like(kernel, stack), borderType=cv2.BORDER_REPLICATE)
    return rows.reshape(stack.shape)


def _correlate_axis(tensor: Array, kernel: Array, axis: int) -> Array:
    radius, size = len(kernel) // 2, tensor.shape[axis]
    padded = pad_axis(tensor, axis, radius, radius, "edge")
    total = get_namespace(tensor).zeros_like(tensor)
    for start, weight in enumerate(kernel.tolist()):
        total.add_(padded.narrow(axis, start, size), alpha=weight)
    return total


def downsample_by_two(stack: Array) -> Array:
    """Average the 2x2 blocks of a stack. An odd last row or column is repeated."""
    if is_tensor(stack):
        for axis in (1, 2):  # several times as fast as `avg_pool2d` on the CPU
            if stack.shape[axis] % 2:
                stack = get_namespace(stack).cat([stack, stack.narrow(axis, -1, 1)], axis)
            even, odd = stack.unflatten(axis, (-1, 2)).unbind(axis + 1)
            stack = even + odd
        return stack.mul_(0.25)
    import cv2

    count, height, width, channel_count = stack.shape
    if height % 2 or width % 2:
        stack = np.pad(stack, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "edge")
    rows = stack.reshape(-1, *stack.shape[2:])
    halved = cv2.resize(rows, (rows.shape[1] // 2, rows.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return halved.reshape(count, -1, halved.shape[1], channel_count)
