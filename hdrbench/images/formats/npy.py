"""NumPy arrays of linear floating-point values. Pickled objects are never loaded."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from hdrbench.images.header import ImageHeader
from hdrbench.images.types import FormatError, Samples

_CHANNEL_COUNTS = (1, 3, 4)


def read_header(path: Path) -> ImageHeader:
    return build_array_header("NumPy", _map_array(path))


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    return np.array(arrange_as_image(_map_array(path)))


def arrange_as_image(array: Samples) -> Samples:
    """Return an (H, W, C) view of a float array (H, W), (H, W, C) or (C, H, W). A batch of 1 is unwrapped."""
    if array.dtype.kind != "f":
        raise FormatError(f"it holds {array.dtype} values; save linear floating-point values")
    match array.shape[1:] if array.ndim == 4 and len(array) == 1 else array.shape:
        case (_, _):
            return array[..., None]
        case (_, _, channel_count) if channel_count in _CHANNEL_COUNTS:
            return array.reshape(array.shape[-3:])
        case (channel_count, _, _) if channel_count in _CHANNEL_COUNTS:
            return np.moveaxis(array.reshape(array.shape[-3:]), 0, -1)
    raise FormatError(f"its array has shape {array.shape}; expected (H, W, 3) or (3, H, W)")


def build_array_header(format_name: str, array: Samples) -> ImageHeader:
    """Return the header of the image that `array` holds, without reading its values."""
    height, width, _ = arrange_as_image(array).shape
    return ImageHeader(format_name, width, height, 8 * array.itemsize, is_float=True)


def _map_array(path: Path) -> Samples:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (ValueError, EOFError, OverflowError, SyntaxError, TypeError, TokenError) as error:
        raise FormatError(f"it is truncated or damaged, or is not a numeric array ({error})") from None
