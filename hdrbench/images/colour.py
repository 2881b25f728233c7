"""Luminance, conversion between RGB primaries, and the tone mapping of previews."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hdrbench.images.types import Image, Matrix

type Chromaticities = Sequence[float]  # CIE x and y of red, green, blue and white

GAMMA = 2.2
LUMINANCE_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)
MIDDLE_GREY = 0.18

D65 = (0.3127, 0.3290)
EQUAL_ENERGY_WHITE = (1 / 3, 1 / 3)
_ACES_WHITE = (0.32168, 0.33767)
BT709 = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *D65)
BT2020 = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65)
DISPLAY_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, *D65)
ADOBE_RGB = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, *D65)
ACES_AP0 = (0.7347, 0.2653, 0.0, 1.0, 0.0001, -0.077, *_ACES_WHITE)
ACES_AP1 = (0.713, 0.293, 0.165, 0.830, 0.128, 0.044, *_ACES_WHITE)
XYZ = (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, *EQUAL_ENERGY_WHITE)

_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_CHROMATICITY_TOLERANCE = 5e-4
_PREVIEW_SAMPLE_STRIDE = 7


def compute_luminance(image: Image) -> Image:
    """Return the BT.709 luminance (...) of linear RGB values (..., 3)."""
    return np.asarray(image @ LUMINANCE_WEIGHTS)


def compute_channel_maximum(image: Image) -> Image:
    """Return the largest channel (...) of each pixel (..., 3). This is several times faster than `max(axis=-1)`."""
    return np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])


def compute_rgb_to_xyz_matrix(chromaticities: Chromaticities) -> Matrix:
    """Return the 3x3 matrix from linear RGB to CIE XYZ that gives white a luminance of 1."""
    xy = np.reshape(chromaticities, (4, 2))
    xyz = np.column_stack([xy, 1 - xy.sum(axis=1)]).T
    primaries, white = xyz[:, :3], xyz[:, 3] / xyz[1, 3]
    matrix: Matrix = primaries * np.linalg.solve(primaries, white)
    return matrix


def are_chromaticities_valid(chromaticities: Chromaticities) -> bool:
    """Return False for the all-zero or collinear primaries that some writers leave in a header."""
    if len(chromaticities) != len(BT709) or not all(abs(value) < 10 for value in chromaticities):
        return False
    red_x, red_y, green_x, green_y, blue_x, blue_y, _, white_y = chromaticities
    gamut_area = abs((green_x - red_x) * (blue_y - red_y) - (blue_x - red_x) * (green_y - red_y)) / 2
    return gamut_area > 5e-5 and white_y > 0.01


def adapt_to_bt709(rgb_to_xyz: Matrix) -> Matrix:
    """Return the matrix from the RGB space of `rgb_to_xyz` to BT.709 that maps white to white (Bradford)."""
    bt709_to_xyz = compute_rgb_to_xyz_matrix(BT709)
    cone_gains: NDArray[np.float64] = (_BRADFORD @ bt709_to_xyz.sum(axis=1)) / (_BRADFORD @ rgb_to_xyz.sum(axis=1))
    adaptation = np.linalg.solve(_BRADFORD, cone_gains[:, None] * _BRADFORD)
    return np.asarray(np.linalg.solve(bt709_to_xyz, adaptation @ rgb_to_xyz))


def compute_bt709_matrix(chromaticities: Chromaticities) -> Matrix | None:
    """Return the matrix from linear RGB with `chromaticities` to BT.709, or None if they already are BT.709.

    White maps to white, except for XYZ, which has no white point of its own.
    """
    if np.allclose(chromaticities, BT709, atol=_CHROMATICITY_TOLERANCE):
        return None
    rgb_to_xyz = compute_rgb_to_xyz_matrix(chromaticities)
    if np.allclose(chromaticities, XYZ, atol=_CHROMATICITY_TOLERANCE):
        return np.asarray(np.linalg.solve(compute_rgb_to_xyz_matrix(BT709), rgb_to_xyz))
    return adapt_to_bt709(rgb_to_xyz)


def apply_matrix(image: Image, matrix: Matrix | None) -> Image:
    """Multiply each pixel of `image` (..., 3) by `matrix`. None is the identity; NaN and infinity pass through."""
    if matrix is None:
        return image
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(image @ matrix.T.astype(np.float32))


BT709_TO_BT2020: Matrix = np.asarray(
    np.linalg.solve(compute_rgb_to_xyz_matrix(BT2020), compute_rgb_to_xyz_matrix(BT709))
)


def render_preview(image: Image, like: Image | None = None) -> Image:
    """Tone-map a linear image with Reinhard's global operator.

    Args:
        image: Linear RGB, (H, W, 3), in any unit.
        like: The image whose log-average luminance sets the exposure; `image` by default.

    Returns:
        Gamma 2.2 values in [0, 1], (H, W, 3).
    """
    luminance = compute_luminance(image if like is None else like).ravel()[::_PREVIEW_SAMPLE_STRIDE]
    positive = luminance[luminance > 0]
    exposure = MIDDLE_GREY / np.exp(np.log(positive).mean()) if positive.size else 1
    exposed = np.maximum(image, 0) * np.float32(exposure)
    exposed /= 1 + compute_luminance(exposed)[..., None]
    preview: Image = np.minimum(exposed, 1, out=exposed) ** np.float32(1 / GAMMA)
    return preview
