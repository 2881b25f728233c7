"""PSNR and SSIM of PU21 values, as the PU21 authors' code computes them."""

from hdrbench.metrics.backend.arrays import Array, map_strips, to_float64
from hdrbench.metrics.backend.filters import pad_axis
from hdrbench.metrics.backend.pointwise import compute_power
from hdrbench.metrics.colour import add_channel_axis, compute_luminance
from hdrbench.metrics.encodings import PU21_PEAK, encode_pu21
from hdrbench.metrics.psnr_metric import compute_psnr
from hdrbench.metrics.ssim_maps import WINDOW_RADIUS, WINDOW_SIZE
from hdrbench.metrics.ssim_metrics import compute_ssim
from hdrbench.metrics.validation import check_pair


def pu21_psnr(test: Array, reference: Array) -> float:
    """Compute the PSNR of separately PU21-encoded R, G and B, with a peak of 256.

    Args:
        test: An H x W x 3 or H x W array or tensor, in cd/m2.
        reference: The same shape, array type and device as `test`.

    Returns:
        The ratio in dB, which is infinite for identical images.

    Raises:
        InputError: If the images do not match or hold NaN or infinity.

    Example:
        >>> import numpy as np
        >>> round(pu21_psnr(np.full((4, 4, 3), 100.1), np.full((4, 4, 3), 100.0)), 2)
        71.92
    """
    return float(compute_pu21_psnr(*map(add_channel_axis, check_pair(test, reference, "PU21-PSNR"))))


def pu21_ssim(test: Array, reference: Array) -> float:
    """Compute the SSIM of PU21-encoded luminance, with a data range of 256.

    Unlike `ssim`, and like MATLAB's function, it replicates the borders and averages over every pixel.

    Args:
        test: An H x W x 3 or H x W array or tensor, in cd/m2.
        reference: The same shape, array type and device as `test`.

    Returns:
        The similarity, which is 1 for identical images.

    Raises:
        InputError: If the images do not match or hold NaN or infinity.
        TooSmallError: If a side is below 11 pixels.

    Example:
        >>> import numpy as np
        >>> round(pu21_ssim(np.full((16, 16), 50.0), np.full((16, 16), 100.0)), 2)
        0.98
    """
    test, reference = map(add_channel_axis, check_pair(test, reference, "PU21-SSIM", WINDOW_SIZE))
    return float(compute_pu21_ssim(test, reference)[0])


def compute_pu21_psnr(test: Array, reference: Array) -> Array:
    """Compute the PU21-PSNR of each image of shape ... x H x W x C."""
    return compute_psnr(test, reference, PU21_PEAK, _encode_in_float64)


def compute_pu21_ssim(test: Array, reference: Array) -> Array:
    """Compute the PU21-SSIM of each image of shape ... x H x W x C, as a vector."""
    return compute_ssim(_encode_padded_luminance(test), _encode_padded_luminance(reference), PU21_PEAK)[:, 0]


def _encode_in_float64(nits: Array) -> Array:
    """The rounding of float32 would show in a PSNR of 70 dB."""
    return encode_pu21(to_float64(nits), compute_power).reshape(nits.shape)


def _encode_padded_luminance(image: Array) -> Array:
    (encoded,) = map_strips(lambda strip: [_encode_in_float64(compute_luminance(strip))], image)
    for axis in (-3, -2):
        encoded = pad_axis(encoded, axis, WINDOW_RADIUS, WINDOW_RADIUS, "edge")
    return encoded.reshape(-1, *encoded.shape[-3:])
