"""Checking declared exposures against the frames' histograms, which motion hardly changes."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hdrbench.console import print_message
from hdrbench.data.exposures.sources import DeclaredExposures
from hdrbench.data.exposures.stops import convert_times_to_stops
from hdrbench.data.scene import Frames
from hdrbench.errors import InputError
from hdrbench.images.colour import GAMMA

_QUANTILES = np.linspace(0.02, 0.98, 49)
_SAMPLE_ROWS = 200
_MIN_CODE, _MAX_CODE = 0.1, 0.95
_MIN_QUANTILE_COUNT = 3

# The limits are wide, because a response curve changes the apparent step by up to a factor of 3.
_MIN_APPARENT_STEP = 0.7
_MIN_STEP_RATIO = 0.15
_MAX_EXCESS_STOPS = 7

_SMALLEST_STEP = 0.05
_SCALE_MISFIT_WEIGHT = 0.5
_SECONDS_MARGIN = 0.3


class _Step(NamedTuple):
    """Neighbouring frames. `apparent` is their step in stops under gamma 2.2, or None if too little is well exposed."""

    short: int
    long: int
    declared: float
    apparent: float | None
    is_darker: bool


class _BrightnessMismatchError(InputError):
    """Exposures contradict the frames' brightness."""


def reconcile_exposures(declared: DeclaredExposures, frames: Frames, paths: Sequence[Path]) -> list[float]:
    """Return the stops of `frames`: the declared ones or, with a message, a reading of them that the frames support.

    Raises:
        InputError: The declared exposures contradict the frames' brightness, and so does every other reading.
    """
    if len(frames) == 1:
        return declared.stops
    levels = np.array([np.quantile(frame[:: 1 + len(frame) // _SAMPLE_ROWS, ::3], _QUANTILES) for frame in frames])
    stops = declared.stops
    is_seconds = declared.may_be_seconds and _fits_better_as_seconds(stops, levels)
    if is_seconds:
        stops = convert_times_to_stops(stops, declared.origin)
    try:
        _check_brightness(stops, levels, paths)
    except _BrightnessMismatchError as mismatch:
        if declared.exif_stops is None or not _agrees_with_brightness(declared.exif_stops, levels, paths):
            raise InputError(f"{declared.origin}: {mismatch}") from None
        print_message(f"{declared.origin} is not used: {mismatch}. The EXIF times fit the frames and are used.")
        return declared.exif_stops
    if is_seconds:
        print_message(f"{declared.origin}: read as exposure times, which fit the frames' brightness; stops do not")
    return stops


def _measure_steps(stops: Sequence[float], levels: np.ndarray) -> list[_Step]:
    steps = []
    for short, long in pairwise(np.argsort(stops, kind="stable").tolist()):
        dark, bright = levels[short], levels[long]
        is_usable = (np.minimum(dark, bright) > _MIN_CODE) & (np.maximum(dark, bright) < _MAX_CODE)
        apparent = None
        if is_usable.sum() >= _MIN_QUANTILE_COUNT:
            apparent = abs(GAMMA * float(np.median(np.log2(bright[is_usable] / dark[is_usable]))))
        is_darker = bool(bright.mean() < 0.95 * dark.mean() - 1 / 255)
        steps.append(_Step(short, long, stops[long] - stops[short], apparent, is_darker))
    return steps


def _check_brightness(stops: Sequence[float], levels: np.ndarray, paths: Sequence[Path]) -> None:
    for short, long, declared, apparent, is_darker in _measure_steps(stops, levels):
        claim = f"{paths[long].name} is declared as {declared:.3g} stops longer than {paths[short].name}"
        if declared > 0 and is_darker:
            raise _BrightnessMismatchError(f"{claim}, but it is darker; check the order of the exposures")
        if apparent is None:
            continue
        is_too_small = apparent > _MIN_APPARENT_STEP and declared < _MIN_STEP_RATIO * apparent
        if is_too_small or declared > apparent + _MAX_EXCESS_STOPS:
            raise _BrightnessMismatchError(
                f"{claim}, but they look {apparent:.1f} stops apart; write stops, or seconds as 1/250 or 0.004s"
            )


def _agrees_with_brightness(stops: Sequence[float], levels: np.ndarray, paths: Sequence[Path]) -> bool:
    try:
        _check_brightness(stops, levels, paths)
    except _BrightnessMismatchError:
        return False
    return True


def _fits_better_as_seconds(numbers: Sequence[float], levels: np.ndarray) -> bool:
    if min(numbers) <= 0:
        return False
    return _compute_misfit(np.log2(numbers).tolist(), levels) + _SECONDS_MARGIN < _compute_misfit(numbers, levels)


def _compute_misfit(stops: Sequence[float], levels: np.ndarray) -> float:
    """Measure how badly `stops` predict the apparent steps. A common factor counts less, as a response can cause it."""
    log_ratios = [
        np.log2(step.apparent / max(step.declared, _SMALLEST_STEP))
        for step in _measure_steps(stops, levels)
        if step.apparent is not None and step.apparent > _SMALLEST_STEP
    ]
    if not log_ratios:
        return 0
    return float(np.ptp(log_ratios) / 2 + _SCALE_MISFIT_WEIGHT * abs(np.mean(log_ratios)))
