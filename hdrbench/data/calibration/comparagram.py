"""Measuring which code in a longer frame corresponds to each code in a shorter one, also when things move."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.data.scene import Frames
from hdrbench.images.colour import compute_channel_maximum, compute_luminance
from hdrbench.images.types import Image

type Vector = NDArray[np.float64]

_THUMBNAIL_PIXELS = 100_000
_MIN_FLOW_SIDE = 32
_CLIPPED_CODE = 0.99
_CENSORED_CODE = 0.965  # above it, the exclusion of clipped samples biases a bin
_BLACK_CODE = 0.004
_BIN_COUNT = 64
_MIN_BIN_SAMPLES = 8
_MIN_SMOOTH_SAMPLES = 5000
_MIN_MOTION_RESIDUAL = 0.04
_QUANTIZATION_STEP = 1 / 255
_MIN_UNCERTAINTY = 0.25 / 255
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Comparagram:
    """Points on the curves that map codes between neighbouring frames. Every attribute has one value per point.

    Attributes:
        pair: The index of the shorter frame; the longer frame is the next.
        channel: The colour channel.
        short: The code in the shorter frame, in [0, 1].
        long: The code of the same radiance in the longer frame.
        uncertainty: The standard error of the point across the curve, in codes.
    """

    pair: NDArray[np.int64]
    channel: NDArray[np.int64]
    short: Vector
    long: Vector
    uncertainty: Vector

    def __len__(self) -> int:
        return len(self.pair)

    def select(self, mask: NDArray[np.bool_]) -> Comparagram:
        """Return the points where `mask` is true."""
        return Comparagram(*(values[mask] for values in vars(self).values()))


def make_thumbnails(frames: Frames) -> list[Image]:
    """Reduce `frames` (F, H, W, 3) by an integer factor to at most 0.1 megapixels, which also averages noise."""
    height, width = frames.shape[1:3]
    factor = min(int(np.ceil((height * width / _THUMBNAIL_PIXELS) ** 0.5)), height, width)
    size = (width // factor, height // factor)
    cropped = frames[:, : size[1] * factor, : size[0] * factor]
    return [np.asarray(cv2.resize(frame, size, interpolation=cv2.INTER_AREA)) for frame in cropped]


def measure_comparagram(thumbnails: Sequence[Image]) -> Comparagram:
    """Measure each pair of neighbours among `thumbnails`, which are sorted from the shortest exposure."""
    points = []
    for pair, (short, long) in enumerate(pairwise(thumbnails)):
        short_codes, long_codes = _sample_corresponding_pixels(short, long)
        for channel in range(3):
            bins = _summarize_bins(short_codes[:, channel], long_codes[:, channel])
            points += [(pair, channel, *point) for point in bins if point[1] < _CENSORED_CODE]
    pairs, channels, shorts, longs, uncertainties = np.reshape(points, (-1, 5)).T
    return Comparagram(pairs.astype(np.int64), channels.astype(np.int64), shorts, longs, uncertainties)


def _sample_corresponding_pixels(short: Image, long: Image) -> tuple[Image, Image]:
    """Return the codes (N, 3) of pixels that show the same point in both frames, unclipped and away from edges."""
    short, is_covered = _register_to_nearest_pixel(short, long)
    is_usable = is_covered & (np.maximum(compute_channel_maximum(short), compute_channel_maximum(long)) < _CLIPPED_CODE)
    if is_usable.sum() > 2 * _MIN_SMOOTH_SAMPLES:
        # Contrast relative to the level, so that highlights are not excluded for being bright.
        grey = compute_luminance(short + long)
        contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / (grey + 0.1)
        is_usable &= contrast <= np.quantile(contrast[is_usable], 0.7)
    short, long = short[is_usable], long[is_usable]
    # A moving object can fill a bin by itself, but is an outlier among the pixels that share its code in one frame.
    short_grey, long_grey = compute_luminance(short), compute_luminance(long)
    is_static = _find_predictable_samples(short_grey, long_grey) & _find_predictable_samples(long_grey, short_grey)
    return short[is_static], long[is_static]


def _find_predictable_samples(source: Image, target: Image) -> NDArray[np.bool_]:
    """Mark the samples whose `target` code is near the median of those with a similar `source` code."""
    residuals = np.zeros_like(target)
    for members in _group_by_bin(source):
        residuals[members] = np.abs(target[members] - np.median(target[members]))
    typical_residual = np.median(residuals) if len(residuals) else 0
    return np.asarray(residuals <= _MIN_MOTION_RESIDUAL + 4 * typical_residual)


def _group_by_bin(codes: Image) -> list[NDArray[np.int64]]:
    """Return the indices of the `codes` (N,) in each bin that is not empty."""
    bin_indices = (codes * _BIN_COUNT).astype(np.uint8)
    groups = np.split(np.argsort(bin_indices, kind="stable"), np.cumsum(np.bincount(bin_indices)))
    return [group for group in groups if len(group)]


def _register_to_nearest_pixel(short: Image, long: Image) -> tuple[Image, NDArray[np.bool_]]:
    """Warp `short` onto `long` without interpolating codes. Also return the mask of pixels that it covers."""
    height, width = short.shape[:2]
    if min(height, width) < _MIN_FLOW_SIDE:
        return short, np.ones((height, width), bool)
    # The response is not known yet, so the frames are made comparable by matching their histograms.
    matched = np.stack([_match_histogram(short[..., channel], long[..., channel]) for channel in range(3)], axis=-1)
    long_grey, short_grey = (np.rint(compute_luminance(image) * 255).astype(np.uint8) for image in (long, matched))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flow = np.rint(estimator.calc(long_grey, short_grey, None)).astype(np.int64)  # type: ignore[call-overload]
    x, y = flow[..., 0] + np.arange(width), flow[..., 1] + np.arange(height)[:, None]
    is_covered = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    return short[y.clip(0, height - 1), x.clip(0, width - 1)], is_covered


def _match_histogram(source: Image, target: Image) -> Image:
    quantiles = np.linspace(0, 1, 65)
    source_levels, target_levels = (np.quantile(plane[::2, ::2], quantiles) for plane in (source, target))
    return np.interp(source, source_levels, target_levels).astype(np.float32)


def _summarize_bins(short: Image, long: Image) -> list[tuple[float, float, float]]:
    """Bin the samples along the diagonal, which treats the noise of both frames alike.

    Returns:
        For each bin, the mean short and long codes of its inliers, and their standard error.
    """
    is_lit = np.minimum(short, long) > _BLACK_CODE
    short, long = short[is_lit], long[is_lit]
    points = []
    for members in _group_by_bin((short + long) / 2):
        if len(members) < _MIN_BIN_SAMPLES:
            continue
        difference = long[members] - short[members]
        deviation = np.abs(difference - np.median(difference))
        sigma = _MAD_TO_SIGMA * float(np.median(deviation))
        inliers = members[deviation <= 2.5 * sigma + 1.5 * _QUANTIZATION_STEP]
        # Neighbouring pixels are correlated, so the error falls more slowly than for independent samples.
        uncertainty = np.hypot(sigma / len(inliers) ** 0.25, _MIN_UNCERTAINTY)
        points.append((float(short[inliers].mean()), float(long[inliers].mean()), float(uncertainty)))
    return points
