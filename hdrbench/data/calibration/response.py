"""Response curves: the standard ones, and one fitted to a bracket's comparagram.

A bracket determines its response only up to an exponent: raising the curve and the exposure ratios to one power
explains the frames equally well (Grossberg and Nayar, 2003). The declared exposures settle that exponent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdrbench.data.calibration.comparagram import Comparagram, Vector
from hdrbench.images.colour import GAMMA

type InverseResponse = Callable[[Vector], Vector]
"""Maps codes in [0, 1] to linear values in [0, 1]."""

type StandardResponse = Literal["gamma", "srgb", "linear"]

STANDARD_RESPONSES: dict[StandardResponse, InverseResponse] = {
    "gamma": lambda codes: codes**GAMMA,
    "srgb": lambda codes: np.where(codes <= 0.04045, codes / 12.92, ((codes + 0.055) / 1.055) ** 2.4),
    "linear": lambda codes: codes,
}

# The fitted curve is the integral of a positive local exponent, so it is monotonic, and its smoothness penalty is zero
# for every power law. Cosine spacing gives the toe and the shoulder more knots.
_KNOT_POSITIONS = np.linspace(0, 1, 25)
_GRID_POSITIONS = np.linspace(0, 1, 513)[1:]
_LOG_GRID_CODES = np.log2((1 - np.cos(np.pi * _GRID_POSITIONS)) / 2)
_SLOPE_PENALTY = 2.0
_CURVATURE_PENALTY = 20.0
# Overestimating the shoulder would make clipped pixels look brighter than the shorter frame shows them.
_MAX_LOG_EXPONENT = np.log(8)
_DECLARED_STEP_SIGMA = 0.1  # stops
_MIN_PAIR_POINTS = 4
_DERIVATIVE_STEP = 1e-3
_MIN_CODE = 1e-9


@dataclass(frozen=True)
class ResponseFit:
    """A response curve with the exposure steps that go with it.

    Attributes:
        linearize: The inverse response.
        steps: The stops between neighbouring frames, (F - 1,).
    """

    linearize: InverseResponse
    steps: Vector

    def compute_residuals(self, points: Comparagram) -> Vector:
        """Return each point's signed distance from the curve that this fit predicts, in codes."""
        measured_steps, sensitivities = _measure_steps(self.linearize, points)
        return (measured_steps - self.steps[points.pair]) / sensitivities

    def compute_error(self, points: Comparagram) -> float:
        """Return the mean absolute residual in codes, weighted by the precision of the points."""
        return float(np.average(np.abs(self.compute_residuals(points)), weights=points.uncertainty**-2))

    def compute_step_spreads(self, points: Comparagram) -> Vector:
        """Return, for each step, how far the steps that its points imply scatter around it, in stops."""
        measured_steps, sensitivities = _measure_steps(self.linearize, points)
        deviations = np.abs(measured_steps - self.steps[points.pair])
        return 2 * _compute_pair_medians(deviations, sensitivities, points, np.full(len(self.steps), np.inf))


def fit_steps(linearize: InverseResponse, points: Comparagram, declared_steps: Vector) -> ResponseFit:
    """Measure the exposure steps under a known response. A pair with too few points keeps its declared step."""
    measured_steps, sensitivities = _measure_steps(linearize, points)
    return ResponseFit(linearize, _compute_pair_medians(measured_steps, sensitivities, points, declared_steps))


def fit_response(points: Comparagram, declared_steps: Vector) -> ResponseFit:
    """Fit one smooth response for all channels, and the exposure steps, by robust least squares."""
    from scipy.optimize import least_squares

    def build_fit(parameters: Vector) -> ResponseFit:
        log_exponents, steps = np.split(parameters, [len(_KNOT_POSITIONS)])
        return ResponseFit(_integrate_exponents(log_exponents), steps)

    def compute_terms(parameters: Vector) -> Vector:
        fit, log_exponents = build_fit(parameters), parameters[: len(_KNOT_POSITIONS)]
        residuals = fit.compute_residuals(points) / points.uncertainty
        cauchy_residuals = np.sign(residuals) * np.sqrt(np.log1p(residuals**2))
        return np.concatenate(
            [
                cauchy_residuals,
                _SLOPE_PENALTY * np.diff(log_exponents),
                _CURVATURE_PENALTY * np.diff(log_exponents, 2),
                (fit.steps - declared_steps) / _DECLARED_STEP_SIGMA,
            ]
        )

    linear_steps = fit_steps(STANDARD_RESPONSES["linear"], points, declared_steps / GAMMA).steps
    initial_exponent = np.clip(declared_steps.sum() / max(linear_steps.sum(), 1e-3), 0.5, 5)
    initial = np.concatenate([np.full(len(_KNOT_POSITIONS), np.log(initial_exponent)), declared_steps])
    return build_fit(least_squares(compute_terms, initial, ftol=1e-5, max_nfev=60).x)


def _integrate_exponents(log_exponents: Vector) -> InverseResponse:
    """Build the curve that maps 1 to 1 and whose log-log slope at the knots is `exp(log_exponents)`."""
    exponents = np.exp(np.interp(_GRID_POSITIONS, _KNOT_POSITIONS, log_exponents.clip(max=_MAX_LOG_EXPONENT)))
    increments = (exponents[1:] + exponents[:-1]) / 2 * np.diff(_LOG_GRID_CODES)
    log_values = np.concatenate([[0], np.cumsum(increments)]) - increments.sum()

    def linearize(codes: Vector) -> Vector:
        values = np.exp2(np.interp(np.log2(np.maximum(codes, _MIN_CODE)), _LOG_GRID_CODES, log_values))
        return np.where(codes > 0, values, 0)

    return linearize


def _measure_steps(linearize: InverseResponse, points: Comparagram) -> tuple[Vector, Vector]:
    """Return the step in stops that each point implies, and its change per code of error across the curve."""
    codes = np.stack([points.short, points.long])
    stops, lower_stops = np.log2(linearize(np.stack([codes, codes * (1 - _DERIVATIVE_STEP)])) + 1e-300)
    slopes = (stops - lower_stops) / (codes * _DERIVATIVE_STEP)
    return stops[1] - stops[0], np.hypot(*slopes) + 1e-9


def _compute_pair_medians(stops: Vector, sensitivities: Vector, points: Comparagram, defaults: Vector) -> Vector:
    """Return the precision-weighted median of `stops` for each pair of frames, or its default if it has few points."""
    weights = (sensitivities * points.uncertainty) ** -2
    medians = defaults.copy()
    for pair in range(len(medians)):
        in_pair = points.pair == pair
        if in_pair.sum() >= _MIN_PAIR_POINTS:
            medians[pair] = np.quantile(stops[in_pair], 0.5, weights=weights[in_pair], method="inverted_cdf")
    return medians
