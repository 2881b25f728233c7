"""Converting frames with a known response and black level to gamma 2.2."""

import numpy as np

from hdrbench.data.calibration.comparagram import Vector
from hdrbench.data.calibration.levels import MAX_CODE
from hdrbench.data.calibration.response import ResponseFit
from hdrbench.data.scene import Frames
from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image
from hdrbench.strips import split_rows

_STRIP_PIXELS = 2**18
_TOE_START, _TOE_END = 0.04, 0.08  # codes above the black level, between which a frame becomes reliable
_TOE_NOISE = 0.02


def convert_to_gamma(frames: Frames, fit: ResponseFit, black_level: Vector) -> None:
    """Convert `frames` (F, H, W, 3), sorted from the shortest exposure, in place.

    Just above a black level, grain and uneven fog outweigh the signal, and a model would take them for radiance.
    With a black level, such values are therefore taken from the next longer frame, within what their own code allows.
    """
    codes = np.linspace(0, 1, MAX_CODE + 1)
    lookup_table = np.minimum(fit.linearize(codes) ** (1 / GAMMA), 1).astype(np.float32)
    black = black_level.astype(np.float32)
    gains = np.exp2(-fit.steps / GAMMA).astype(np.float32)

    def look_up(values: Image) -> Image:
        return np.asarray(lookup_table[np.rint(values.clip(0, 1) * np.float32(MAX_CODE)).astype(np.uint16)])

    height, width = frames.shape[1:3]
    for rows, _, _ in split_rows(height, _STRIP_PIXELS // width):
        for index in reversed(range(len(frames))):
            signal = (frames[index, rows] - black) / (1 - black)
            converted = look_up(signal)
            if black.any() and index + 1 < len(frames):
                from_longer = frames[index + 1, rows] * gains[index]
                reliability = np.clip((signal - _TOE_START) / (_TOE_END - _TOE_START), 0, 1)
                bounded = np.minimum(from_longer, look_up(signal + np.float32(_TOE_NOISE)))
                # A code far below the black level was not recorded, like the border of a registered scan.
                is_unrecorded = (signal < -black / 2).any(axis=-1, keepdims=True)
                converted = np.where(is_unrecorded, from_longer, bounded + reliability * (converted - bounded))
            frames[index, rows] = converted
