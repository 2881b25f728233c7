"""Changing the exposure time of a gamma-encoded frame."""

import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import GAMMA


def change_exposure[T: np.floating](frame: NDArray[T], time_ratio: float) -> NDArray[T]:
    """Return `frame` as if it were exposed `time_ratio` times as long, clipped at 1."""
    result: NDArray[T] = np.minimum(frame * float(time_ratio) ** (1 / GAMMA), 1)
    return result
