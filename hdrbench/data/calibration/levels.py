"""Detecting a white level below the largest code and a black level above zero."""

from typing import NamedTuple

import cv2
import numpy as np

from hdrbench.data.calibration.comparagram import Comparagram, Vector
from hdrbench.data.scene import Frames, Times
from hdrbench.images.colour import GAMMA, compute_luminance
from hdrbench.images.types import Image

MAX_CODE = 2**16 - 1

_SENSOR_WHITE_CODES = (2**10 - 1, 2**12 - 1, 2**14 - 1)
_MAX_REDUCED_WHITE = 0.98
_CLIPPED_FRACTION_RANGE = (1e-3, 0.9)
_MIN_CLIPPING_RATIO = 1.4

_SAMPLE_SIDE = 400
_BORDER_FRACTION = 0.1  # scans and registered frames have invalid borders
_FLOOR_QUANTILE = 0.02
_SHADOW_FRACTION = 0.1
_MIN_BLACK_LEVEL = 0.02
_MAX_BLACK_LEVEL = 0.25
_MIN_FLOOR_RATIO = 3.5
_MAX_SIGNAL_FRACTION = 0.45
_SHADOW_RANGE = 1.5
_MAX_POINT_SIGNAL_FRACTION = 0.7


class _Shadows(NamedTuple):
    """A low quantile of each channel, and the mean colour of the darkest pixels."""

    floor: Vector
    mean: Vector


def detect_white_level(frames: Frames, times: Times) -> float:
    """Return the code in (0, 1] at which `frames` clip, such as 4095 / 65535 for 12-bit codes in a 16-bit file.

    The level is below 1 only if the maximum over all frames is that of a 10-, 12- or 14-bit sensor, or if two
    different exposures both saturate at that maximum.
    """
    maximum = float(frames.max())
    if not 0 < maximum < _MAX_REDUCED_WHITE:
        return 1.0
    if round(maximum * MAX_CODE) in _SENSOR_WHITE_CODES:
        return maximum
    low, high = _CLIPPED_FRACTION_RANGE
    clipped_fractions = np.array([np.mean(frame == maximum) for frame in frames])
    clipping = np.flatnonzero((clipped_fractions > low) & (clipped_fractions < high))
    if len(clipping) < 2:
        return 1.0
    first, last = clipping[0], clipping[-1]
    # A caption or a mask has the same area in every frame; a clipped region grows.
    is_clipping = (
        times[last] > _MIN_CLIPPING_RATIO * times[first] and clipped_fractions[last] > clipped_fractions[first]
    )
    return maximum if is_clipping else 1.0


def detect_black_level(frames: Frames, times: Times, points: Comparagram) -> Vector:
    """Return the code (3,) that each channel has without light, such as the fog of film, or zeros.

    A black level shows as shadows that hardly brighten with a longer exposure. The frames' histograms must show this,
    since averaged noise looks alike in `points`, and so must `points`, since a moving object can in the histograms.
    """
    comparison = min(int(np.searchsorted(times, times[0] * _MIN_FLOOR_RATIO)), len(frames) - 1)
    short, long = (_measure_shadows(frames[index]) for index in (0, comparison))
    if not ((short.floor > _MIN_BLACK_LEVEL) & (short.floor < _MAX_BLACK_LEVEL)).all():
        return np.zeros(3)
    signal = _infer_signal(short.mean, long.mean, times[comparison] / times[0])
    if signal.sum() >= _MAX_SIGNAL_FRACTION * short.mean.sum() or not _has_constant_shadows(points, times, short.floor):
        return np.zeros(3)
    return short.mean - signal


def _measure_shadows(frame: Image) -> _Shadows:
    pixels = _sample_interior(frame)
    luminance = cv2.blur(compute_luminance(pixels), (5, 5))  # so that the selection does not favour dark noise
    darkest = pixels[luminance <= np.quantile(luminance, _SHADOW_FRACTION)]
    return _Shadows(
        np.quantile(pixels, _FLOOR_QUANTILE, axis=(0, 1)), np.asarray(darkest.mean(axis=0, dtype=np.float64))
    )


def _infer_signal(short: Vector, long: Vector, time_ratio: Vector) -> Vector:
    """Return the part of the `short` codes that is light, if that part grew to give `long` as under gamma 2.2."""
    return np.asarray(np.maximum(long - short, 0) / np.maximum(time_ratio ** (1 / GAMMA) - 1, 1e-6))


def _has_constant_shadows(points: Comparagram, times: Times, floor: Vector) -> bool:
    """Return whether most of the `points` just above `floor` grow clearly less than under gamma 2.2."""
    is_shadow = points.short < _SHADOW_RANGE * floor[points.channel]
    points = points.select(is_shadow & (times[points.pair + 1] > times[points.pair]))
    signal = _infer_signal(points.short, points.long, times[points.pair + 1] / times[points.pair])
    return bool(len(points) and np.median(signal / points.short) < _MAX_POINT_SIGNAL_FRACTION)


def _sample_interior(frame: Image) -> Image:
    rows, columns = (
        slice(int(side * _BORDER_FRACTION), side - int(side * _BORDER_FRACTION), 1 + side // _SAMPLE_SIDE)
        for side in frame.shape[:2]
    )
    return frame[rows, columns]
