"""`deghost`: a merge that aligns each frame by optical flow and rejects what disagrees with the reference."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.data.frame_alignment import estimate_sampling_map, fill_uncovered_pixels, list_neighbour_pairs, warp_frame
from hdrbench.data.scene import Frames, Times, get_reference_index, linearize_frame
from hdrbench.images.colour import GAMMA, compute_channel_maximum
from hdrbench.images.types import Image
from hdrbench.strips import split_rows

_STRIP_PIXELS = 2**20
_HALO_ROWS = 32

_CLIPPING_START = 0.94  # codes count as clipped gradually, over a ramp from here
_CLIPPING_RAMP = 0.05
_FINE_RESPONSE_ERROR = 0.02  # relative error allowed for responses that are not exactly gamma 2.2
_COARSE_RESPONSE_ERROR = 0.03
_COARSE_VARIANCE_REDUCTION = 8
_HALF_CONFIDENCE_EXCESS = 40  # the mismatch, in noise variances, at which a frame fills half of a clipped pixel

_NOISE_SAMPLE_ROWS = 1024
_MIN_NOISE_VARIANCE = 2e-5
_DEFAULT_NOISE_VARIANCE = 1e-4


class _Estimate(NamedTuple):
    """The merged radiance and the exposure time accumulated in each of its values, both (H, W, 3)."""

    radiance: Image
    exposure: Image


@dataclass(frozen=True)
class Deghost:
    """Adds frames to the reference one by one, outwards, as far as each agrees with it given the noise.

    Where the result so far is clipped, a shorter frame counts unless it is too dark to have clipped it.

    Args:
        flow: Whether to align each frame by optical flow before it is added.
        tolerance: A factor on the mismatch that is accepted. Higher values give less noise and more ghosts.
        fill_borders: Whether pixels that an aligned frame does not cover come from the result so far. If not, the
            frame's border is repeated, which can leave streaks in highlights.
    """

    flow: bool = True
    tolerance: float = 1.0
    fill_borders: bool = True

    def predict(self, frames: Frames, times: Times) -> Image:
        """Merge `frames` (F, H, W, 3), sorted by `times`, into radiance (H, W, 3) per unit of time."""
        reference = get_reference_index(len(frames))
        noise_variance = _estimate_noise_variance(frames[reference])
        radiance = linearize_frame(frames[reference], times[reference])
        exposure = np.full_like(radiance, times[reference])
        height, width = radiance.shape[:2]
        strips = list(split_rows(height, max(_HALO_ROWS * 4, _STRIP_PIXELS // width), _HALO_ROWS))

        for index, neighbour in list_neighbour_pairs(len(frames)):
            time, clip_time = float(times[index]), float(times[min(neighbour, reference)])
            frame = self._align(frames[index], time, radiance, clip_time)
            # Strips overlap, so all of them are computed before any is written.
            updates = [
                self._add_frame(_Estimate(radiance[wide], exposure[wide]), frame[wide], time, clip_time, noise_variance)
                for _, wide, _ in strips
            ]
            for (rows, _, inner), update in zip(strips, updates, strict=True):
                radiance[rows], exposure[rows] = update.radiance[inner], update.exposure[inner]
            del updates, frame
        return radiance

    def _align(self, frame: Image, time: float, target: Image, clip_time: float) -> Image:
        sampling_map = estimate_sampling_map(frame, time, target, max(time, clip_time)) if self.flow else None
        if sampling_map is None:
            return frame
        warped = warp_frame(frame, sampling_map)
        if self.fill_borders:
            fill_uncovered_pixels(warped, time, sampling_map, target, clip_time)
        return warped

    def _add_frame(
        self, estimate: _Estimate, frame: Image, time: float, clip_time: float, noise_variance: float
    ) -> _Estimate:
        """Update `estimate` with `frame`. `clip_time` is the shortest time merged so far, at which `estimate` clips."""
        merged, exposure = estimate
        radiance = linearize_frame(frame, time)
        excess = _measure_mismatch(estimate, radiance, time, clip_time, noise_variance) / self.tolerance
        # A frame that is off by `excess` noise variances counts as that much noisier.
        weight = time / (1 + excess[..., None] * (1 + time / exposure))

        if time >= clip_time:
            weight = weight * (1 - _compute_clipping_mask(frame))
            merged = merged + (radiance - merged) * (weight / (weight + exposure))
            return _Estimate(merged, np.asarray(exposure + weight, np.float32))

        clipped = _compute_clipping_mask((merged * np.float32(clip_time)) ** np.float32(1 / GAMMA))
        confidence = (1 / (1 + _blur(excess, 2) / _HALF_CONFIDENCE_EXCESS))[..., None]
        fraction = np.maximum(weight / (weight + exposure), clipped * confidence)
        radiance = np.maximum(radiance, merged * clipped)
        return _Estimate(
            merged + (radiance - merged) * fraction, exposure * (1 - clipped) + np.maximum(weight, time * clipped)
        )


def _measure_mismatch(
    estimate: _Estimate, radiance: Image, time: float, clip_time: float, noise_variance: float
) -> Image:
    """Return the squared difference (H, W) that noise does not explain, in noise variances, over two scales."""
    clip_level = np.float32(1 / max(time, clip_time))
    expected, observed = np.minimum(estimate.radiance, clip_level), np.minimum(radiance, clip_level)
    level = _blur((expected + observed) / 2, 1)

    shot_variance = noise_variance * level * (1 / estimate.exposure + 1 / time)
    read_variance = (2 * noise_variance + 1e-5) ** 2 * (estimate.exposure**-2 + time**-2)
    variance = shot_variance + read_variance + (_FINE_RESPONSE_ERROR * level) ** 2
    coarse_variance = variance / _COARSE_VARIANCE_REDUCTION + (_COARSE_RESPONSE_ERROR * level) ** 2

    difference = expected - observed
    fine = _blur(_average_channels(difference**2 / variance), 1.0)
    coarse = _average_channels(_blur(difference, 1.5) ** 2 / coarse_variance)
    return np.asarray(np.maximum(fine - 1, 0) + np.maximum(coarse - 1, 0) / 4)


def _blur(image: NDArray[np.floating], sigma: float) -> Image:
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def _average_channels(image: Image) -> Image:
    return np.asarray(image @ np.full(3, 1 / 3, np.float32))


def _compute_clipping_mask(frame: Image) -> Image:
    return np.clip((frame - np.float32(_CLIPPING_START)) / np.float32(_CLIPPING_RAMP), 0, 1)


def _estimate_noise_variance(frame: Image) -> float:
    """Estimate the noise variance at white from the lower quartile of the high-pass power of unclipped pixels."""
    top = max(0, (len(frame) - _NOISE_SAMPLE_ROWS) // 2)
    radiance = linearize_frame(frame[top : top + _NOISE_SAMPLE_ROWS])
    high_pass = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6
    detail = np.asarray(cv2.filter2D(radiance, -1, high_pass), np.float32)
    level = _blur(radiance, 1)
    # Texture is correlated between channels and noise is not, so the red-green difference isolates the noise.
    power = _blur((detail[..., 0] - detail[..., 1]) ** 2 / (level[..., 0] + level[..., 1] + 1e-3), 3)
    peak = compute_channel_maximum(level)
    usable = power[(peak < 0.8) & (peak > 0.01)]
    if not usable.size:
        return _DEFAULT_NOISE_VARIANCE
    return max(1.3 * float(np.quantile(usable, 0.25)), _MIN_NOISE_VARIANCE)
