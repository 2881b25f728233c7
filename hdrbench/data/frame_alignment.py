"""Aligning the frames of a bracket with its reference frame by dense optical flow."""

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.data.scene import Frames, Times, get_reference_index, linearize_frame
from hdrbench.images.colour import GAMMA, compute_luminance
from hdrbench.images.types import Image

type SamplingMap = NDArray[np.float32]

_MIN_SIDE = 32  # DIS needs an image pyramid
_MAX_SIDE = 2**15 - 1  # the limit of cv2.remap
_MAX_FLOW_PIXELS = 2e6
_FLOW_SMOOTHNESS = 40
_MAX_STATIC_DISPLACEMENT = 0.1  # pixels
_CLIPPING_START = 0.85  # linear
_LOCAL_MEAN_CELL_COUNT = 16


def align_frames(frames: Frames, times: Times) -> Frames:
    """Warp every frame onto the reference frame.

    Frames are aligned outwards from the reference, each to its aligned neighbour, with which it has the most
    well-exposed pixels in common. Pixels that a frame does not cover are copied from that neighbour and re-exposed.

    Args:
        frames: Gamma 2.2 frames, (F, H, W, 3) in [0, 1], sorted from the shortest exposure to the longest.
        times: Their relative exposure times, (F,).

    Returns:
        A new array of the same shape, in which the reference is unchanged. So are frames in which nothing moves by
        0.1 pixels, and frames with a side below 32 or above 32,767 pixels.
    """
    aligned = frames.copy()
    for index, neighbour in list_neighbour_pairs(len(frames)):
        time, neighbour_time = float(times[index]), float(times[neighbour])
        target = linearize_frame(aligned[neighbour], neighbour_time)
        sampling_map = estimate_sampling_map(frames[index], time, target, max(time, neighbour_time))
        if sampling_map is None or _is_static(sampling_map):
            continue
        aligned[index] = warp_frame(frames[index], sampling_map)
        fill_uncovered_pixels(aligned[index], time, sampling_map, target, neighbour_time)
    return aligned


def list_neighbour_pairs(frame_count: int) -> list[tuple[int, int]]:
    """List each frame's index with that of its neighbour towards the reference: shorter frames first, outwards."""
    reference = get_reference_index(frame_count)
    shorter = [(index, index + 1) for index in reversed(range(reference))]
    longer = [(index, index - 1) for index in range(reference + 1, frame_count)]
    return shorter + longer


def estimate_sampling_map(frame: Image, time: float, target: Image, common_time: float) -> SamplingMap | None:
    """Estimate, by DIS optical flow, the position in `frame` of each pixel of `target`.

    Args:
        frame: A gamma 2.2 frame, (H, W, 3).
        time: The exposure time of `frame`.
        target: Linear radiance per unit of time, (H, W, 3).
        common_time: The exposure time at which both are rendered for matching, so that they clip alike.

    Returns:
        The x and y coordinates, (H, W, 2), or None if the frame is too small or too large for optical flow.
    """
    height, width = frame.shape[:2]
    scale = min(1, (_MAX_FLOW_PIXELS / (height * width)) ** 0.5)
    if round(min(height, width) * scale) < _MIN_SIDE or max(height, width) > _MAX_SIDE:
        return None
    target_grey = _render_grey(target, common_time, scale)
    frame_grey = _render_grey(linearize_frame(frame, time), common_time, scale)

    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    estimator.setVariationalRefinementAlpha(_FLOW_SMOOTHNESS)
    flow = estimator.calc(target_grey, frame_grey, None)  # type: ignore[call-overload]

    sampling_map = np.asarray(cv2.resize(flow, (width, height)), np.float32)
    sampling_map /= scale
    sampling_map[..., 0] += np.arange(width)
    sampling_map[..., 1] += np.arange(height)[:, None]
    return sampling_map


def warp_frame(frame: Image, sampling_map: SamplingMap) -> Image:
    """Sample `frame` bicubically at `sampling_map`. Positions outside the frame repeat its border."""
    warped = cv2.remap(frame, sampling_map, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(np.clip(warped, 0, 1, out=warped), np.float32)


def fill_uncovered_pixels(
    warped: Image, time: float, sampling_map: SamplingMap, target: Image, clip_time: float
) -> None:
    """Replace, in place, the pixels of `warped` that were sampled outside the frame by `target`, re-exposed.

    Args:
        warped: The result of `warp_frame`, (H, W, 3).
        time: Its exposure time.
        sampling_map: The map that it was warped with.
        target: Linear radiance per unit of time, (H, W, 3).
        clip_time: The exposure time at which `target` clips. Where it does, it is only a lower bound, and the local
            mean of `warped` is used if that is brighter, so that a sky continues without a dark band.
    """
    uncovered = _find_uncovered_pixels(sampling_map)
    if not uncovered.any():
        return
    radiance = target[uncovered]
    codes = np.minimum(radiance * np.float32(time), 1) ** np.float32(1 / GAMMA)
    if time < clip_time:
        clipped = np.clip((radiance * np.float32(clip_time) - _CLIPPING_START) / (1 - _CLIPPING_START), 0, 1)
        codes += clipped * np.maximum(_compute_local_mean(warped)[uncovered] - codes, 0)
    warped[uncovered] = np.minimum(codes, 1)


def _compute_local_mean(frame: Image) -> Image:
    height, width = frame.shape[:2]
    cell_side = min(height, width) // _LOCAL_MEAN_CELL_COUNT
    cells = cv2.resize(frame, (width // cell_side, height // cell_side), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(cells, (width, height)), np.float32)


def _render_grey(radiance: Image, time: float, scale: float) -> NDArray[np.uint8]:
    """Resize `radiance` by `scale`, expose it for `time` and encode its luminance in 8 bits."""
    if scale < 1:
        radiance = np.asarray(cv2.resize(radiance, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    luminance = compute_luminance(np.minimum(radiance * np.float32(time), 1))
    return np.asarray(np.rint(luminance ** (1 / GAMMA) * 255), np.uint8)


def _is_static(sampling_map: SamplingMap) -> bool:
    height, width = sampling_map.shape[:2]
    x_displacement = np.abs(sampling_map[..., 0] - np.arange(width, dtype=np.float32)).max()
    y_displacement = np.abs(sampling_map[..., 1] - np.arange(height, dtype=np.float32)[:, None]).max()
    return bool(max(x_displacement, y_displacement) < _MAX_STATIC_DISPLACEMENT)


def _find_uncovered_pixels(sampling_map: SamplingMap) -> NDArray[np.bool_]:
    height, width = sampling_map.shape[:2]
    x, y = sampling_map[..., 0], sampling_map[..., 1]
    return np.asarray((x < -0.5) | (x > width - 0.5) | (y < -0.5) | (y > height - 0.5))
