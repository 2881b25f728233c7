"""Resizing by the rules of MATLAB's `imresize`, and the padding of images that are too small for a pyramid."""

import math

import numpy as np
from scipy.sparse import csr_array

from hdrbench.data.scene import Frames
from hdrbench.images.types import Image

MIN_SIDE = 36
"""Sen's coarsest scale has a shorter side of 35 pixels. Both methods mirror-pad smaller images to this size."""

_LANCZOS_RADIUS = 3


def pad_to_minimum_size(frames: Frames) -> Frames:
    """Mirror the bottom and right borders of `frames` (F, H, W, 3) until both sides are at least `MIN_SIDE`."""
    bottom, right = (max(MIN_SIDE - side, 0) for side in frames.shape[1:3])
    return np.pad(frames, ((0, 0), (0, bottom), (0, right), (0, 0)), "symmetric")


def scale_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """Return the height and width that `imresize` gives for `scale`."""
    return math.ceil(size[0] * scale), math.ceil(size[1] * scale)


def resize_lanczos(image: Image, size: tuple[int, int], scale: float | None = None) -> Image:
    """Resize with an antialiased Lanczos-3 kernel and mirrored borders, and clamp the result to [0, 1].

    Args:
        image: (H, W, C) values in [0, 1].
        size: The result's height and width.
        scale: The factor by which positions are mapped. By default it is the ratio of the sizes along each axis.
    """
    if size == image.shape[:2] and scale in (None, 1):
        return image
    for length in size:  # Each pass resizes the first axis and then swaps the two.
        matrix = _build_lanczos_matrix(len(image), length, scale or length / len(image))
        image = (matrix @ image.reshape(len(image), -1)).reshape(length, *image.shape[1:]).swapaxes(0, 1)
    return np.ascontiguousarray(image.clip(0, 1))


def _build_lanczos_matrix(
    input_length: int, output_length: int, scale: float
) -> csr_array[np.float32, tuple[int, int]]:
    stretch = max(1 / scale, 1)
    centres = (np.arange(output_length)[:, None] + 0.5) / scale - 0.5
    tap_count = math.ceil(2 * _LANCZOS_RADIUS * stretch) + 1
    indices = np.floor(centres - _LANCZOS_RADIUS * stretch).astype(np.intp) + 1 + np.arange(tap_count)
    offsets = (indices - centres) / stretch
    weights = np.sinc(offsets) * np.sinc(offsets / _LANCZOS_RADIUS) * (np.abs(offsets) < _LANCZOS_RADIUS)
    weights /= weights.sum(1, keepdims=True)
    wrapped = indices % (2 * input_length)
    mirrored = np.minimum(wrapped, 2 * input_length - 1 - wrapped)
    rows = np.repeat(np.arange(output_length), tap_count)
    return csr_array((weights.astype(np.float32).ravel(), (rows, mirrored.ravel())), (output_length, input_length))
