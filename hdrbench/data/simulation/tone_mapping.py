"""OpenCV's Reinhard, Drago and Mantiuk operators, guarded against inputs for which they return NaN."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np

from hdrbench.data.simulation.camera import compute_clip_level, quantize
from hdrbench.data.simulation.response_curves import apply_gamma
from hdrbench.images.colour import GAMMA, compute_luminance
from hdrbench.images.types import Image

_MIN_SIDE = 4
_MIN_CONTRAST = 1e-4


@contextmanager
def use_one_opencv_thread() -> Iterator[None]:
    """Make results reproducible: OpenCV's sums and optical flow depend on its number of threads."""
    thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(thread_count)


def apply_tone_mapper(radiance: Image, name: str, rng: np.random.Generator | None = None) -> Image:
    """Tone-map an image with OpenCV's default parameters at gamma 2.2.

    Args:
        radiance: Linear RGB, (H, W, 3).
        name: "reinhard", "drago" or "mantiuk".
        rng: If given, the parameters are perturbed slightly.

    Returns:
        An 8-bit frame, (H, W, 3) in [0, 1], which does not depend on OpenCV's number of threads.
    """
    # The operators divide by the maximum, so an unclipped sun would leave the rest black; zeros give NaN.
    bounded = np.clip(radiance / np.float32(compute_clip_level(radiance, 0.001)), 1e-6, 1)
    if min(bounded.shape[:2]) < _MIN_SIDE or np.ptp(compute_luminance(bounded)) < _MIN_CONTRAST:
        return quantize(apply_gamma(bounded))
    # They subtract the minimum. A pixel that becomes 0 in all channels can give NaN, which corrupts their scaling.
    bounded.flat[bounded.argmin()] *= 0.999
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # OpenCV warns about its own calls
    with use_one_opencv_thread():
        mapped = _create_operator(name, rng).process(bounded)
    return quantize(np.nan_to_num(np.asarray(mapped, np.float32)))


def _create_operator(name: str, rng: np.random.Generator | None) -> cv2.Tonemap:
    def perturb(default: float, spread: float) -> float:
        return default + (rng.uniform(-spread, spread) if rng else 0)

    gamma = perturb(GAMMA, 0.1)
    if name == "reinhard":
        return cv2.createTonemapReinhard(gamma, intensity=perturb(0, 0.3), light_adapt=1.0, color_adapt=0.0)
    if name == "drago":
        return cv2.createTonemapDrago(gamma, saturation=perturb(1, 0.05), bias=perturb(0.85, 0.03))
    return cv2.createTonemapMantiuk(gamma, scale=perturb(0.7, 0.03), saturation=perturb(1, 0.05))
