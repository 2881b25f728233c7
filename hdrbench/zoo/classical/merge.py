"""`merge`: a weighted mean of the frames, without alignment."""

import numpy as np

from hdrbench.data.scene import Frames, Times, linearize_frame
from hdrbench.images.types import Image

_FALLBACK_WEIGHT = np.float32(1e-6)


class Merge:
    """Debevec and Malik's triangle weights. A value that every frame clips comes from the shortest frame."""

    def predict(self, frames: Frames, times: Times) -> Image:
        """Merge `frames` (F, H, W, 3), sorted by `times`, into radiance (H, W, 3) per unit of time."""
        weighted_sum, weight_sum = np.zeros_like(frames[0]), np.zeros_like(frames[0])
        for index, (frame, time) in enumerate(zip(frames, times, strict=True)):
            weight = np.minimum(frame, 1 - frame)
            if index == 0:
                weight += _FALLBACK_WEIGHT
            weighted_sum += weight * linearize_frame(frame, time)
            weight_sum += weight
        return np.asarray(np.divide(weighted_sum, weight_sum, out=weighted_sum))
