"""Array types, and the size limit that every decoder checks before it allocates memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Image = NDArray[np.float32]
type Samples = NDArray[Any]  # (H, W) or (H, W, C), in the data type of the file
type Matrix = NDArray[np.float64]

MAX_PIXELS = 150_000_000
_CHANNELS_AT_LIMIT = 4  # An image with more channels has a proportionally lower pixel limit.


class FormatError(Exception):
    """The content of an image file is invalid or unsupported. `hdrbench.images.io` adds the path to the message."""


def check_size(height: int, width: int, channel_count: int = 3) -> None:
    """Raise FormatError if the dimensions are not positive or exceed `MAX_PIXELS`."""
    if height < 1 or width < 1:
        raise FormatError(f"its header declares a size of {width}x{height}")
    if height * width * max(channel_count, _CHANNELS_AT_LIMIT) > MAX_PIXELS * _CHANNELS_AT_LIMIT:
        raise FormatError(
            f"{width}x{height} pixels of {channel_count} channels is past the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def convert_to_rgb(samples: Samples) -> Image:
    """Return `samples` as a writable, contiguous float32 (H, W, 3) array. Grey is repeated and alpha is dropped."""
    if samples.ndim == 2:
        samples = samples[..., None]
    rgb = samples[..., :3] if samples.shape[2] >= 3 else np.repeat(samples[..., :1], 3, axis=2)
    return np.require(rgb, np.float32, ["C", "W", "E"])
