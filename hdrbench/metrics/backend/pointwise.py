"""Pointwise primitives on planes. Arrays use OpenCV, whose log and exp are four times as fast as NumPy's on AVX2."""

import math
from collections.abc import Sequence

import numpy as np

from hdrbench.metrics.backend.arrays import Array, cast_like, get_namespace, is_tensor, to_float64

# Just above float32's subnormal range, in which arithmetic is slow.
_SMALLEST_POWER = 1e-36
# cv2.LUT needs an entry for every uint16 index.
_OPENCV_TABLE_SIZE = 2**16


def clamp_below(values: Array, minimum: float) -> Array:
    """Compute max(values, minimum). NumPy's two-sided `clip` is three times as fast as its `maximum`."""
    return values.clip(minimum, math.inf)


def compute_log(plane: Array) -> Array:
    """Compute the natural logarithm of a positive plane."""
    if is_tensor(plane):
        return plane.log()
    import cv2

    return cv2.log(plane)


def compute_exp(plane: Array) -> Array:
    """Compute the exponential of a plane."""
    if is_tensor(plane):
        return plane.exp()
    import cv2

    return cv2.exp(plane)


def compute_power(plane: Array, exponent: float) -> Array:
    """Compute `plane ** exponent` for a positive plane."""
    if is_tensor(plane):
        return plane**exponent
    import cv2

    result: Array = cv2.log(plane)
    result *= exponent
    return cv2.exp(result, result)


def compute_clamped_power(plane: Array, exponent: float) -> Array:
    """Compute `plane ** exponent` for a positive exponent. Values up to 0 give at most 1e-28, with gradient 0."""
    return compute_power(clamp_below(plane, _SMALLEST_POWER ** (1 / max(exponent, 1))), exponent)


def compute_root(values: Array, exponent: float) -> Array:
    """Compute `max(values, 0) ** exponent` exactly, with a gradient of 0 in place of infinity at 0."""
    where, is_zero = get_namespace(values).where, values <= 0
    return where(is_zero, 0, where(is_zero, 1, values) ** exponent)


def add_scaled(total: Array, plane: Array, weight: float) -> Array:
    """Compute `total + weight * plane`. An array `total` must be contiguous, and is overwritten."""
    if is_tensor(total):
        return total.add(plane, alpha=weight)
    import cv2

    return cv2.scaleAdd(plane, weight, total, total)


def compute_weighted_sum(planes: Sequence[Array], weights: Sequence[float]) -> Array:
    """Sum `planes` with `weights`. This avoids a matrix product, which a GPU may round to TF32."""
    total = planes[0] * float(weights[0])
    for plane, weight in zip(planes[1:], weights[1:], strict=True):
        total = add_scaled(total, plane, float(weight))
    return total


def compute_plane_sum(plane: Array) -> Array:
    """Sum each image. The result is float64 and has the batch's shape."""
    return to_float64(plane.sum((-2, -1)))


def compute_plane_dot(first: Array, second: Array) -> Array:
    """Sum the products of each pair of images. The result is float64 and has the batch's shape."""
    if is_tensor(first):
        return compute_plane_sum(first * second)
    return to_float64(np.vecdot(first, second).sum())


def compute_maximum_distance(first: Array, second: Array) -> Array:
    """Find the largest absolute difference of each pair of images. The result broadcasts against the planes."""
    if is_tensor(first):
        return abs(first - second).amax((-2, -1), keepdim=True)
    import cv2

    return cv2.norm(first, second, cv2.NORM_INF)


def interpolate_linearly(positions: Array, knots: Sequence[float], values: Sequence[float]) -> Array:
    """A differentiable `numpy.interp` for a few knots, as a sum of ramps."""
    result: Array = values[0]
    for index in range(len(knots) - 1):
        width, rise = knots[index + 1] - knots[index], values[index + 1] - values[index]
        result = result + (positions - knots[index]).clip(0, width) * (rise / width)
    return result


class LookupTable:
    """Linear interpolation among `samples` at even steps from `first` to `last`, and constant outside.

    The table has the array type, dtype and device of `like`.
    """

    def __init__(self, samples: Array, first: float, last: float, like: Array) -> None:
        self._first, self._sample_count = first, len(samples)
        self._steps_per_unit = (len(samples) - 1) / (last - first)
        size = len(samples) if is_tensor(like) else _OPENCV_TABLE_SIZE
        table = np.zeros((2, size), np.float32 if like.itemsize == 4 else np.float64)
        table[0, : len(samples)], table[1, : len(samples) - 1] = samples, np.diff(samples)
        self._samples, self._slopes = cast_like(table, like)

    def interpolate(self, plane: Array, offset: Array = 0.0) -> Array:
        """Evaluate the table at `plane + offset`, where `offset` has one value for each image."""
        position = plane + (offset - self._first)
        position *= self._steps_per_unit
        position = position.clip(0, self._sample_count - 1)
        index = get_namespace(plane).floor(position)
        position -= index
        samples, slopes = self._gather(index)
        position *= slopes
        position += samples
        return position

    def _gather(self, index: Array) -> tuple[Array, Array]:
        if is_tensor(index):
            index = index.detach().nan_to_num().long()  # NaN must reach the score, not become an invalid index
            return self._samples[index], self._slopes[index]
        import cv2

        index = index.astype(np.uint16)
        return cv2.LUT(index, self._samples), cv2.LUT(index, self._slopes)
