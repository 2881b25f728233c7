"""The records that the clip reader passes to the encoder."""

from dataclasses import dataclass
from fractions import Fraction

from hdrbench.images.types import Image


@dataclass(frozen=True)
class ClipFormat:
    """The geometry and timing of a clip's upright frames.

    Attributes:
        width: Pixels per row.
        height: Rows.
        frame_rate: The nominal number of frames per second. Timestamps decide when each frame is shown.
        time_base: Seconds per timestamp unit.
        pixel_aspect_ratio: The width of a pixel divided by its height.
    """

    width: int
    height: int
    frame_rate: Fraction
    time_base: Fraction
    pixel_aspect_ratio: Fraction = Fraction(1)


@dataclass(frozen=True, eq=False)
class ClipFrame:
    """One frame of a clip.

    Attributes:
        image: Upright RGB, (H, W, 3): display-encoded in [0, 1] from the reader, and in cd/m2 for the encoder.
        timestamp: The presentation time, in units of the clip's time base.
        duration: How long the frame is shown, in the same units.
    """

    image: Image
    timestamp: int
    duration: int
