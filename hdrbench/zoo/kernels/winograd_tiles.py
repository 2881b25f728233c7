"""The tiles and the transform matrices of F(4x4, 3x3), from Lavin and Gray, CVPR 2016."""

import numpy as np
from numpy.typing import NDArray

OUTPUT_TILE, INPUT_TILE = 4, 6
COEFFICIENT_COUNT = INPUT_TILE**2
_INTERPOLATION_POINTS = (0, 1, -1, 0.5, -2)  # these lose less precision than the usual 0, 1, -1, 2, -2


def count_tiles(length: int, dilation: int) -> int:
    """Return the number of tiles along `length` pixels. Each phase of a dilated convolution has its own."""
    return -(-length // (OUTPUT_TILE * dilation)) * dilation


def _build_evaluation_matrix(term_count: int) -> NDArray[np.float64]:
    """Return Toom-Cook's matrix that evaluates a polynomial at the interpolation points and at infinity."""
    return np.vstack([np.vander(_INTERPOLATION_POINTS, term_count, increasing=True), np.eye(term_count)[-1]])


# Each matrix applies to both axes of a tile. Rounding restores the exact zeros of the inverse.
INPUT_TRANSFORM = np.linalg.inv(_build_evaluation_matrix(INPUT_TILE)).round(12).T.astype(np.float32, "C")
KERNEL_TRANSFORM = _build_evaluation_matrix(3).astype(np.float32)
OUTPUT_TRANSFORM = _build_evaluation_matrix(OUTPUT_TILE).T.astype(np.float32, "C")
