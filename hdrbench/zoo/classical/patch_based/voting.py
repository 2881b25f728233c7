"""Reconstructing an image as the weighted mean of overlapping patches."""

import numpy as np
from numpy.typing import NDArray

from hdrbench.compilation import compile_loop
from hdrbench.images.types import Image
from hdrbench.zoo.classical.patch_based.patch_match import Field

type Weights = NDArray[np.float32]


class VoteAccumulator:
    """Weighted sums of patches of one source image (H, W, C). Fields must have valid matches only."""

    def __init__(self, source: Image, patch_size: int) -> None:
        self.patch_size = patch_size
        self._source = np.dstack([source, np.ones(source.shape[:2], np.float32)])  # The last channel sums the weights.
        self._sums = np.zeros_like(self._source)

    def add_forward_votes(self, field: Field, weights: Weights) -> None:
        """Add each match's source pixels at the position of its patch."""
        _add_votes(self._source, field, weights, self.patch_size, False, self._sums)

    def add_backward_votes(self, field: Field, weights: Weights) -> None:
        """Add each source patch at the position of its match, for a `field` from the source to the target."""
        _add_votes(self._source, field, weights, self.patch_size, True, self._sums)

    def get_total_weights(self) -> Weights:
        """Return the (H, W) sums of the weights of the patches that cover each pixel."""
        return self._sums[..., -1]

    def compute_mean(self) -> Image:
        """Return the weighted mean (H, W, C), which is 0 where no patch voted."""
        total_weights = np.maximum(self._sums[..., -1:], np.finfo(np.float32).tiny)
        return np.asarray(self._sums[..., :-1] / total_weights, np.float32)


@compile_loop
def _add_votes(source: Image, field: Field, weights: Weights, patch_size: int, is_backward: bool, sums: Image) -> None:
    _, width, channel_count = source.shape
    source_values, sum_values = source.reshape(-1), sums.reshape(-1)
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            weight = weights[row, column]
            if weight == 0:
                continue
            patch_pixel = row * width + column
            match_pixel = patch_pixel + field[row, column, 0] * width + field[row, column, 1]
            read_pixel, write_pixel = (patch_pixel, match_pixel) if is_backward else (match_pixel, patch_pixel)
            for patch_row in range(patch_size):
                # Unsigned indices need no check for negative values, which would prevent vectorization.
                read_start = np.uint64((read_pixel + patch_row * width) * channel_count)
                write_start = np.uint64((write_pixel + patch_row * width) * channel_count)
                for index in range(np.uint64(patch_size * channel_count)):
                    sum_values[write_start + index] += weight * source_values[read_start + index]
