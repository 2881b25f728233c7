"""Transfer functions: power laws, sRGB (IEC 61966-2-1), and PQ and HLG (ITU-R BT.2100).

`decode_*` maps a signal to linear values and `encode_*` is its inverse. All return a new float32 array.
"""

import numpy as np

from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image

DIFFUSE_WHITE_NITS = 203.0  # ITU-R BT.2408
PQ_PEAK_NITS = 10_000.0
HLG_PEAK_NITS = 1000.0  # The reference display, for which the system gamma is 1.2.
HLG_SYSTEM_GAMMA = 1.2
BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)

_PQ_M1, _PQ_M2 = 2610 / 16384, 2523 / 32
_PQ_C1, _PQ_C2, _PQ_C3 = 3424 / 4096, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C = 0.17883277, 0.28466892, 0.55991073


def decode_gamma(signal: Image, gamma: float = GAMMA) -> Image:
    """Raise a non-negative `signal` to the power `gamma`."""
    return np.asarray(signal ** np.float32(gamma))


def encode_gamma(linear: Image) -> Image:
    """Encode non-negative values with gamma 2.2."""
    return decode_gamma(linear, 1 / GAMMA)


def decode_srgb(signal: Image) -> Image:
    """Linearize a non-negative sRGB signal."""
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4).astype(np.float32, copy=False)


def encode_srgb(linear: Image) -> Image:
    """Encode non-negative values with the sRGB curve. 1 maps to exactly 1."""
    signal = 1 + 1.055 * (linear ** (1 / 2.4) - 1)
    return np.where(linear <= 0.0031308, linear * 12.92, signal).astype(np.float32, copy=False)


def decode_pq(signal: Image) -> Image:
    """Convert a PQ signal in [0, 1] to cd/m2."""
    root = np.clip(signal, 0, 1, dtype=np.float64) ** (1 / _PQ_M2)  # The subtraction below cancels in float32.
    relative = (np.maximum(root - _PQ_C1, 0) / (_PQ_C2 - _PQ_C3 * root)) ** (1 / _PQ_M1)
    return np.asarray(relative * PQ_PEAK_NITS, np.float32)


def encode_pq(nits: Image) -> Image:
    """Convert cd/m2 to a PQ signal in [0, 1]. Values outside [0, 10000] are clipped."""
    power = np.clip(nits / PQ_PEAK_NITS, 0, 1) ** _PQ_M1
    return np.asarray(((_PQ_C1 + _PQ_C2 * power) / (1 + _PQ_C3 * power)) ** _PQ_M2, np.float32)


def decode_hlg_scene_light(signal: Image) -> Image:
    """Convert an HLG signal in [0, 1] to relative scene light, scaled so that the peak signal is 1000.

    A display also applies a system gamma. That is omitted here, because truths and predictions are scene radiance.
    """
    signal = np.clip(signal, 0, 1)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12)
    return np.asarray(scene * HLG_PEAK_NITS, np.float32)


def encode_hlg_scene_light(scene: Image) -> Image:
    """Convert relative scene light, whose peak is 1000, to an HLG signal in [0, 1]. Other values are clipped."""
    relative = np.clip(scene / HLG_PEAK_NITS, 0, 1)
    logarithmic = _HLG_A * np.log(np.maximum(12 * relative, 1) - _HLG_B) + _HLG_C
    return np.asarray(np.where(relative <= 1 / 12, np.sqrt(3 * relative), logarithmic), np.float32)
