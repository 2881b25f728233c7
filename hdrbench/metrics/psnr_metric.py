"""Peak signal-to-noise ratio."""

import math
from collections.abc import Callable

from hdrbench.metrics.backend.arrays import Array, get_namespace, iterate_strips, to_float64
from hdrbench.metrics.colour import add_channel_axis
from hdrbench.metrics.validation import check_pair, check_positive


def psnr(test: Array, reference: Array, data_range: float = 1.0) -> float:
    """Compute 10 log10(data_range^2 / MSE), with one mean squared error over all channels.

    Args:
        test: An H x W x 3 or H x W array or tensor.
        reference: The same shape, array type and device as `test`.
        data_range: The peak value. Larger values are not clipped.

    Returns:
        The ratio in dB, which is infinite for identical images.

    Raises:
        InputError: If the images do not match or hold NaN or infinity, or `data_range` is not positive.

    Example:
        >>> import numpy as np
        >>> round(psnr(np.full((4, 4, 3), 0.6), np.full((4, 4, 3), 0.5)), 2)
        20.0
    """
    data_range = check_positive(data_range, "data_range")
    test, reference = map(add_channel_axis, check_pair(test, reference, "PSNR"))
    return float(compute_psnr(test, reference, data_range))


def compute_psnr(
    test: Array, reference: Array, data_range: float, encode: Callable[[Array], Array] = to_float64
) -> Array:
    """Compute the PSNR of each image of shape ... x H x W x C, after `encode`, which must return float64."""
    squared_error: Array = 0.0
    for rows in iterate_strips(test):
        difference = encode(test[rows]) - encode(reference[rows])
        squared_error = squared_error + (difference * difference).sum((-3, -2, -1))
    xp, is_identical = get_namespace(test), squared_error == 0
    # The logarithm must not see 0, or the gradient of identical images would be NaN.
    mean_squared_error = xp.where(is_identical, 1.0, squared_error) / math.prod(test.shape[-3:])
    return xp.where(is_identical, math.inf, 20 * math.log10(data_range) - 10 * xp.log10(mean_squared_error))
