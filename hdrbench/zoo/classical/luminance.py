"""Reading and replacing a frame's luminance in float64, in strips, for the expansion operators."""

import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image
from hdrbench.strips import split_rows

type Plane = NDArray[np.float64]

_STRIP_PIXELS = 2**16
_MAX_CODE = 2**16 - 1
# The bilateral grid rounds luminance to cells, so float32 weights or codes would move pixels between cells.
_LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722])
_LINEAR_VALUES = (np.arange(_MAX_CODE + 1) / _MAX_CODE) ** GAMMA


def list_strips(image: NDArray[np.generic]) -> list[slice]:
    """Split the rows of `image` into strips whose float64 temporaries fit the CPU cache."""
    return [strip.rows for strip in split_rows(len(image), _STRIP_PIXELS // image.shape[1])]


def compute_frame_luminance(frame: Image) -> Plane:
    """Return the linear luminance (H, W) of a gamma 2.2 `frame` (H, W, 3)."""
    return np.concatenate([_linearize_codes(frame[rows]) @ _LUMINANCE_WEIGHTS for rows in list_strips(frame)])


def replace_luminance(frame: Image, luminance: Plane, new_luminance: Plane) -> Image:
    """Linearise `frame` (H, W, 3) and scale each pixel from its `luminance` to `new_luminance`, both (H, W)."""
    result = np.empty_like(frame)
    for rows in list_strips(frame):
        old = luminance[rows]
        gain = np.divide(new_luminance[rows], old, out=np.zeros_like(old), where=old > 0)
        np.multiply(_linearize_codes(frame[rows]), gain[..., None], out=result[rows], casting="same_kind")
    return result


def _linearize_codes(frame: Image) -> NDArray[np.float64]:
    return _LINEAR_VALUES[np.rint(frame * _MAX_CODE).astype(np.uint16)]
