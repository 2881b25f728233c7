"""The sampling step of a deformable convolution. Arrays are C-contiguous."""

import numpy as np

from hdrbench.compilation import compile_for_signature
from hdrbench.zoo.kernels.conditions import LANE_COUNT
from hdrbench.zoo.kernels.loops.vectors import Array, load, store

SAMPLING_BORDER = 2
"""The rows and columns of zeros that `sample_taps` needs around an image."""


@compile_for_signature("void(f4[:, :, ::1], f4[:, :, ::1], i8, i8, f4[::1])")
def sample_taps(image: Array, offsets: Array, first_row: int, channel_count: int, samples: Array) -> None:
    """Write the bilinear samples of a deformable 3x3 convolution to `samples`.

    Args:
        image: (H, W, C) with a border of `SAMPLING_BORDER` zeros on each side. C is a multiple of `LANE_COUNT`.
        offsets: (rows, W, 18): the row offset and the column offset of each tap.
        first_row: The image row of `offsets[0]`.
        channel_count: How many of the C channels are sampled.
        samples: The flattened output (rows, W, 9, channel_count), and `LANE_COUNT` more values that are overwritten.
    """
    last_top, last_left = image.shape[0] - 2, image.shape[1] - 2
    position = 0
    for row in range(offsets.shape[0]):
        for column in range(offsets.shape[1]):
            for tap_row in range(3):
                for tap_column in range(3):
                    tap = 3 * tap_row + tap_column
                    row_offset, column_offset = offsets[row, column, 2 * tap], offsets[row, column, 2 * tap + 1]
                    row_step, column_step = np.floor(row_offset), np.floor(column_offset)
                    down, right = row_offset - row_step, column_offset - column_step
                    # A tap outside the image is clamped to where all four neighbours are zeros of the border.
                    top = min(max(first_row + row + tap_row - 1 + SAMPLING_BORDER + int(row_step), 0), last_top)
                    left = min(max(column + tap_column - 1 + SAMPLING_BORDER + int(column_step), 0), last_left)
                    for channel in range(0, channel_count, LANE_COUNT):
                        upper = load(image, (top, left, channel), LANE_COUNT)
                        upper += right * (load(image, (top, left + 1, channel), LANE_COUNT) - upper)
                        lower = load(image, (top + 1, left, channel), LANE_COUNT)
                        lower += right * (load(image, (top + 1, left + 1, channel), LANE_COUNT) - lower)
                        store(samples, (position + channel,), upper + down * (lower - upper))
                    position += channel_count
