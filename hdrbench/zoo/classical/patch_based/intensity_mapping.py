"""The intensity mapping functions of Hu et al., which relate the 8-bit codes of two exposures."""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline, PchipInterpolator
from scipy.optimize import nnls

from hdrbench.images.types import Image
from hdrbench.zoo.classical.patch_based.patch_distance import Codes

type Array = NDArray[np.float64]
type IntensityMapping = NDArray[np.float32]
"""A (256, 3) table of the value in [0, 1] that each code of each channel maps to."""

MIN_VALID, MAX_VALID = 0.02, 0.98

_CODE_VALUES = np.arange(256) / 255
_QUANTILES = np.arange(1, 50) / 50
_LOWER_ANCHOR, _UPPER_ANCHOR = -0.1, 1.1  # Every fit is given these two points of the identity.
_KNOT_COUNT = 8
_MAX_ITERATION_COUNT, _CONVERGENCE_TOLERANCE = 1000, 1e-5
_RESIDUAL_EPSILON = 1e-12


def apply_mapping(mapping: IntensityMapping, codes: Codes) -> Image:
    """Map `codes` (H, W, 3) to values in [0, 1]."""
    return np.dstack([mapping[:, channel][codes[..., channel]] for channel in range(3)])


def match_quantiles(inputs: Codes, outputs: Codes) -> tuple[IntensityMapping, IntensityMapping]:
    """Return the mapping from `inputs` to `outputs` and its inverse, by pairing the images' quantiles."""
    input_quantiles, output_quantiles = (
        np.quantile(codes.reshape(-1, 3).T, _QUANTILES, axis=1, method="hazen").T / 255 for codes in (inputs, outputs)
    )
    pairs = list(zip(input_quantiles, output_quantiles, strict=True))
    forward = _stack_channels([_interpolate_quantiles(x, y) for x, y in pairs])
    return forward, _stack_channels([_interpolate_quantiles(y, x) for x, y in pairs])


def refit_mapping(previous: IntensityMapping, inputs: Codes, outputs: Codes) -> IntensityMapping:
    """Robustly fit a monotonic convex or concave spline per channel to the pixels of two aligned images.

    A channel with fewer than two distinct usable inputs keeps its `previous` mapping.
    """
    curves = []
    for channel in range(3):
        cells = inputs[..., channel].astype(np.intp) * 256 + outputs[..., channel]
        curve = _fit_curve(np.bincount(cells.ravel(), minlength=256 * 256).reshape(256, 256))
        curves.append(previous[:, channel].astype(np.float64) if curve is None else curve)
    return _stack_channels(curves)


def _stack_channels(curves: list[Array]) -> IntensityMapping:
    return np.stack(curves, 1).clip(0, 1).astype(np.float32)


def _interpolate_quantiles(x: Array, y: Array) -> Array:
    is_increasing = np.diff(x) > 0
    is_kept = np.append(is_increasing, is_increasing[-1])
    x, y = (np.concatenate([[_LOWER_ANCHOR], values[is_kept], [_UPPER_ANCHOR]]) for values in (x, y))
    return np.asarray(PchipInterpolator(x, y)(_CODE_VALUES))


def _fit_curve(histogram: NDArray[np.intp]) -> Array | None:
    """Return the curve at the 256 codes for a joint `histogram` (input, output), or None if it has too few inputs."""
    x, y = np.array(np.nonzero(histogram)) / 255
    is_usable = x < MAX_VALID if x.mean() > y.mean() else x > MIN_VALID
    x, y, counts = x[is_usable], y[is_usable], histogram[histogram > 0][is_usable]
    if len(x) == 0 or x[0] == x[-1]:
        return None
    knots = np.linspace(x[0], x[-1], _KNOT_COUNT)

    # The official code inserts the lower anchor after the first piece's samples but appends its count, so later samples
    # get their successor's count. Its results depend on that.
    anchor_indices = [np.searchsorted(x, knots[1]), len(x)]
    x, y = (np.insert(values, anchor_indices, [_LOWER_ANCHOR, _UPPER_ANCHOR]) for values in (x, y))
    counts = np.append(counts, [1, 1])

    if x.mean() > y.mean():
        return fit_convex_spline(x, y, counts, knots[1:-1])
    # A concave curve is a convex one rotated by 180 degrees.
    return 1 - fit_convex_spline(1 - x, 1 - y, counts, 1 - knots[-2:0:-1])[::-1]


def fit_convex_spline(x: Array, y: Array, counts: NDArray[np.intp], inner_knots: Array) -> Array:
    """Fit a C1 cubic spline that is convex, non-decreasing and within [0, 1] on the interval [0, 1].

    The fit is by iteratively reweighted least squares, in which samples with the same x share one matrix row.

    Args:
        x: The samples' inputs. The end pieces extrapolate to those outside [0, 1].
        y: The samples' outputs.
        counts: The factor of each sample's residual.
        inner_knots: The increasing boundaries between the pieces, inside (0, 1).

    Returns:
        The spline's values at the 256 codes.
    """
    distinct_x, row_indices = np.unique(x, return_inverse=True)
    vertices, vertex_curves = (_evaluate_extreme_splines(points, inner_knots) for points in (distinct_x, _CODE_VALUES))
    squared_counts = squared_weights = counts.astype(np.float64) ** 2
    curve = np.full(len(_CODE_VALUES), np.inf)
    for _ in range(_MAX_ITERATION_COUNT):
        row_totals = np.bincount(row_indices, squared_weights)
        row_means = np.bincount(row_indices, squared_weights * y) / row_totals
        mixture = _minimize_on_simplex((vertices - row_means[:, None]) * np.sqrt(row_totals)[:, None])
        previous_curve, curve = curve, vertex_curves @ mixture
        if np.abs(curve - previous_curve).max() <= _CONVERGENCE_TOLERANCE:
            break
        squared_weights = squared_counts / (((vertices @ mixture)[row_indices] - y) ** 2 + _RESIDUAL_EPSILON)
    return curve


def _evaluate_extreme_splines(points: Array, inner_knots: Array) -> Array:
    """Return, as columns, the values at `points` of the splines whose convex combinations are the admissible ones.

    They are 0, 1, x and, for each end of each piece, the spline from (0, 0) to (1, 1) that starts with slope 0 and
    whose second derivative is a ramp that peaks at that end.
    """
    knots = np.repeat([0, *inner_knots, 1], 2)
    curved = BSpline(knots, np.eye(len(knots) - 2), 1).antiderivative(2)
    return np.column_stack([np.zeros_like(points), np.ones_like(points), points, curved(points) / curved(1)])


def _minimize_on_simplex(matrix: Array) -> Array:
    """Return the non-negative z with sum 1 that minimizes |matrix z|.

    The objective is homogeneous, so a soft constraint on the sum changes only the solution's scale.
    """
    system = np.vstack([matrix / np.linalg.norm(matrix, axis=0).min(), np.ones(matrix.shape[1])])
    targets = np.append(np.zeros(len(matrix)), 1)
    solution, _ = nnls(system, targets, maxiter=_MAX_ITERATION_COUNT)
    return np.asarray(solution / solution.sum())
