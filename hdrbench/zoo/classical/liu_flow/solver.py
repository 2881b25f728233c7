"""The compiled steps of one fixed-point iteration of Liu's flow. All arrays are float64 with channels last."""

import math

import numpy as np
from numpy.typing import NDArray

from hdrbench.compilation import compile_loop

type Array = NDArray[np.float64]

FEATURE_COUNT = 5

_SMOOTHNESS_WEIGHT = 0.012
_DIAGONAL_DAMPING = 0.05 * _SMOOTHNESS_WEIGHT
_CHARBONNIER_EPSILON = 1e-6
_RELAXATION = 1.8
_WARPED_FRACTION = 0.6  # of the image whose spatial derivatives are taken
_INTERLEAVED_SWEEP_COUNT = 6

# The channels of the linear system: per pixel, the weights of the edges to the right and below, the right-hand sides,
# the relaxation factor divided by each diagonal element, and the element that couples the two flow components.
_RIGHT, _BELOW, _TARGET_U, _TARGET_V, _GAIN_U, _GAIN_V, _COUPLING = range(7)
SYSTEM_CHANNEL_COUNT = 7


@compile_loop
def warp_features(source: Array, fallback: Array, flow: Array, warped: Array) -> None:
    """Sample `source` (H, W, 5) bilinearly at pixel + `flow` into `warped`. Use `fallback` outside the image."""
    height, width, _ = flow.shape
    for row in range(height):
        for column in range(width):
            x, y = column + flow[row, column, 0], row + flow[row, column, 1]
            if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
                for channel in range(FEATURE_COUNT):
                    warped[row, column, channel] = fallback[row, column, channel]
                continue
            left, top = int(x), int(y)
            right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
            x_fraction, y_fraction = x - left, y - top
            for channel in range(FEATURE_COUNT):
                upper = (1 - x_fraction) * source[top, left, channel] + x_fraction * source[top, right, channel]
                lower = (1 - x_fraction) * source[bottom, left, channel] + x_fraction * source[bottom, right, channel]
                warped[row, column, channel] = (1 - y_fraction) * upper + y_fraction * lower


@compile_loop
def compute_edge_weights(flow: Array, system: Array) -> None:
    """Store the robust smoothness weights in `system` (H + 1, W + 1, 7), whose first row and column stay 0."""
    height, width, _ = flow.shape
    for row in range(height):
        next_row = min(row + 1, height - 1)
        for column in range(width):
            next_column = min(column + 1, width - 1)
            squared_gradient = _CHARBONNIER_EPSILON
            for axis in range(2):
                squared_gradient += (flow[row, next_column, axis] - flow[row, column, axis]) ** 2
                squared_gradient += (flow[next_row, column, axis] - flow[row, column, axis]) ** 2
            weight = _SMOOTHNESS_WEIGHT * 0.5 / math.sqrt(squared_gradient)
            system[row + 1, column + 1, _RIGHT] = weight * (next_column - column)
            system[row + 1, column + 1, _BELOW] = weight * (next_row - row)


@compile_loop
def _compute_row_derivatives(target: Array, warped: Array, row: int, derivatives: Array) -> None:
    """Store the five-point x and y derivatives of one row of the blended features in `derivatives` (2, W, 5)."""
    height, width, _ = target.shape
    derivatives[:] = 0
    x_derivative, y_derivative = derivatives[0].ravel(), derivatives[1].ravel()
    padded_row = np.empty((width + 4, FEATURE_COUNT))
    padded_row[2:-2] = (1 - _WARPED_FRACTION) * target[row] + _WARPED_FRACTION * warped[row]
    padded_row[:2], padded_row[-2:] = padded_row[2], padded_row[-3]
    for offset, tap in ((-2, 1 / 12), (-1, -8 / 12), (1, 8 / 12), (2, -1 / 12)):
        neighbour_row = min(max(row + offset, 0), height - 1)
        target_values, warped_values = target[neighbour_row].ravel(), warped[neighbour_row].ravel()
        shifted_values = padded_row[2 + offset :].ravel()
        for index in range(len(x_derivative)):
            x_derivative[index] += tap * shifted_values[index]
        for index in range(len(y_derivative)):
            blended = (1 - _WARPED_FRACTION) * target_values[index] + _WARPED_FRACTION * warped_values[index]
            y_derivative[index] += tap * blended


@compile_loop
def build_linear_system(target: Array, warped: Array, flow: Array, system: Array) -> None:
    """Complete `system`, which holds the edge weights, from the smoothed `target` and `warped` features."""
    height, width, _ = flow.shape
    derivatives = np.empty((2, width, FEATURE_COUNT))
    for row in range(height):
        _compute_row_derivatives(target, warped, row, derivatives)
        residuals = warped[row] - target[row]
        weights = (0.5 / FEATURE_COUNT) / np.sqrt(residuals * residuals + _CHARBONNIER_EPSILON)
        cells, cells_above = system[row + 1], system[row]
        flow_above, flow_row, flow_below = flow[max(row - 1, 0)], flow[row], flow[min(row + 1, height - 1)]
        for column in range(width):
            xx = xy = yy = xt = yt = 0.0
            for channel in range(FEATURE_COUNT):
                dx, dy = derivatives[0, column, channel], derivatives[1, column, channel]
                weight, dt = weights[column, channel], residuals[column, channel]
                xx, xy, yy = xx + weight * dx * dx, xy + weight * dx * dy, yy + weight * dy * dy
                xt, yt = xt + weight * dx * dt, yt + weight * dy * dt
            left, right = cells[column, _RIGHT], cells[column + 1, _RIGHT]
            above, below = cells_above[column + 1, _BELOW], cells[column + 1, _BELOW]
            for axis, data_term in ((0, xt), (1, yt)):
                centre = flow_row[column, axis]
                laplacian = left * (flow_row[max(column - 1, 0), axis] - centre)
                laplacian += right * (flow_row[min(column + 1, width - 1), axis] - centre)
                laplacian += above * (flow_above[column, axis] - centre) + below * (flow_below[column, axis] - centre)
                cells[column + 1, _TARGET_U + axis] = laplacian - data_term
            diagonal = _DIAGONAL_DAMPING + left + right + above + below
            cells[column + 1, _GAIN_U] = _RELAXATION / (xx + diagonal)
            cells[column + 1, _GAIN_V] = _RELAXATION / (yy + diagonal)
            cells[column + 1, _COUPLING] = xy


@compile_loop
def _relax_row(system: Array, increments: Array, row: int) -> None:
    """Over-relax one image row from left to right. `increments` has a border of zeros."""
    cells, cells_above = system[row + 1, 1:], system[row, 1:]
    above, current, below = increments[row, 1:], increments[row + 1, 1:], increments[row + 2, 1:]
    left_weight = left_u = left_v = 0.0
    for column in range(len(cells)):
        right_weight, coupling = cells[column, _RIGHT], cells[column, _COUPLING]
        above_weight, below_weight = cells_above[column, _BELOW], cells[column, _BELOW]
        gain_u, gain_v = cells[column, _GAIN_U], cells[column, _GAIN_V]
        u, v = current[column, 0], current[column, 1]
        sum_u = cells[column, _TARGET_U] + right_weight * current[column + 1, 0] - coupling * v
        sum_u += above_weight * above[column, 0] + below_weight * below[column, 0]
        sum_v = cells[column, _TARGET_V] + right_weight * current[column + 1, 1]
        sum_v += above_weight * above[column, 1] + below_weight * below[column, 1]
        # The left neighbour is added last, so that consecutive pixels depend on each other through one operation.
        left_u = ((1 - _RELAXATION) * u + gain_u * sum_u) + (gain_u * left_weight) * left_u
        left_v = ((1 - _RELAXATION) * v + gain_v * (sum_v - coupling * left_u)) + (gain_v * left_weight) * left_v
        current[column, 0], current[column, 1], left_weight = left_u, left_v, right_weight


@compile_loop
def solve_increments(system: Array, sweep_count: int) -> Array:
    """Return the flow increments (H, W, 2) after `sweep_count` row-major sweeps of successive over-relaxation.

    Several sweeps advance together, each one row behind the previous one. The result is the same as for consecutive
    sweeps, but the rows are still in the CPU cache when they are read again.
    """
    height, width = system.shape[0] - 1, system.shape[1] - 1
    increments = np.zeros((height + 2, width + 2, 2))
    for first_sweep in range(0, sweep_count, _INTERLEAVED_SWEEP_COUNT):
        interleaved_count = min(_INTERLEAVED_SWEEP_COUNT, sweep_count - first_sweep)
        for leading_row in range(height + interleaved_count - 1):
            for lag in range(interleaved_count):
                if 0 <= leading_row - lag < height:
                    _relax_row(system, increments, leading_row - lag)
    return increments[1:-1, 1:-1]
