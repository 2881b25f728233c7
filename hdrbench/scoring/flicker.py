"""Flicker: how much a prediction's brightness relative to the truth changes from one image to the next."""

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import compute_luminance
from hdrbench.images.types import Image

type Plane = NDArray[np.float32]

_BLACK_LEVEL = 1 / 5000  # of white, where the mu-law also turns linear
_FLOW_RANGE_STOPS = (-13, 2)
_MIN_FLOW_SIDE = 32  # DIS needs an image pyramid
_MAX_TRACKING_ERROR_STOPS = 0.25
_BLOCK_SIDE = 16
_MIN_TRACKED_FRACTION = 0.25


class FlickerMeter:
    """Measures a clip from consecutive calls of `add_image`, and holds only the previous image.

    The error of a pixel is log2(prediction / truth) in luminance. Optical flow on the truth finds the same point in
    the previous image, so an error that moves with the scene does not count. The change of the error is pooled by
    its median in blocks of 16x16 pixels, which removes noise and the edges of occlusions.
    """

    def __init__(self) -> None:
        self._previous: tuple[Plane, Plane] | None = None
        self._changes: list[float] = []

    def add_image(self, prediction: Image, truth: Image) -> None:
        """Add the next image. Both are linear RGB (H, W, 3) in the clip's one scale, in which white is 1."""
        truth_stops = _convert_to_stops(truth)
        error = _convert_to_stops(prediction) - truth_stops
        if self._previous:
            self._changes.append(_measure_change(*self._previous, truth_stops, error))
        self._previous = truth_stops, error

    def compute(self) -> float:
        """Return the mean absolute change of the error, in stops per frame; 0 for fewer than two images."""
        return float(np.mean(self._changes)) if self._changes else 0.0


def _convert_to_stops(image: Image) -> Plane:
    return np.log2(np.maximum(compute_luminance(image), 0) + np.float32(_BLACK_LEVEL))


def _measure_change(previous_truth: Plane, previous_error: Plane, truth: Plane, error: Plane) -> float:
    positions = _track_pixels(truth, previous_truth)
    previous = cv2.remap(
        np.dstack([previous_truth, previous_error]), positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    height, width = truth.shape
    is_inside = ((positions > -0.5) & (positions < np.array([width, height]) - 0.5)).all(axis=-1)
    truth_change = truth - previous[..., 0]
    # The illumination of a real scene may change everywhere at once.
    is_tracked = is_inside & (np.abs(truth_change - np.median(truth_change)) < _MAX_TRACKING_ERROR_STOPS)
    block_changes = _compute_block_medians(error - previous[..., 1], is_tracked)
    if not block_changes.size:  # a cut, across which only the overall level is comparable
        return abs(float(np.median(error) - np.median(previous_error)))
    return float(np.abs(block_changes).mean())


def _track_pixels(truth: Plane, previous_truth: Plane) -> NDArray[np.float32]:
    """Return the position (H, W, 2) of each pixel of `truth` in the previous image, as x and y."""
    height, width = truth.shape
    padding = (0, max(0, _MIN_FLOW_SIDE - height)), (0, max(0, _MIN_FLOW_SIDE - width))
    current, previous = (
        np.pad(np.interp(stops, _FLOW_RANGE_STOPS, (0, 255)).round().astype(np.uint8), padding, "edge")
        for stops in (truth, previous_truth)
    )
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = estimator.calc(current, previous, None)[:height, :width]  # type: ignore[call-overload]
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height)))
    return np.asarray(flow + grid, np.float32)


def _compute_block_medians(values: Plane, is_valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the median of the valid values of each block that has enough of them."""
    height, width = values.shape
    masked = np.where(is_valid, values, np.nan)
    padded = np.pad(masked, ((0, -height % _BLOCK_SIDE), (0, -width % _BLOCK_SIDE)), constant_values=np.nan)
    tiles = padded.reshape(-1, _BLOCK_SIDE, padded.shape[1] // _BLOCK_SIDE, _BLOCK_SIDE)
    blocks = tiles.swapaxes(1, 2).reshape(-1, _BLOCK_SIDE**2)
    valid_counts = np.isfinite(blocks).sum(axis=1)
    is_usable = valid_counts >= _MIN_TRACKED_FRACTION * _BLOCK_SIDE**2
    # NaN sorts last, and this is many times faster than nanmedian.
    return np.asarray(np.sort(blocks[is_usable], axis=1)[np.arange(is_usable.sum()), valid_counts[is_usable] // 2])
