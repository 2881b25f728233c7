"""Subsampling for statistics that do not need every pixel."""

import math

import numpy as np

from hdrbench.images.types import Image

_SAMPLE_COUNT = 2**15


def sample_pixels(image: Image) -> Image:
    """Return a copy of at most about 32,768 pixels of `image` (H, W, 3), on a regular grid, as (h, w, 3)."""
    stride = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / _SAMPLE_COUNT))
    return np.array(image[::stride, ::stride])
