"""`rtmo`: Kovaleski and Oliveira's reverse tone mapping (2014), as in Banterle's HDR Toolbox."""

from dataclasses import dataclass

from hdrbench.data.scene import Frames, Times
from hdrbench.images.colour import GAMMA, compute_channel_maximum
from hdrbench.images.types import Image
from hdrbench.zoo.classical.bilateral_grid import apply_bilateral_filter
from hdrbench.zoo.classical.luminance import compute_frame_luminance, replace_luminance

_MAX_BOOST = 4
_CODE_TOLERANCE = 1e-3  # for the rounding of 8-bit codes to float32


@dataclass(frozen=True)
class Rtmo:
    """A linear expansion, up to four times brighter around saturated pixels.

    Args:
        threshold: The 8-bit code above which a pixel is saturated.
        sigma_space: The spatial sigma of the filter that spreads the brightness, in pixels.
        sigma_range: Its sigma in linear luminance.
        black: The display's black level, in cd/m2.
        white: The display's peak luminance, in cd/m2.
    """

    threshold: float = 254
    sigma_space: float = 150
    sigma_range: float = (25 / 255) ** GAMMA
    black: float = 0.3
    white: float = 1200

    def __post_init__(self) -> None:
        if self.sigma_space < 1:
            raise ValueError(f"sigma_space must be at least 1, got {self.sigma_space}")
        if self.sigma_range < 1e-3:
            raise ValueError(f"sigma_range must be at least 0.001, got {self.sigma_range}")

    def predict(self, frames: Frames, times: Times) -> Image:
        """Expand the one frame in `frames` (1, H, W, 3) to cd/m2, (H, W, 3)."""
        frame = frames[0]
        luminance = compute_frame_luminance(frame)
        expanded = (self.black + (self.white - self.black) * luminance) / _MAX_BOOST
        is_saturated = compute_channel_maximum(frame) * 255 > self.threshold + _CODE_TOLERANCE
        if is_saturated.any():
            boost_map = apply_bilateral_filter(
                is_saturated.astype(float), luminance, self.sigma_space, self.sigma_range
            )
            expanded *= 1 + (_MAX_BOOST - 1) * boost_map
        return replace_luminance(frame, luminance, expanded)
