"""The spatial steerable pyramid."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hdrbench.metrics.backend import correlation
from hdrbench.metrics.backend.arrays import Array, get_namespace
from hdrbench.metrics.hdr_vdp.pyramid_filters import FilterSet

type Pyramid = list[list[Array]]
"""Planes by band and orientation: the high-pass residual, the oriented bands from full size down, the base band."""


class SteerablePyramid(NamedTuple):
    """Decomposes and reconstructs planes with one set of filters. The two functions can be replaced by faster ones."""

    filters: FilterSet
    correlate: Callable[[Array, Sequence[Array]], list[Array]] = correlation.correlate
    correlate_and_decimate: Callable[[Array, Array], Array] = correlation.correlate_and_decimate

    @property
    def minimum_side(self) -> int:
        """The size of the low-pass filter."""
        return len(self.filters.lowpass)

    def count_levels(self, height: int, width: int) -> int:
        """Count how often the shorter side, halved and rounded down, still holds the low-pass filter."""
        return (min(height, width) // self.minimum_side).bit_length()

    def decompose(self, plane: Array, level_count: int) -> Pyramid:
        """Split `plane` into `level_count + 2` bands."""
        bands = [self.correlate(plane, [self.filters.first_highpass])]
        (lowpass,) = self.correlate(plane, [self.filters.first_lowpass])
        for _ in range(level_count):
            decimated = self.correlate_and_decimate(lowpass, self.filters.lowpass)
            bands.append(self.correlate(lowpass, self.filters.bands))
            lowpass = decimated
        return [*bands, [lowpass]]

    def reconstruct(self, bands: Pyramid) -> Array:
        """Synthesize a plane from its bands."""
        filters, lowpass = self.filters, bands[-1][0]
        for band in reversed(bands[1:-1]):
            upsampled = get_namespace(lowpass).zeros_like(band[0])
            upsampled[..., ::2, ::2] = lowpass
            lowpass = self._convolve(upsampled, filters.lowpass)
            for plane, kernel in zip(band, filters.bands, strict=True):
                lowpass += self._convolve(plane, kernel)
        return self._convolve(lowpass, filters.first_lowpass) + self._convolve(bands[0][0], filters.first_highpass)

    def _convolve(self, plane: Array, kernel: Array) -> Array:
        return self.correlate(plane, [np.flip(kernel).copy()])[0]
