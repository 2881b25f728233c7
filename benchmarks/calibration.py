"""The CPU time of calibrating and aligning a handheld bracket, beside that of `deghost`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from measurement import Measurement, measure_best_times

import hdrbench
from hdrbench.data.calibration.calibrator import calibrate_frames
from hdrbench.data.frame_alignment import align_frames
from hdrbench.data.scene import Frames

SIZES = [(1500, 1000), (3000, 2000)]
TIMES = np.array([1.0, 4.0, 16.0])
SHAKE_PIXELS = 20
REPEAT_COUNT = 2
MAX_TIME_RATIO = 1.5
PANORAMA = Path(__file__).resolve().parents[1] / "datasets/sample/courtyard.exr"


def measure_calibration() -> Iterator[Measurement]:
    """Time both in turns at each size, and yield the fastest run of each."""
    deghost = hdrbench.load_model("deghost")
    for width, height in SIZES:
        frames = simulate_handheld_bracket(width, height)
        calls = (partial(function, frames, TIMES) for function in (_calibrate_and_align, deghost.predict))
        seconds, deghost_seconds = measure_best_times(*calls, round_count=REPEAT_COUNT)
        work = f"calibration and alignment, {width}x{height}"
        yield Measurement(work, "`deghost`", seconds, deghost_seconds, MAX_TIME_RATIO, is_ceiling=True)


def simulate_handheld_bracket(width: int, height: int) -> Frames:
    """Return three shifted 8-bit exposures of a sample panorama, with an S-shaped response."""
    margin = 2 * SHAKE_PIXELS
    radiance = cv2.resize(hdrbench.read_image(PANORAMA), (width + margin, height + margin))
    radiance /= np.quantile(radiance[::8, ::8], 0.999)
    frames = np.empty((len(TIMES), height, width, 3), np.float32)
    for index, exposure_time in enumerate(TIMES.tolist()):
        offset = index * SHAKE_PIXELS
        codes = np.clip(radiance[offset : offset + height, offset : offset + width] * exposure_time, 0, 1) ** (1 / 2.2)
        smoothstep = codes**2 * (3 - 2 * codes)
        frames[index] = np.rint((codes + smoothstep) / 2 * 255) / 255
    return frames


def _calibrate_and_align(frames: Frames, times: np.ndarray) -> Frames:
    measured_times, _ = calibrate_frames(frames, times)
    return align_frames(frames, measured_times)
