"""`meo`: Masia et al.'s expansion operator (2009 and 2017), as in Banterle's HDR Toolbox."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdrbench.data.scene import Frames, Times
from hdrbench.images.types import Image
from hdrbench.zoo.classical.bilateral_grid import apply_bilateral_filter
from hdrbench.zoo.classical.luminance import Plane, compute_frame_luminance, replace_luminance

_KEY_QUANTILES = (0.01, 0.99)
_OVEREXPOSED_LUMINANCE = 254 / 255
_MAX_GAMMA = 10
_DENOISE_SIGMA_SPACE = 32
_DENOISE_SIGMA_RANGE = 0.01


@dataclass(frozen=True)
class Meo:
    """A gamma curve on luminance, whose exponent is a regression on the image's key.

    Args:
        version: The year of the paper whose regression is used.
        denoise: Whether to expand a bilaterally filtered base layer only, so that noise is not amplified.
        white: The display's peak luminance, in cd/m2.
    """

    version: Literal[2009, 2017] = 2017
    denoise: bool = False
    white: float = 1000

    def __post_init__(self) -> None:
        if self.version not in (2009, 2017):
            raise ValueError(f"version must be 2009 or 2017, got {self.version!r}")

    def predict(self, frames: Frames, times: Times) -> Image:
        """Expand the one frame in `frames` (1, H, W, 3) to cd/m2, (H, W, 3)."""
        luminance = base = compute_frame_luminance(frames[0])
        if self.denoise:
            base = apply_bilateral_filter(luminance, luminance, _DENOISE_SIGMA_SPACE, _DENOISE_SIGMA_RANGE)
        gain = np.power(base, self._compute_gamma(luminance) - 1, out=np.zeros_like(base), where=base > 0)
        return replace_luminance(frames[0], luminance, self.white * luminance * gain)

    def _compute_gamma(self, luminance: Plane) -> float:
        if not luminance.any():
            return 1
        log_mean = float(np.log(luminance + 1e-6).mean())
        key = _compute_key(luminance, log_mean)
        if self.version == 2009:
            return 10.44 * key - 6.282
        overexposed_fraction = float((luminance >= _OVEREXPOSED_LUMINANCE).mean())
        gamma = 2.4379 + 0.2319 * log_mean - 1.1228 * key + 0.85 * overexposed_fraction
        # The regression does not hold for very dark or nearly flat images, which it would invert or overflow.
        return gamma if 0 < gamma < _MAX_GAMMA else 1


def _compute_key(luminance: Plane, log_mean: float) -> float:
    """Return the position of `log_mean` within the log range of the positive `luminance`, or -1 if that is flat."""
    positive = luminance[luminance > 0]
    ranks = [max(1, int(quantile * positive.size + 0.5)) - 1 for quantile in _KEY_QUANTILES]
    low, high = np.log(np.partition(positive, ranks)[ranks])
    return float((log_mean - low) / (high - low)) if high > low else -1
