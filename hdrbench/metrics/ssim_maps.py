"""SSIM's local terms, their mean, and its gradient.

With the sum s = x + y and the difference d = x - y, SSIM needs four filtered images instead of five:

    luminance = 1 - 2 mean(d)^2 / (mean(s)^2 + mean(d)^2 + 2 C1)
    structure = 1 - 2 var(d) / (var(s) + var(d) + 2 C2)

Images are stacks of shape N x H x W x C: NumPy arrays, or tensors on an accelerator.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from hdrbench.metrics.backend.arrays import Array, get_namespace, is_tensor, to_float64
from hdrbench.metrics.backend.filters import correlate_separable

WINDOW_RADIUS = 5
WINDOW_SIZE = 2 * WINDOW_RADIUS + 1

_WINDOW_SIGMA = 1.5
_WINDOW = np.exp(-0.5 * (np.arange(-WINDOW_RADIUS, WINDOW_RADIUS + 1) / _WINDOW_SIGMA) ** 2)
_WINDOW /= _WINDOW.sum()
_K1, _K2 = 0.01, 0.03
# The positions at which the window fits inside the image.
_VALID = np.s_[:, WINDOW_RADIUS:-WINDOW_RADIUS, WINDOW_RADIUS:-WINDOW_RADIUS]
# Small enough for the CPU's cache, and large enough that little is spent on the overlap. Long rows read fastest.
_TILE_PIXELS, _TILE_WIDTH = 200_000, 2000
_SAMPLE_STRIDE = 8
# A variance is a difference of two squares. Where they are this many times the denominator, on average,
# float32 could move the score by 1e-5.
_MAXIMUM_CANCELLATION = 20.0


class Similarity(NamedTuple):
    """The mean similarity and, if requested, its gradients with respect to the sum and the difference."""

    mean: Array
    """N x C, in float64."""
    gradients: list[Array]


class SimilarityOptions(NamedTuple):
    """What to compute. Without the luminance term, the similarity is the structure term alone."""

    data_range: float
    with_luminance: bool
    with_gradients: bool = False


def compute_similarity(test: Array, reference: Array, options: SimilarityOptions) -> Similarity:
    """Average the similarity over each channel of each image."""
    if is_tensor(test):
        # Deciding whether float32 is precise enough would synchronize with the device.
        sums, gradients = _sum_tile(to_float64(test), to_float64(reference), options)
    else:
        sums = np.zeros((test.shape[0], test.shape[3]))
        gradients = [np.zeros(test.shape, test.dtype) for _ in range(2 if options.with_gradients else 0)]
        with np.errstate(all="ignore"):
            for tile in _iterate_tiles(*test.shape[:3]):
                tile_sums, tile_gradients = _sum_tile(test[tile], reference[tile], options)
                sums[tile[0]] += tile_sums
                for gradient, tile_gradient in zip(gradients, tile_gradients, strict=True):
                    gradient[tile] += tile_gradient
    position_count = (test.shape[1] - 2 * WINDOW_RADIUS) * (test.shape[2] - 2 * WINDOW_RADIUS)
    for gradient in gradients:
        gradient *= 1 / position_count
    return Similarity(sums / position_count, gradients)


def _sum_tile(test: Array, reference: Array, options: SimilarityOptions) -> tuple[Array, list[Array]]:
    """Sum the similarities of one tile, again in float64 if float32 is not precise enough."""
    maps = _SimilarityMaps(test, reference, options)
    sums = maps.compute_sums()
    if test.dtype == np.float32 and not (maps.is_precise_in_float32() and np.isfinite(sums).all()):
        return _sum_tile(to_float64(test), to_float64(reference), options)
    return sums, maps.compute_gradients() if options.with_gradients else []


def _iterate_tiles(image_count: int, height: int, width: int) -> Iterator[tuple[slice, ...]]:
    """Yield groups of small images, or overlapping parts of large ones, that hold each window position once."""
    group_size = max(_TILE_PIXELS // (height * width), 1)
    groups = [slice(start, start + group_size) for start in range(0, image_count, group_size)]
    tile_height = _TILE_PIXELS // min(width, _TILE_WIDTH)
    return product(groups, _split_axis(height, tile_height), _split_axis(width, _TILE_WIDTH))


def _split_axis(length: int, tile_length: int) -> list[slice]:
    overlap, tile_count = 2 * WINDOW_RADIUS, max(round(length / tile_length), 1)
    starts = [(length - overlap) * index // tile_count for index in range(tile_count + 1)]
    return [slice(start, next_start + overlap) for start, next_start in pairwise(starts)]


class _LocalMoments:
    """The windowed mean and variance of `values`, which this object takes over and overwrites."""

    def __init__(self, values: Array, options: SimilarityOptions) -> None:
        xp, data_range = get_namespace(values), options.data_range
        # Smaller squares cancel less. The limit keeps one huge pixel from making all the others huge.
        centre = 0.0 if is_tensor(values) else float(_sample(values).mean().clip(-2 * data_range, 2 * data_range))
        self.centre = centre if abs(centre) > _K2 * data_range else 0.0
        if self.centre:
            values -= self.centre
        self.centred_values = values
        self.centred_mean = _apply_window(values)
        squares = xp.multiply(values, values, out=None if options.with_gradients else values)
        self.variance = _apply_window(squares)
        self.mean_square_sample = _sample(self.variance) + 0
        self._squared_mean = xp.multiply(self.centred_mean, self.centred_mean, out=squares)
        self.variance -= self._squared_mean

    def take_squared_mean(self) -> Array:
        """Compute the square of the mean before centring, in a buffer that the caller takes over."""
        if self.centre:
            get_namespace(self.centred_mean).add(self.centred_mean, self.centre, out=self._squared_mean)
            self._squared_mean *= self._squared_mean
        return self._squared_mean

    def backpropagate(self, variance_gradient: Array, squared_mean_gradient: Array | None) -> Array:
        """Convert gradients of the variance and the squared mean, which it overwrites, to one of the values."""
        mean_gradient = variance_gradient * self.centred_mean
        if squared_mean_gradient is not None:
            squared_mean_gradient *= self.centred_mean + self.centre
            mean_gradient -= squared_mean_gradient
        # The window is symmetric, so it is its own adjoint.
        gradient = _apply_window(_zero_border(variance_gradient))
        gradient *= self.centred_values
        gradient -= _apply_window(_zero_border(mean_gradient))
        gradient *= 2
        return gradient


class _Term:
    """A map of the form 1 - 2 d / (s + d + 2 constant). It takes over the arrays `s` and `d`."""

    def __init__(self, s: Array, d: Array, constant: float) -> None:
        s += d
        s += 2 * constant
        d /= s
        d *= -2
        d += 1
        self.value, self.denominator = d, s

    def compute_gradients(self, factor: Array) -> tuple[Array, Array]:
        """Differentiate `factor * value` with respect to `s` and `d`."""
        scale = factor / self.denominator
        scaled_value = scale * self.value
        s_gradient = scale - scaled_value
        scale += scaled_value
        scale *= -1
        return s_gradient, scale


class _SimilarityMaps:
    """The terms of SSIM at every position of one tile."""

    def __init__(self, test: Array, reference: Array, options: SimilarityOptions) -> None:
        self._data_range = data_range = options.data_range
        self._sum = _LocalMoments(test + reference, options)
        self._difference = _LocalMoments(test - reference, options)
        self._structure = _Term(self._sum.variance, self._difference.variance, (_K2 * data_range) ** 2)
        self._luminance = None
        if options.with_luminance:
            squared_means = self._sum.take_squared_mean(), self._difference.take_squared_mean()
            self._luminance = _Term(*squared_means, (_K1 * data_range) ** 2)

    def compute_sums(self) -> Array:
        factors = [term.value[_VALID] for term in (self._structure, self._luminance) if term]
        subscripts = ",".join(["nhwc"] * len(factors)) + "->nwc"
        return to_float64(get_namespace(factors[0]).einsum(subscripts, *factors)).sum(1)

    def is_precise_in_float32(self) -> bool:
        """Estimate from a sample how much the rounding errors of the variances are magnified."""
        sum_squares, difference_squares = self._sum.mean_square_sample, self._difference.mean_square_sample
        variance_ratio = abs(1 - _sample(self._structure.value)) / 2
        cancellation = (difference_squares + sum_squares * variance_ratio) / abs(_sample(self._structure.denominator))
        # Far above the data range, even an edge that the sample misses can matter.
        out_of_range = sum_squares.max() / self._data_range**2
        return bool(cancellation.mean((1, 2)).max() + out_of_range < _MAXIMUM_CANCELLATION)

    def compute_gradients(self) -> list[Array]:
        """Differentiate `compute_sums` with respect to the sum and the difference of the images."""
        structure, luminance = self._structure, self._luminance
        variance_gradients = structure.compute_gradients(luminance.value if luminance else 1)
        squared_mean_gradients = luminance.compute_gradients(structure.value) if luminance else (None, None)
        return [
            self._sum.backpropagate(variance_gradients[0], squared_mean_gradients[0]),
            self._difference.backpropagate(variance_gradients[1], squared_mean_gradients[1]),
        ]


def _apply_window(stack: Array) -> Array:
    return correlate_separable(stack, _WINDOW, _WINDOW)


def _zero_border(stack: Array) -> Array:
    """Set the positions at which the window does not fit to 0, in place."""
    for border in (slice(WINDOW_RADIUS), slice(-WINDOW_RADIUS, None)):
        stack[:, border] = 0
        stack[:, :, border] = 0
    return stack


def _sample(stack: Array) -> Array:
    """Take a sparse grid of each image's valid values, which visits the channels in turn."""
    rows = stack[_VALID][:, ::_SAMPLE_STRIDE]
    return rows.reshape(*rows.shape[:2], -1)[..., ::_SAMPLE_STRIDE]
