"""The robust white point and gain of the protocol `standard`. Arguments are luminances in any one unit."""

import numpy as np
from numpy.typing import NDArray

type Luminance = NDArray[np.float32]

_MIDTONE_PERCENTILES = (10, 90)


def compute_white_point(truth_luminance: Luminance, percentile: float = 99.9) -> float:
    """Return the value at `percentile`, or the maximum if that value is 0.

    The rank is rounded down and not interpolated, so that one hot pixel cannot change the result.
    """
    values = truth_luminance.ravel()
    rank = int(percentile / 100 * (values.size - 1))
    return float(np.partition(values, rank)[rank]) or float(values.max())


def select_midtones(truth_luminance: Luminance) -> NDArray[np.bool_]:
    """Return the mask of the positive values between the 10th and 90th percentiles, or else of all positive values."""
    low, high = np.percentile(truth_luminance, _MIDTONE_PERCENTILES)
    is_positive = truth_luminance > 0
    mask: NDArray[np.bool_] = (truth_luminance >= low) & (truth_luminance <= high) & is_positive
    return mask if mask.any() else is_positive


def fit_gain(test_midtones: Luminance, truth_midtones: Luminance) -> float:
    """Return the median ratio of truth to test. Black test pixels fit any gain, so they are left out."""
    is_positive = test_midtones > 0
    if not is_positive.any():
        return 1.0
    return float(np.median(truth_midtones[is_positive].astype(np.float64) / test_midtones[is_positive]))
