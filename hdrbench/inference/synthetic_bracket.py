"""A seeded input of any size, for tracing, verifying and timing a model without a dataset."""

import numpy as np

from hdrbench.data.scene import Frames, Times

_GAMMA = 2.2
_DARKEST_STOP, _BRIGHTEST_STOP, _NOISE_STOPS = -9, 1, 0.3


def make_synthetic_bracket(frame_count: int, height: int, width: int) -> tuple[Frames, Times]:
    """Return frames (F, H, W, 3) two stops apart of a noisy horizontal ramp that each frame clips, and their times."""
    noise = np.random.default_rng(0).standard_normal((height, width, 3), np.float32)
    ramp = np.linspace(_DARKEST_STOP, _BRIGHTEST_STOP, width, dtype=np.float32)[:, None]
    radiance = np.exp2(ramp + _NOISE_STOPS * noise)
    times: Times = 4 ** np.arange(frame_count, dtype=np.float64)
    return np.stack([np.minimum(radiance * float(time), 1) ** (1 / _GAMMA) for time in times]), times
