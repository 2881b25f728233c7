"""Correction of the global tone and colour error that comes from not knowing the camera's response curve.

Hanji, Mantiuk, Eilertsen, Hajisharif and Unger, "Comparison of Single Image HDR Reconstruction Methods:
the Caveats of Quality Assessment", 2022.
"""

import math
from collections.abc import Callable

import numpy as np

from hdrbench.errors import InputError
from hdrbench.metrics.backend.arrays import (
    Array,
    cast_like,
    get_namespace,
    iterate_strips,
    map_strips,
    to_contiguous,
    to_float64,
    to_numpy,
)
from hdrbench.metrics.backend.pointwise import clamp_below, compute_plane_dot, compute_power, compute_weighted_sum
from hdrbench.metrics.colour import RGB_TO_XYZ, split_channels
from hdrbench.metrics.validation import check_pair

# The authors use this one floor for values in cd/m2 and for chromaticities.
_FLOOR = 0.005
_XYZ_RANGE = (1e-4, 1e8)
_XYZ_TO_RGB = np.linalg.inv(RGB_TO_XYZ)
_UV_SCALE = 410 / 255
_RIDGE_WEIGHT = 0.01
# Where u and v themselves are among the chromaticity terms.
_IDENTITY_TERMS = slice(5, 7)
_MINIMUM_CODE_DEVIATION = 1e-9
# SMPTE ST 2084, rounded as in the authors' code.
_PQ_PEAK, _PQ_M, _PQ_N, _PQ_C1, _PQ_C2, _PQ_C3 = 1e4, 78.8438, 0.1593, 0.8359, 18.8516, 18.6875


def correct_camera_curve(test: Array, reference: Array) -> Array:
    """Apply the global tone and colour curves that bring `test` closest to `reference`.

    Luminance gets a cubic in PQ space, and chromaticity a cubic in u'v' that is regularized towards the identity.

    Args:
        test: An H x W x 3 array or tensor of linear RGB in cd/m2.
        reference: The same shape, array type and device as `test`.

    Returns:
        The corrected image, with the shape, type and precision of the input.

    Raises:
        InputError: If the images are not RGB, do not match, or hold NaN or infinity.

    Example:
        >>> import numpy as np
        >>> corrected = correct_camera_curve(np.full((4, 4, 3), 25.0), np.full((4, 4, 3), 100.0))
        >>> round(float(corrected.mean()))
        100
    """
    test, reference = check_pair(test, reference, "camera-curve correction")
    if test.ndim != 3:
        raise InputError("camera-curve correction needs RGB images, not luminance")
    code, u, v = map_strips(_convert_to_pq_uv, test)
    # Standardizing changes no cubic's fit, and keeps the equations of a nearly flat image well conditioned.
    code -= code.mean()
    code /= max(math.sqrt(float(compute_plane_dot(code, code)) / math.prod(code.shape)), _MINIMUM_CODE_DEVIATION)
    luminance_weights, chromaticity_weights = _fit_curves(code, u, v, reference)
    code_range = [_encode_pq(nits, pow) for nits in (_FLOOR, _XYZ_RANGE[1])]

    def apply_curves(code: Array, u: Array, v: Array) -> list[Array]:
        new_code = _combine_terms(_build_luminance_terms(code), luminance_weights)[0].clip(*code_range)
        new_u, new_v = clamp_below(_combine_terms(_build_chromaticity_terms(u, v), chromaticity_weights), _FLOOR)
        return [cast_like(_convert_to_rgb(_decode_pq(new_code), new_u, new_v), test)]

    return map_strips(apply_curves, code, u, v)[0]


def _fit_curves(code: Array, u: Array, v: Array, reference: Array) -> tuple[Array, Array]:
    """Solve the normal equations for the weights of the luminance terms (4 x 1) and chromaticity terms (8 x 2)."""
    luminance_products: Array = 0.0
    chromaticity_products: Array = 0.0
    for rows in iterate_strips(reference):
        target_code, target_u, target_v = _convert_to_pq_uv(reference[rows])
        luminance_products += _compute_products([*_build_luminance_terms(code[rows]), target_code])
        chromaticity_products += _compute_products([*_build_chromaticity_terms(u[rows], v[rows]), target_u, target_v])
    luminance_weights = np.linalg.lstsq(luminance_products[:-1, :-1], luminance_products[:-1, -1:], rcond=1e-13)[0]
    gram_matrix, moments = chromaticity_products[:-2, :-2], chromaticity_products[:-2, -2:]
    ridge = _RIDGE_WEIGHT * math.prod(u.shape) / len(gram_matrix) * np.eye(len(gram_matrix))
    return luminance_weights, np.linalg.solve(gram_matrix + ridge, moments + ridge[:, _IDENTITY_TERMS])


def _build_luminance_terms(code: Array) -> list[Array]:
    square = code * code
    return [square * code, square, code, get_namespace(code).ones_like(code)]


def _build_chromaticity_terms(u: Array, v: Array) -> list[Array]:
    u_square, v_square = u * u, v * v
    return [u_square * u, v_square * v, u_square, v_square, u * v, u, v, get_namespace(u).ones_like(u)]


def _combine_terms(terms: list[Array], weights: Array) -> Array:
    """Stack one weighted sum of `terms` for each column of `weights`."""
    return get_namespace(terms[0]).stack([compute_weighted_sum(terms, column) for column in weights.T])


def _compute_products(planes: list[Array]) -> Array:
    """Compute the dot product of every pair of `planes`, as a NumPy matrix."""
    vectors = get_namespace(planes[0]).stack(planes).reshape(len(planes), -1)
    return to_numpy(vectors @ vectors.T)


def _encode_pq(nits: Array, power: Callable[[Array, float], Array] = compute_power) -> Array:
    compressed = power(nits * (1 / _PQ_PEAK), _PQ_N)
    return power((_PQ_C1 + _PQ_C2 * compressed) / (1 + _PQ_C3 * compressed), _PQ_M)


def _decode_pq(code: Array) -> Array:
    root = compute_power(code, 1 / _PQ_M)
    return _PQ_PEAK * compute_power((root - _PQ_C1) / (_PQ_C2 - _PQ_C3 * root), 1 / _PQ_N)


def _convert_to_pq_uv(image: Array) -> list[Array]:
    """Convert RGB to PQ-encoded luminance and scaled CIE 1976 u' and v', in float64."""
    rgb = [clamp_below(to_contiguous(to_float64(channel)), _FLOOR) for channel in split_channels(image)]
    x, y, z = (compute_weighted_sum(rgb, weights).clip(*_XYZ_RANGE) for weights in RGB_TO_XYZ)
    scale = _UV_SCALE / compute_weighted_sum([x, y, z], [1, 15, 3])
    return [_encode_pq(y), 4 * x * scale, 9 * y * scale]


def _convert_to_rgb(y: Array, u: Array, v: Array) -> Array:
    scale = y / (4 * v)
    x, z = 9 * u * scale, (12 * _UV_SCALE - 3 * u - 20 * v) * scale
    xyz = [plane.clip(*_XYZ_RANGE) for plane in (x, y, z)]
    return get_namespace(y).stack([clamp_below(compute_weighted_sum(xyz, weights), 0) for weights in _XYZ_TO_RGB], -1)
