"""The scene type, and the conventions for brackets that every package relies on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image

type Frames = NDArray[np.float32]
type Times = NDArray[np.float64]

MAX_FRAMES = 32
_PREFERRED_STEP = 2.001  # stops; slightly above 2, so that a tie goes to the farther frame


@dataclass(frozen=True, eq=False)
class Scene:
    """A photo or a bracket, with its truth if there is one.

    Attributes:
        name: The scene's name.
        frames: Gamma 2.2 frames, (F, H, W, 3) in [0, 1], from the shortest exposure to the longest.
        times: Their exposure times, (F,), relative to the shortest.
        truth: Linear RGB, (H, W, 3), aligned with the reference frame, or None.
    """

    name: str
    frames: Frames
    times: Times
    truth: Image | None = None


def get_reference_index(frame_count: int) -> int:
    """Return the index of the middle frame, with which predictions are aligned."""
    return frame_count // 2


def select_three_frames(times: Times) -> list[int]:
    """Return the indices of the reference and, on each side, of the frame nearest to two stops from it."""
    reference = get_reference_index(len(times))
    step_error = np.abs(np.abs(np.log2(times / times[reference])) - _PREFERRED_STEP)
    shorter = int(step_error[:reference].argmin())
    longer = reference + 1 + int(step_error[reference + 1 :].argmin())
    return [shorter, reference, longer]


def linearize_frame(frame: Image, time: float = 1) -> Image:
    """Convert a gamma 2.2 `frame` to linear radiance per unit of exposure `time`."""
    return frame ** np.float32(GAMMA) / np.float32(time)
