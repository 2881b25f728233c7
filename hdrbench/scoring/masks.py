"""Masks of the clipped and of the moving pixels of a scene. They never depend on a prediction."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.data.scene import Frames, Times, get_reference_index
from hdrbench.images.colour import GAMMA, compute_channel_maximum
from hdrbench.images.types import Image

type Mask = NDArray[np.bool_]

# Halfway between the 8-bit codes 253 and 254.
_CLIPPING_THRESHOLD = 253.5 / 255

# The response curve is a table over this many stops below the truth's maximum.
_STOP_COUNT, _BINS_PER_STOP = 40, 16
_BIN_COUNT = _STOP_COUNT * _BINS_PER_STOP + 1
# Curves and gains are estimated from about this many pixels.
_SAMPLE_PIXELS = 60_000
# The mean code of a bin with fewer values is too noisy to use.
_MINIMUM_BIN_COUNT = 16
# Codes in which a frame's brightness is measured, and the largest error of its declared exposure, as a code ratio.
_WELL_EXPOSED_CODES = (0.2, 0.9)
_MAXIMUM_CODE_GAIN = 1.15
# A pixel moves if the mean code difference in this window exceeds the threshold. The mean suppresses sensor noise.
_MOTION_WINDOW = (5, 5)
_MOTION_THRESHOLD = 0.08


def compute_clipped_mask(frames: Frames) -> Mask:
    """Find the pixels whose largest code in the reference frame is at least 254 of 255.

    Args:
        frames: Codes in [0, 1], F x H x W x 3, from the shortest exposure to the longest.

    Returns:
        An H x W mask.
    """
    return compute_channel_maximum(frames[get_reference_index(len(frames))]) >= _CLIPPING_THRESHOLD


def compute_moving_mask(frames: Frames, times: Times, truth: Image) -> Mask:
    """Find the pixels at which some frame shows other content than the truth, through object or camera motion.

    The reference frame is aligned with the truth, so the two give the camera's response curve. That curve and the
    exposure times predict every other frame of a static scene. A pixel moves where a frame departs from that.

    Args:
        frames: Codes in [0, 1], F x H x W x 3, from the shortest exposure to the longest.
        times: The F exposure times, in any unit.
        truth: Linear RGB, H x W x 3, in any unit.

    Returns:
        An H x W mask, which is empty for a single frame.
    """
    mask = np.zeros(truth.shape[:2], np.bool_)
    if len(frames) == 1 or not truth.max() > 0:
        return mask
    reference_index = get_reference_index(len(frames))
    stride = max(1, math.isqrt(mask.size // _SAMPLE_PIXELS))
    sample = np.s_[::stride, ::stride]
    truth_bins = _quantize_log_radiance(truth)
    measured_bins, measured_codes = _measure_response(truth_bins[sample], frames[reference_index][sample])
    for index, frame in enumerate(frames):
        if index == reference_index:
            continue
        exposure_shift = _BINS_PER_STOP * math.log2(times[index] / times[reference_index])
        codes = _evaluate_response(
            np.arange(_BIN_COUNT, dtype=np.float64) + exposure_shift, measured_bins, measured_codes
        )
        codes *= _fit_code_gain(frame[sample], codes[truth_bins[sample]])
        expected_frame = np.minimum(codes, 1).astype(np.float32)[truth_bins]
        difference = np.asarray(cv2.blur(frame - expected_frame, _MOTION_WINDOW), np.float32)
        mask |= compute_channel_maximum(np.abs(difference)) > _MOTION_THRESHOLD
    return mask


def _quantize_log_radiance(truth: Image) -> NDArray[np.uint16]:
    """Return the index of each value's bin in the response table."""
    relative = np.clip(truth / truth.max(), 2.0**-_STOP_COUNT, 1)
    return np.asarray(np.rint((np.log2(relative) + _STOP_COUNT) * _BINS_PER_STOP), np.uint16)


def _measure_response(truth_bins: NDArray[np.uint16], frame: Image) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the bins that occur often enough in `truth_bins`, and the mean code of `frame` in each."""
    counts = np.bincount(truth_bins.ravel())
    code_sums = np.bincount(truth_bins.ravel(), frame.ravel())
    occupied = np.flatnonzero(counts >= min(_MINIMUM_BIN_COUNT, int(counts.max())))
    return occupied, code_sums[occupied] / counts[occupied]


def _evaluate_response(
    bins: NDArray[np.float64], measured_bins: NDArray[np.intp], measured_codes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Interpolate the measured response at `bins`. Outside the measured range it continues as a power law."""
    stops_outside = (bins - np.clip(bins, measured_bins[0], measured_bins[-1])) / _BINS_PER_STOP
    exponent = _fit_response_exponent(measured_bins, measured_codes)
    codes = np.interp(bins, measured_bins, measured_codes) * np.exp2(stops_outside * exponent)
    # A clipped code must stay clipped when a code gain below 1 is applied.
    return np.where(codes >= _CLIPPING_THRESHOLD, np.inf, codes)


def _fit_response_exponent(measured_bins: NDArray[np.intp], measured_codes: NDArray[np.float64]) -> float:
    """Fit a power law to the well-exposed codes, or assume the standard gamma if they span less than a stop."""
    well_exposed = _select_well_exposed(measured_codes)
    if well_exposed.sum() < _BINS_PER_STOP:
        return 1 / GAMMA
    slope, _ = np.polyfit(measured_bins[well_exposed] / _BINS_PER_STOP, np.log2(measured_codes[well_exposed]), 1)
    return float(slope)


def _select_well_exposed(codes: NDArray[np.float64]) -> Mask:
    lowest, highest = _WELL_EXPOSED_CODES
    return (codes > lowest) & (codes < highest)


def _fit_code_gain(frame: Image, expected_frame: NDArray[np.float64]) -> float:
    """Return the median ratio of the codes, which absorbs a small error in the frame's declared exposure time."""
    well_exposed = _select_well_exposed(expected_frame)
    if not well_exposed.any():
        return 1.0
    ratio = np.median(frame[well_exposed] / expected_frame[well_exposed])
    return float(np.clip(ratio, 1 / _MAXIMUM_CODE_GAIN, _MAXIMUM_CODE_GAIN))
