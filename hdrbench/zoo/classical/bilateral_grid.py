"""A cross-bilateral filter on a grid (Chen, Paris and Durand, 2007): splat, blur and slice."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hdrbench.zoo.classical.luminance import Plane, list_strips

type Grid = NDArray[np.float64]

_PADDING = 1  # empty cells on each side, so that the blur does not wrap around
_NEIGHBOUR_WEIGHT = math.exp(-0.5)  # a Gaussian with a sigma of one cell


@dataclass(frozen=True)
class _GridGeometry:
    guide: Plane
    sigma_space: float
    sigma_range: float

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of cells along y, x and the guide's value."""
        row_count, column_count = (int((side - 1) / self.sigma_space + _PADDING) + 3 for side in self.guide.shape)
        return row_count, column_count, int(1 / self.sigma_range) + _PADDING + 3

    def compute_coordinates(self, rows: slice) -> tuple[Plane, Plane, Plane]:
        """Return the grid coordinates y (h, 1), x (W,) and z (h, W) of the pixels in `rows`."""
        y = np.arange(rows.start, rows.stop)[:, None] / self.sigma_space
        x = np.arange(self.guide.shape[1]) / self.sigma_space
        return y + _PADDING, x + _PADDING, self.guide[rows] / self.sigma_range + _PADDING

    def flatten_index(
        self, y: NDArray[np.int64] | int, x: NDArray[np.int64] | int, z: NDArray[np.int64] | int
    ) -> NDArray[np.int64]:
        """Return the index of a cell in the flattened grid."""
        _, column_count, level_count = self.shape
        return np.asarray((y * column_count + x) * level_count + z)


def apply_bilateral_filter(values: Plane, guide: Plane, sigma_space: float, sigma_range: float) -> Plane:
    """Smooth `values` without crossing the edges of `guide`.

    Args:
        values: The plane to filter, (H, W).
        guide: The plane whose edges are kept, (H, W) in [0, 1].
        sigma_space: The spatial sigma and cell size, in pixels.
        sigma_range: The sigma and cell size along the values of `guide`.

    Returns:
        The filtered plane, (H, W).
    """
    geometry = _GridGeometry(guide, sigma_space, sigma_range)
    sums, counts = (_blur_grid(grid) for grid in _splat_values(values, geometry))
    means = np.divide(sums, counts, out=np.zeros_like(sums), where=counts > 0)
    return _slice_grid(means, geometry)


def _splat_values(values: Plane, geometry: _GridGeometry) -> tuple[Grid, Grid]:
    """Return the sum and the count of the `values` that are nearest to each cell."""
    sums, counts = np.zeros(geometry.shape), np.zeros(geometry.shape)
    for rows in list_strips(values):
        y, x, z = ((coordinate + 0.5).astype(np.int64) for coordinate in geometry.compute_coordinates(rows))
        cell_rows = slice(y.min(), y.max() + 1)
        cells = geometry.flatten_index(y - cell_rows.start, x, z).ravel()
        for grid, weights in ((sums[cell_rows], values[rows].ravel()), (counts[cell_rows], None)):
            grid += np.bincount(cells, weights, grid.size).reshape(grid.shape)
    return sums, counts


def _blur_grid(grid: Grid) -> Grid:
    for axis in range(grid.ndim):
        grid = grid + _NEIGHBOUR_WEIGHT * (np.roll(grid, 1, axis) + np.roll(grid, -1, axis))
    return grid


def _slice_grid(grid: Grid, geometry: _GridGeometry) -> Plane:
    """Interpolate `grid` trilinearly at every pixel."""
    flat_grid, result = grid.ravel(), np.zeros_like(geometry.guide)
    for rows in list_strips(result):
        fractions, cells = zip(*map(np.modf, geometry.compute_coordinates(rows)), strict=True)
        y_fraction, x_fraction, z_fraction = fractions
        corner = geometry.flatten_index(*(cell.astype(np.int64) for cell in cells))
        for y_offset, x_offset in itertools.product((0, 1), repeat=2):
            offset = int(geometry.flatten_index(y_offset, x_offset, 0))
            lower, upper = flat_grid[offset:][corner], flat_grid[offset + 1 :][corner]
            weight = (y_fraction if y_offset else 1 - y_fraction) * (x_fraction if x_offset else 1 - x_fraction)
            result[rows] += weight * (lower + (upper - lower) * z_fraction)
    return result
