"""Kalantari and Ramamoorthi's alignment: Liu's flow between equalized exposures, then cubic warping."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hdrbench.compilation import compile_loop
from hdrbench.data.scene import Frames, Times, get_reference_index
from hdrbench.images.types import Image
from hdrbench.zoo.classical.exposure import change_exposure
from hdrbench.zoo.classical.liu_flow.estimation import estimate_flow
from hdrbench.zoo.classical.liu_flow.solver import Array

_MIN_SIDE = 3  # The cubic border rule extrapolates from three samples.


def align_by_flow(frames: Frames, times: Times, thread_count: int = 1) -> Frames:
    """Warp every frame onto the reference frame.

    Args:
        frames: (F, H, W, 3) gamma-encoded frames, from the shortest to the longest exposure.
        times: (F,) relative exposure times.
        thread_count: How many frames are aligned at once. The result does not depend on it.

    Returns:
        The aligned frames. Pixels whose flow leaves the image come from the re-exposed reference frame. Frames with a
        side below 3 pixels are unchanged.
    """
    if min(frames.shape[1:3]) < _MIN_SIDE:
        return frames
    reference_index = get_reference_index(len(frames))
    reference = frames[reference_index].astype(np.float64)

    def align_frame(index: int) -> Image:
        if index == reference_index:
            return np.asarray(frames[index])
        frame, time_ratio = frames[index].astype(np.float64), times[index] / times[reference_index]
        flow = estimate_frame_flow(reference, frame, time_ratio)
        warped = change_exposure(reference, time_ratio)
        _warp_cubically(_extrapolate_border(frame), flow, warped)
        return warped.astype(np.float32)

    with ThreadPoolExecutor(thread_count) as executor:
        return np.stack(list(executor.map(align_frame, range(len(frames)))))


def estimate_frame_flow(reference: Array, frame: Array, time_ratio: float) -> Array:
    """Return the flow (H, W, 2) from `reference` to `frame`, which is exposed `time_ratio` times as long."""
    return estimate_flow(change_exposure(reference, max(time_ratio, 1)), change_exposure(frame, max(1 / time_ratio, 1)))


def _extrapolate_border(image: Array) -> Array:
    """Add one sample on every side by Keys' boundary condition, as MATLAB's `interp2` does."""
    extended = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    for lines in (extended, extended.swapaxes(0, 1)):
        lines[0] = 3 * lines[1] - 3 * lines[2] + lines[3]
        lines[-1] = 3 * lines[-2] - 3 * lines[-3] + lines[-4]
    return extended


@compile_loop
def _compute_cubic_weights(t: float) -> tuple[float, float, float, float]:
    """Return Keys' weights (a = -0.5) of the samples at -1, 0, 1 and 2 for the position `t` in [0, 1]."""
    return ((2 - t) * t - 1) * t / 2, ((3 * t - 5) * t * t + 2) / 2, ((4 - 3 * t) * t + 1) * t / 2, (t - 1) * t * t / 2


@compile_loop
def _warp_cubically(extended: Array, flow: Array, warped: Array) -> None:
    """Overwrite the pixels of `warped` whose flow stays inside the image with clamped samples of `extended`."""
    height, width, _ = flow.shape
    for row in range(height):
        for column in range(width):
            x, y = column + flow[row, column, 0], row + flow[row, column, 1]
            if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
                continue
            left, top = min(int(x), width - 2), min(int(y), height - 2)
            x_weights, y_weights = _compute_cubic_weights(x - left), _compute_cubic_weights(y - top)
            for channel in range(3):
                total = 0.0
                for y_tap in range(4):
                    for x_tap in range(4):
                        total += y_weights[y_tap] * x_weights[x_tap] * extended[top + y_tap, left + x_tap, channel]
                warped[row, column, channel] = min(max(total, 0.0), 1.0)
