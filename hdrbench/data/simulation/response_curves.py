"""Random camera response curves. Each maps linear values in [0, 1] to codes in [0, 1]."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image

type ResponseCurve = Callable[[Image], Image]

_MIDDLE_GREY = 0.18


def apply_gamma(linear: Image, gamma: float = GAMMA) -> Image:
    return np.asarray(linear ** (1 / gamma))


def sample_naka_rushton_curve(rng: np.random.Generator) -> ResponseCurve:
    """Sample a Naka-Rushton curve by its exponent in the shadows and the code that it assigns to middle grey."""
    exponent, grey_code = rng.uniform(0.6, 1.15), rng.uniform(0.38, 0.62)
    grey = _MIDDLE_GREY**exponent
    return partial(_apply_naka_rushton, exponent=exponent, knee=grey * (1 - grey_code) / (grey_code - grey))


def sample_power_curve(rng: np.random.Generator) -> ResponseCurve:
    """Sample sRGB (20 %), a pure power law (20 %) or a power law followed by an S-curve (60 %)."""
    kind, gamma = rng.random(), rng.uniform(1.8, 2.9)
    if kind < 0.2:
        return _apply_srgb
    if kind < 0.4:
        return partial(apply_gamma, gamma=gamma)
    return partial(_apply_s_curve, gamma=gamma, contrast=rng.uniform(1.05, 1.6), balance=rng.uniform(0.75, 1.1))


def _apply_naka_rushton(linear: Image, exponent: float, knee: float) -> Image:
    raised = linear**exponent
    return np.asarray((1 + knee) * raised / (raised + knee))


def _apply_srgb(linear: Image) -> Image:
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _apply_s_curve(linear: Image, gamma: float, contrast: float, balance: float) -> Image:
    codes = apply_gamma(linear, gamma)
    raised = codes**contrast
    return np.asarray(raised / (raised + (balance * (1 - codes)) ** contrast))
