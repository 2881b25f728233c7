"""Structural similarity, at one scale and at five.

Wang, Bovik, Sheikh and Simoncelli, "Image Quality Assessment: From Error Visibility to Structural
Similarity", 2004. Wang, Simoncelli and Bovik, "Multiscale Structural Similarity for Image Quality
Assessment", 2003.
"""

import math
from collections.abc import Callable

from hdrbench.metrics.backend.arrays import Array, is_tensor
from hdrbench.metrics.backend.filters import downsample_by_two
from hdrbench.metrics.backend.pointwise import compute_root
from hdrbench.metrics.colour import add_channel_axis
from hdrbench.metrics.ssim_maps import WINDOW_SIZE, SimilarityOptions, compute_similarity
from hdrbench.metrics.validation import REFERENCE_NAME, TEST_NAME, check_finite, check_pair, check_positive

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
MS_SSIM_MINIMUM_SIDE = (WINDOW_SIZE - 1) * 2 ** (len(_SCALE_WEIGHTS) - 1) + 1


def ssim(test: Array, reference: Array, data_range: float = 1.0) -> float:
    """Compute the mean SSIM over the channels, and over the pixels at which the window fits.

    The window is an 11x11 Gaussian of sigma 1.5, and covariances are those of the population. Nothing is
    downsampled, rounded or clipped.

    Args:
        test: An H x W x 3 or H x W array or tensor.
        reference: The same shape, array type and device as `test`.
        data_range: The nominal range of the values, which sets the stabilizing constants.

    Returns:
        The similarity, from -1 to 1 for identical images.

    Raises:
        InputError: If the images do not match or hold NaN or infinity, or `data_range` is not positive.
        TooSmallError: If a side is below 11 pixels.

    Example:
        >>> import numpy as np
        >>> round(ssim(np.full((16, 16, 3), 0.25), np.full((16, 16, 3), 0.5)), 3)
        0.8
    """
    return _score_image(compute_ssim, test, reference, data_range, "SSIM", WINDOW_SIZE)


def ms_ssim(test: Array, reference: Array, data_range: float = 1.0) -> float:
    """Compute the five-scale MS-SSIM of each channel, and average them. A scale's negative term counts as 0.

    The arguments and errors are those of `ssim`, but both sides must be at least 161 pixels.

    Returns:
        The similarity, from 0 to 1 for identical images.

    Example:
        >>> import numpy as np
        >>> round(ms_ssim(np.full((161, 161), 0.25), np.full((161, 161), 0.5)), 3)
        0.971
    """
    return _score_image(compute_ms_ssim, test, reference, data_range, "MS-SSIM", MS_SSIM_MINIMUM_SIDE)


def compute_ssim(test: Array, reference: Array, data_range: float) -> Array:
    """Compute the SSIM of each channel, N x C, for stacks of shape N x H x W x C."""
    return _compute_mean_similarity(test, reference, SimilarityOptions(data_range, with_luminance=True))


def compute_ms_ssim(test: Array, reference: Array, data_range: float) -> Array:
    """Compute the MS-SSIM of each channel, N x C, for stacks of shape N x H x W x C."""
    product: Array = 1.0
    for scale, weight in enumerate(_SCALE_WEIGHTS):
        if scale:
            test, reference = downsample_by_two(test), downsample_by_two(reference)
        is_coarsest = scale == len(_SCALE_WEIGHTS) - 1
        term = _compute_mean_similarity(test, reference, SimilarityOptions(data_range, with_luminance=is_coarsest))
        product = product * compute_root(term, weight)
    return product


def _compute_mean_similarity(test: Array, reference: Array, options: SimilarityOptions) -> Array:
    if is_tensor(test):
        from hdrbench.metrics.ssim_autograd import compute_tensor_similarity

        return compute_tensor_similarity(test, reference, options)
    return compute_similarity(test, reference, options).mean


def _score_image(
    compute: Callable[[Array, Array, float], Array],
    test: Array,
    reference: Array,
    data_range: float,
    metric: str,
    minimum_side: int,
) -> float:
    data_range = check_positive(data_range, "data_range")
    test, reference = map(add_channel_axis, check_pair(test, reference, metric, minimum_side, finite=False))
    score = float(compute(test[None], reference[None], data_range).mean())
    if not math.isfinite(score):  # any value that is not finite shows here, which saves a pass over both images
        check_finite(test, TEST_NAME)
        check_finite(reference, REFERENCE_NAME)
    return score
