"""Scaling the predictions of a clip to cd/m2, steadily over time.

Each frame is scaled by the rule for stills. But a model's output at one pixel depends on others, so an object that
enters the frame changes the brightness of the background. That change is measured on the pixels whose input is
unchanged, and removed by a smooth gain that depends on position and luma. Frames are never blended, so motion leaves
no trails.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import compute_channel_maximum, compute_luminance
from hdrbench.images.display import compute_display_gain
from hdrbench.images.sampling import sample_pixels
from hdrbench.images.transfer import DIFFUSE_WHITE_NITS, decode_gamma
from hdrbench.images.types import Image
from hdrbench.video import bilateral_grid
from hdrbench.video.bilateral_grid import GRID_SHAPE, LEVEL_LUMAS

type Mask = NDArray[np.bool_]

_STATIC_TOLERANCE = 6 / 255  # The mean change of a neighbourhood's codes that noise and compression explain.
_NEIGHBOURHOOD = (3, 3)
_CUT_THRESHOLD = 0.1  # The median change of luma between two frames.
_BLACK_NITS = 0.001  # Keeps the logarithm of black finite.
_MIN_STATIC_FRACTION = 0.05
# The local correction fades in between these fractions of static pixels. While the camera moves, the pixels that
# look static show other objects than before, and a correction that is fixed to the screen would be visible.
_LOCAL_FADE_FRACTIONS = (0.5, 0.75)
_LOCAL_ITERATIONS = 2
_SLOPE_PRIOR_VARIANCE = 1e-4  # Keeps the slope of the trend finite when all static pixels have one luma.
_MAX_CORRECTION_STOPS = 5
# Corrections decay so that they follow slow changes and accumulate no error. Motion hides a faster decay.
_STATIC_DECAY_SECONDS, _MOVING_DECAY_SECONDS = 240, 2


class DisplayScaler:
    """Scales the predictions of one clip, in order. Its memory use does not depend on the clip's length.

    A pixel's response is the ratio, in stops, of its output to its input on an SDR display. Each sampled pixel has an
    anchor: its input when that last changed, and the response that it is to keep. A new anchor inherits only the trend
    of the corrections, which is linear in luma, so that errors cannot build up into a distorted tone curve.
    """

    def __init__(self) -> None:
        self._previous_luma: Image | None = None
        self._trend: Image = np.zeros_like(LEVEL_LUMAS)  # in stops, by luma level
        self._anchor_codes: Image = np.empty(0, np.float32)
        self._anchor_responses: Image = np.empty(0, np.float32)

    def scale(self, prediction: Image, frame: Image, duration_seconds: float) -> Image:
        """Convert one prediction to cd/m2.

        Args:
            prediction: Linear RGB of any scale, (H, W, 3). It is not modified.
            frame: The display-encoded input, (H, W, 3) in [0, 1].
            duration_seconds: How long the frame is shown.

        Returns:
            Non-negative linear BT.709 RGB in cd/m2, (H, W, 3).
        """
        gain = np.float32(compute_display_gain(prediction, frame))
        codes, nits = sample_pixels(frame), sample_pixels(prediction) * gain
        luma, responses = compute_luminance(codes), _compute_responses(nits, codes)
        if self._previous_luma is None or np.median(np.abs(luma - self._previous_luma)) > _CUT_THRESHOLD:
            self._trend, self._anchor_codes, self._anchor_responses = np.zeros_like(LEVEL_LUMAS), codes, responses
        self._previous_luma = luma

        changes = cv2.blur(compute_channel_maximum(np.abs(codes - self._anchor_codes)), _NEIGHBOURHOOD)
        is_static = changes <= _STATIC_TOLERANCE
        corrections = self._fit_corrections(nits, codes, responses, is_static)
        self._update_anchors(codes, responses, is_static, duration_seconds)
        return bilateral_grid.apply_gain_grid(prediction, frame, gain * np.exp2(corrections))

    def _fit_corrections(self, nits: Image, codes: Image, responses: Image, is_static: Mask) -> Image:
        """Update the trend, and return the grid of stops that restores the responses of the static pixels."""
        static_fraction = is_static.mean()
        if static_fraction < _MIN_STATIC_FRACTION:
            return np.broadcast_to(self._trend, GRID_SHAPE)
        nodes = bilateral_grid.find_nearest_nodes(codes)[is_static]
        level_medians = bilateral_grid.compute_level_medians((self._anchor_responses - responses)[is_static], nodes)
        self._trend = _fit_trend(level_medians, nodes % len(LEVEL_LUMAS))
        corrections = _limit_corrections(np.broadcast_to(level_medians, GRID_SHAPE))
        for _ in range(_LOCAL_ITERATIONS):
            corrected = bilateral_grid.apply_gain_grid(nits, codes, np.exp2(corrections))
            errors = self._anchor_responses - _compute_responses(corrected, codes)
            corrections = _limit_corrections(corrections + bilateral_grid.compute_local_means(errors[is_static], nodes))
        local_weight = np.float32(np.interp(static_fraction, _LOCAL_FADE_FRACTIONS, (0, 1)))
        return np.asarray(self._trend + local_weight * (corrections - self._trend))

    def _update_anchors(self, codes: Image, responses: Image, is_static: Mask, duration_seconds: float) -> None:
        moving_fraction = 1 - is_static.mean()
        decay_rate = 1 / _STATIC_DECAY_SECONDS + moving_fraction**2 / _MOVING_DECAY_SECONDS
        retention = np.float32(math.exp(-decay_rate * duration_seconds))
        inherited = np.interp(compute_luminance(codes), LEVEL_LUMAS, self._trend).astype(np.float32)
        corrections = np.where(is_static, self._anchor_responses - responses, inherited)
        self._anchor_responses = np.asarray(responses + retention * corrections, np.float32)
        self._anchor_codes = np.where(is_static[..., None], self._anchor_codes, codes)
        self._trend *= retention


def _compute_responses(nits: Image, codes: Image) -> Image:
    output_nits = np.maximum(compute_luminance(nits), 0)
    input_nits = DIFFUSE_WHITE_NITS * compute_luminance(decode_gamma(codes))
    return np.asarray(np.log2((output_nits + _BLACK_NITS) / (input_nits + _BLACK_NITS)))


def _fit_trend(level_medians: Image, sample_levels: NDArray[np.intp]) -> Image:
    """Fit a line to the medians by least squares, each weighted by its number of samples."""
    lumas, stops = LEVEL_LUMAS[sample_levels], level_medians[sample_levels]
    slope = np.mean((lumas - lumas.mean()) * stops) / (lumas.var() + _SLOPE_PRIOR_VARIANCE)
    return _limit_corrections(stops.mean() + slope * (LEVEL_LUMAS - lumas.mean()))


def _limit_corrections(stops: Image) -> Image:
    return np.clip(stops, -_MAX_CORRECTION_STOPS, _MAX_CORRECTION_STOPS)
