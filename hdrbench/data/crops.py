"""Random square crops."""

from dataclasses import dataclass

import numpy as np

from hdrbench.images.colour import compute_channel_maximum
from hdrbench.images.types import Image

_MAX_ATTEMPTS = 20
_SUFFICIENT_NONZERO_FRACTION = 0.75
_PROBE_SIDE = 64


@dataclass(frozen=True)
class Box:
    """A square region, in pixels."""

    top: int
    left: int
    side: int

    def crop(self, image: Image) -> Image:
        """Return a view of this region of an image (H, W, C) or of each frame of a stack (F, H, W, C)."""
        return image[..., self.top : self.top + self.side, self.left : self.left + self.side, :]


def sample_box(image: Image, side: int, rng: np.random.Generator) -> Box:
    """Sample a square of `side` pixels, or the largest that fits, avoiding black borders and masked areas."""
    height, width = image.shape[:2]
    side = min(side, height, width)
    stride = 1 + side // _PROBE_SIDE
    best_box, best_fraction = Box(0, 0, side), -1.0
    for _ in range(_MAX_ATTEMPTS):
        box = Box(int(rng.integers(height - side + 1)), int(rng.integers(width - side + 1)), side)
        nonzero_fraction = float((compute_channel_maximum(box.crop(image)[::stride, ::stride]) > 0).mean())
        if nonzero_fraction > best_fraction:
            best_box, best_fraction = box, nonzero_fraction
        if nonzero_fraction > _SUFFICIENT_NONZERO_FRACTION:
            break
    return best_box
