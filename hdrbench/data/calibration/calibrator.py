"""Choosing a bracket's response and exposures, and converting its frames to gamma 2.2."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from hdrbench.data.calibration.comparagram import Comparagram, Vector, make_thumbnails, measure_comparagram
from hdrbench.data.calibration.conversion import convert_to_gamma
from hdrbench.data.calibration.levels import MAX_CODE, detect_black_level, detect_white_level
from hdrbench.data.calibration.record import Calibration, ResponseOption
from hdrbench.data.calibration.response import STANDARD_RESPONSES, ResponseFit, fit_response, fit_steps
from hdrbench.data.scene import Frames, Times
from hdrbench.errors import InputError

_MIN_POINT_COUNT = 18
_MIN_TOTAL_STOPS = 0.5
_MIN_GAMMA_STEP_RATIO = 0.25  # measured over declared; below it the frames hardly differ
_OUTLIER_RESIDUAL = 3 / 255
_MIN_INLIER_FRACTION = 0.4
_NOISY_CODE = 0.08  # below it, noise that is clipped at zero biases the codes

# A standard curve is kept if its error is at most this much above the fitted curve's, and its steps are plausible.
_ERROR_FACTOR = 1.5
_ERROR_MARGIN = 0.2 / 255
_STEP_TOLERANCE = 0.19
_STEP_RESOLUTION = 0.015  # stops; a smaller difference from the declared step is measurement error

_CURVE_SAMPLE_COUNT = 17
_NO_BLACK_LEVEL = np.zeros(3)


class _Selection(NamedTuple):
    name: Literal["gamma", "srgb", "linear", "estimated"]
    fit: ResponseFit
    black_level: Vector = _NO_BLACK_LEVEL


def calibrate_frames(
    frames: Frames, times: Times, response: ResponseOption = "auto", *, is_decoded_linear: bool = False
) -> tuple[Times, Calibration]:
    """Convert `frames` to gamma 2.2 in place, and measure their exposure times.

    Args:
        frames: Codes, (F, H, W, 3) in [0, 1], sorted from the shortest exposure. One frame gives nothing to measure.
        times: The declared exposure times, (F,).
        response: "auto" estimates the response and the times. Any other value declares the response, and keeps `times`.
        is_decoded_linear: Whether the files are linear and decoding made them gamma 2.2, so only times are measured.

    Returns:
        The times to use, with the shortest at 1, and a record of what was found.

    Raises:
        InputError: `response` is unknown.
    """
    if response != "auto" and response not in STANDARD_RESPONSES:
        raise InputError(f"response must be one of auto, {', '.join(STANDARD_RESPONSES)}, got {response!r}")
    declared_steps = np.diff(np.log2(times))
    white_level = detect_white_level(frames, times) if len(frames) > 1 and not is_decoded_linear else 1.0
    if white_level < 1:
        frames /= np.float32(white_level)

    selection = None
    if response == "auto" and declared_steps.sum() >= _MIN_TOTAL_STOPS:
        selection = _measure_bracket(frames, times, is_decoded_linear=is_decoded_linear)
    assumed = "gamma" if response == "auto" else response
    name, fit, black_level = selection or _Selection(assumed, ResponseFit(STANDARD_RESPONSES[assumed], declared_steps))
    if name != "gamma" or any(black_level):
        convert_to_gamma(frames, fit, black_level)

    corrections = fit.steps - declared_steps
    measured_times = times / times[0] * np.exp2(np.concatenate([[0], corrections.cumsum()]))
    return measured_times, Calibration(
        response="linear" if is_decoded_linear else name,
        is_measured=selection is not None,
        declared_stops=_round_values(np.log2(times / times[0])),
        stops=_round_values(np.log2(measured_times)),
        white_level=round(white_level * MAX_CODE) if white_level < 1 else None,
        black_level=_round_values(black_level) if any(black_level) else None,
        curve=_round_values(fit.linearize(np.linspace(0, 1, _CURVE_SAMPLE_COUNT))) if name == "estimated" else None,
    )


def _measure_bracket(frames: Frames, times: Times, *, is_decoded_linear: bool) -> _Selection | None:
    """Measure the black level, the response and the steps. Return None if the frames do not determine them."""
    declared_steps = np.diff(np.log2(times))
    points = measure_comparagram(make_thumbnails(frames))
    black_level = _NO_BLACK_LEVEL if is_decoded_linear else detect_black_level(frames, times, points)
    points = _subtract_black_level(points, black_level)
    if not (selection := _select_response(points, declared_steps, is_decoded_linear=is_decoded_linear)):
        return None
    name, fit, _ = selection
    is_significant = np.abs(fit.steps - declared_steps) > np.maximum(fit.compute_step_spreads(points), _STEP_RESOLUTION)
    steps = np.where(is_significant, np.maximum(fit.steps, 0), declared_steps)
    return _Selection(name, replace(fit, steps=steps), black_level)


def _select_response(points: Comparagram, declared_steps: Vector, *, is_decoded_linear: bool) -> _Selection | None:
    """Return the first standard curve that explains `points`, else a fitted one, or None if no curve does."""
    bright_points = points.select(points.short > _NOISY_CODE)
    if len(bright_points) < _MIN_POINT_COUNT:
        bright_points = points
    if len(points) < _MIN_POINT_COUNT:
        return None
    gamma_fit = fit_steps(STANDARD_RESPONSES["gamma"], bright_points, declared_steps)
    if gamma_fit.steps.sum() < _MIN_GAMMA_STEP_RATIO * declared_steps.sum():
        return None

    best_fit = gamma_fit if is_decoded_linear else fit_response(points, declared_steps)
    inliers = bright_points.select(np.abs(best_fit.compute_residuals(bright_points)) < _OUTLIER_RESIDUAL)
    if len(inliers) < _MIN_INLIER_FRACTION * len(bright_points):
        return None
    if is_decoded_linear:
        return _Selection("gamma", gamma_fit)

    max_error = _ERROR_FACTOR * best_fit.compute_error(inliers) + _ERROR_MARGIN
    for name, linearize in STANDARD_RESPONSES.items():
        fit = fit_steps(linearize, inliers, declared_steps)
        if fit.compute_error(inliers) <= max_error and _are_steps_plausible(fit.steps, declared_steps):
            return _Selection(name, fit)
    return _Selection("estimated", best_fit)


def _are_steps_plausible(steps: Vector, declared_steps: Vector) -> bool:
    """Whether the measured steps add up to about the declared ones. If not, the curve has the wrong exponent."""
    is_measured = steps != declared_steps
    total, declared_total = steps[is_measured].sum(), declared_steps[is_measured].sum()
    return bool(abs(total - declared_total) <= _STEP_TOLERANCE * declared_total)


def _subtract_black_level(points: Comparagram, black_level: Vector) -> Comparagram:
    black = black_level[points.channel]
    points = replace(points, short=(points.short - black) / (1 - black), long=(points.long - black) / (1 - black))
    return points.select(np.minimum(points.short, points.long) > 0.5 / 255)


def _round_values(values: Vector) -> tuple[float, ...]:
    return tuple(round(value, 6) for value in values.tolist())
