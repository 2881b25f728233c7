"""`input`: the baseline that reconstructs nothing."""

from hdrbench.data.scene import Frames, Times, get_reference_index, linearize_frame
from hdrbench.images.types import Image


class Input:
    """The reference frame, linearised and otherwise unchanged."""

    def predict(self, frames: Frames, times: Times) -> Image:
        """Return the radiance (H, W, 3) of the middle one of `frames` (F, H, W, 3), per unit of `times`."""
        reference = get_reference_index(len(frames))
        return linearize_frame(frames[reference], times[reference])
