"""MATLAB's bicubic `imresize`. OpenCV's and torch's differ from it enough to move HDR-VDP's Q by 0.03 to 0.26."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hdrbench.metrics.backend.arrays import Array, StripIndex, cast_like, is_tensor, to_float64
from hdrbench.metrics.backend.filters import take_indices

# Output rows in one matrix product. Larger blocks spend their time on zero weights.
_BLOCK_ROWS = 8


class BandedMatrix(NamedTuple):
    """A resizing matrix in blocks of rows, without the zeros to the left and right of each block."""

    first_columns: list[int]
    blocks: Array
    """Block count x `_BLOCK_ROWS` x span."""


def resize_plane(plane: Array, shape: tuple[int, ...]) -> Array:
    """Resize to `shape` (height, width) with Keys' cubic (a = -0.5), widened when shrinking, and `symmetric` borders.

    The result may be a view of `plane`.
    """
    return ResizedPlane(plane, shape).compute_rows(...)


class ResizedPlane:
    """The result of `resize_plane`, strip by strip. An enlarged array is never held in full."""

    def __init__(self, plane: Array, shape: tuple[int, ...]) -> None:
        self._height, width = shape
        if is_tensor(plane):
            self._source = _resize_tensor_rows(_resize_tensor_rows(plane, self._height).mT, width).mT
            return
        import cv2

        # Resizing rows needs no transposition, so that pass gets the larger image.
        if self._height < len(plane):
            plane = _resize_array_rows(plane, self._height)
        if width != plane.shape[1]:
            plane = cv2.transpose(_resize_array_rows(cv2.transpose(plane), width))
        self._source = plane

    def compute_rows(self, rows: StripIndex) -> Array:
        """Return the strip `rows`, an index from `iterate_strips`."""
        if self._source.shape[-2] == self._height:
            return self._source[rows]
        return _resize_array_rows(self._source, self._height, rows)


def _resize_array_rows(plane: Array, height: int, rows: StripIndex = ...) -> Array:
    start, stop = (rows.start, rows.stop) if isinstance(rows, slice) else (0, height)
    first_columns, blocks = build_resize_matrix(len(plane), height, plane.dtype)
    first_block, end_block = start // _BLOCK_ROWS, math.ceil(stop / _BLOCK_ROWS)
    resized = np.empty((end_block - first_block, _BLOCK_ROWS, plane.shape[1]), plane.dtype)
    for index, output in enumerate(resized, first_block):
        np.matmul(blocks[index], plane[first_columns[index] :][: blocks.shape[2]], out=output)
    return resized.reshape(-1, plane.shape[1])[start - first_block * _BLOCK_ROWS :][: stop - start]


def _resize_tensor_rows(plane: Array, height: int) -> Array:
    if plane.shape[-2] == height:
        return plane
    first_columns, blocks = build_resize_matrix(plane.shape[-2], height, np.dtype(np.float64))
    window_indices = np.add.outer(first_columns, np.arange(blocks.shape[2]))
    # Neither TF32 nor autocast applies to a product in float64.
    windows = to_float64(take_indices(plane, window_indices.ravel(), -2)).unflatten(-2, window_indices.shape)
    resized = cast_like(blocks, windows) @ windows
    return cast_like(resized.flatten(-3, -2)[..., :height, :], plane)


@lru_cache(maxsize=128)
def build_resize_matrix(old_size: int, new_size: int, dtype: np.dtype) -> BandedMatrix:
    """Build the `new_size` x `old_size` resizing matrix. Its last row is repeated to fill the last block."""
    block_count = math.ceil(new_size / _BLOCK_ROWS)
    row_count = block_count * _BLOCK_ROWS
    stretch = max(old_size / new_size, 1)
    centres = (np.minimum(np.arange(row_count), new_size - 1)[:, None] + 0.5) * old_size / new_size - 0.5
    columns = np.floor(centres - 2 * stretch).astype(int) + 1 + np.arange(math.ceil(4 * stretch))
    weights = _evaluate_cubic_kernel(abs(centres - columns) / stretch)
    weights /= weights.sum(1, keepdims=True)

    columns %= 2 * old_size
    mirrored_columns = np.minimum(columns, 2 * old_size - 1 - columns).reshape(block_count, _BLOCK_ROWS, -1)
    first_columns = mirrored_columns.min((1, 2))
    span = int((mirrored_columns.max((1, 2)) - first_columns).max()) + 1
    first_columns = np.minimum(first_columns, old_size - span)
    row_offsets = span * np.arange(row_count).reshape(block_count, _BLOCK_ROWS, 1)
    flat_indices = row_offsets + mirrored_columns - first_columns[:, None, None]
    blocks = np.bincount(flat_indices.ravel(), weights.ravel(), row_count * span)
    return BandedMatrix(first_columns.tolist(), blocks.reshape(block_count, _BLOCK_ROWS, span).astype(dtype))


def _evaluate_cubic_kernel(distance: Array) -> Array:
    distance = np.minimum(distance, 2)
    inner = (1.5 * distance - 2.5) * distance * distance + 1
    outer = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return np.where(distance <= 1, inner, outer)
