"""Confidence intervals and paired comparisons. Crops of one source are correlated, so a group is the sampling unit.

References:
    Efron and Tibshirani, "An Introduction to the Bootstrap" (1993), chapter 12: the bootstrap-t interval.
    Hansen, Lunde and Nason, "The Model Confidence Set" (2011): sequential elimination of inferior models.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]

SIGNIFICANCE_LEVEL = 0.05
RESAMPLE_COUNT = 2000
RESAMPLE_BATCH_SIZE = 250
MIN_GROUPS_FOR_INTERVAL = 4
# The smallest two-sided p-value of a sign-flip test on n groups is 2 / 2**n, which is above 0.05 for n < 6.
MIN_GROUPS_FOR_TEST = 6
# Bootstrap critical values are clipped to these quantiles of Student's t. With few groups, the resamples that miss
# an outlier have almost no variance, and would stretch the interval over the metric's whole range.
CRITICAL_VALUE_QUANTILES = (0.975, 0.9975)
_MAX_EXPONENT = 600
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class _Transform:
    """An increasing map from a metric's range onto the real line."""

    forward: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def _build_transform(low: float, high: float) -> _Transform:
    from scipy.special import expit

    if math.isfinite(low) and math.isfinite(high):
        return _Transform(
            lambda x: np.log((x - low) / (high - x)),
            lambda x: 1 / (x - low) + 1 / (high - x),
            lambda y: low + (high - low) * expit(y),
        )
    if math.isfinite(low):
        return _Transform(lambda x: np.log(x - low), lambda x: 1 / (x - low), lambda y: low + np.exp(y))
    if math.isfinite(high):
        return _Transform(lambda x: -np.log(high - x), lambda x: 1 / (high - x), lambda y: high - np.exp(-y))
    return _Transform(lambda x: x, np.ones_like, lambda y: y)


def _sum_by_group(values: Array, groups: Sequence[Hashable]) -> tuple[Array, Array]:
    """Return the column sums (groups, columns) of `values` in each group, and the sizes (groups,) of the groups."""
    group_indices = {group: index for index, group in enumerate(dict.fromkeys(groups))}
    indices = np.array([group_indices[group] for group in groups])
    sums = np.zeros((len(group_indices), values.shape[1]))
    np.add.at(sums, indices, values)
    return sums, np.bincount(indices).astype(float)


def _generate_resample_counts(group_count: int) -> Iterator[Array]:
    """Yield batches (resamples, groups) of the number of times that each group is drawn."""
    rng = np.random.default_rng(0)
    offsets = group_count * np.arange(RESAMPLE_BATCH_SIZE)[:, None]
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
        draws = rng.integers(group_count, size=(RESAMPLE_BATCH_SIZE, group_count)) + offsets
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)


def _estimate_means(counts: Array, residuals: Array, sizes: Array) -> tuple[Array, Array]:
    """Return each resample's change of the mean and its cluster-robust standard error, both (resamples, columns).

    Args:
        counts: (resamples, groups), the multiplicity of each group.
        residuals: (groups, columns), each group's sum of deviations from the mean of the original sample.
        sizes: (groups,), the number of scenes in each group.
    """
    scene_counts = (counts @ sizes)[:, None]
    shifts = counts @ residuals / scene_counts
    # The sum over the drawn groups of (residual - shift * size)**2, expanded into matrix products.
    squared_sum = counts @ residuals**2
    squared_sum -= 2 * shifts * (counts @ (residuals * sizes[:, None]))
    squared_sum += shifts**2 * (counts @ sizes**2)[:, None]
    variance_sum = np.maximum(squared_sum, 1e-30) * len(sizes) / (len(sizes) - 1)
    return shifts, np.sqrt(variance_sum) / scene_counts


def compute_intervals(
    values: Array, groups: Sequence[Hashable], value_range: tuple[float, float] = (-math.inf, math.inf)
) -> Array:
    """Compute a 95 % confidence interval for the mean of each column.

    The interval is an equal-tailed bootstrap-t interval over groups. It is computed on the logit or log scale of
    `value_range`, so it lies within that range and is asymmetric for skewed scores.

    Args:
        values: Scores, (scenes, models).
        groups: The group of each scene.
        value_range: The smallest and the largest value of the metric; either may be infinite.

    Returns:
        The lower and upper bounds, (models, 2). They are NaN for a column with an infinite value, and for fewer
        than `MIN_GROUPS_FOR_INTERVAL` groups.
    """
    from scipy.special import stdtrit

    is_finite = np.isfinite(values).all(axis=0)
    values = np.clip(np.where(is_finite, values, 0), *value_range)
    means = values.mean(axis=0)
    residuals, sizes = _sum_by_group(values - means, groups)
    if len(sizes) < MIN_GROUPS_FOR_INTERVAL:
        return np.full((len(means), 2), np.nan)
    transform = _build_transform(*value_range)
    # The transform is infinite at the ends of the range.
    interior = value_range[0] + 1e-12, value_range[1] - 1e-12
    centres = np.clip(means, *interior)
    pivots = []
    for counts in _generate_resample_counts(len(sizes)):
        shifts, errors = _estimate_means(counts, residuals, sizes)
        resampled = np.clip(means + shifts, *interior)
        deviations = transform.forward(resampled) - transform.forward(centres)
        pivots.append(deviations / (errors * transform.derivative(resampled)))
    quantiles = np.quantile(np.concatenate(pivots), [1 - SIGNIFICANCE_LEVEL / 2, SIGNIFICANCE_LEVEL / 2], axis=0)
    below, above = np.clip(np.abs(quantiles), *stdtrit(len(sizes) - 1, CRITICAL_VALUE_QUANTILES))
    error = _estimate_means(np.ones((1, len(sizes))), residuals, sizes)[1][0] * transform.derivative(centres)
    low = np.minimum(transform.inverse(transform.forward(centres) - below * error), means)
    high = np.maximum(transform.inverse(transform.forward(centres) + above * error), means)
    return np.where(is_finite[:, None], np.column_stack([low, high]), np.nan)


def _sum_with_sign_flips(values: Array) -> Array:
    """Return the column sums (flips, columns) of `values` (groups, columns), with the signs of groups flipped.

    The first row flips nothing. All flips are enumerated if there are few; otherwise they are sampled.
    """
    group_count = len(values)
    if 2 ** (group_count - 1) <= RESAMPLE_COUNT:
        all_signs = [(1.0, *signs) for signs in product((1.0, -1.0), repeat=group_count - 1)]
        return np.asarray(np.array(all_signs) @ values, np.float64)
    rng = np.random.default_rng(0)
    sums = [values.sum(axis=0, keepdims=True)]
    for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
        is_flipped = rng.integers(2, size=(RESAMPLE_BATCH_SIZE, group_count), dtype=bool)
        sums.append(sums[0] - 2 * (is_flipped.astype(float) @ values))
    return np.concatenate(sums)


def _compute_tail_probability(statistics: Array) -> Array:
    """Return the fraction of flips (axis 0) whose statistic is at least the observed one, which is the first."""
    return np.asarray((statistics >= statistics[0] * (1 - _TIE_TOLERANCE)).mean(axis=0))


def compute_p_values(
    values: Array, groups: Sequence[Hashable], reference_index: int, *, is_reference_selected: bool = True
) -> Array:
    """Test each column against a reference column, with a correction for multiple comparisons.

    A paired sign-flip test on the difference of the means orders the models, most significant first. They are then
    eliminated in that order, while a joint sign-flip test on the win counts of the remaining models rejects that
    those are equal. A model's p-value is the largest on the way to its elimination, so models that are clearly
    different add nothing to the correction of the others.

    Args:
        values: Scores, (scenes, models).
        groups: The group of each scene.
        reference_index: The column to compare with.
        is_reference_selected: Whether the reference was chosen for having the best mean. Any model could then
            have been the reference, so the joint test covers all pairs and not only those with the reference.

    Returns:
        The adjusted two-sided p-values, (models,). They are NaN for the reference, and for fewer than
        `MIN_GROUPS_FOR_TEST` groups.
    """
    model_count = values.shape[1]
    p_values = np.full(model_count, np.nan)
    sums, _ = _sum_by_group(np.clip(values, -1e9, 1e9), groups)  # two infinite scores are a tie
    if model_count < 2 or len(sums) < MIN_GROUPS_FOR_TEST:
        return p_values
    pairs = np.array(
        [pair for pair in combinations(range(model_count), 2) if is_reference_selected or reference_index in pair]
    )
    wins = np.sign(sums[:, pairs[:, 0]] - sums[:, pairs[:, 1]])
    differences = sums - sums[:, [reference_index]]
    flipped_sums = _sum_with_sign_flips(np.hstack([differences, wins]))
    difference_sums, win_sums = np.abs(flipped_sums[:, :model_count]), flipped_sums[:, model_count:]
    unadjusted = _compute_tail_probability(difference_sums)
    # exp(z**2 / 2) is a pair's likelihood ratio. Its sum is large for one lopsided pair and for many moderate ones.
    likelihood_ratios = np.exp(np.minimum(win_sums**2 / (2 * len(sums)), _MAX_EXPONENT))

    is_remaining = np.ones(len(pairs), bool)
    running_p_value = 0.0
    for index in np.lexsort((-difference_sums[0], unadjusted)):
        if index != reference_index:
            joint_p_value = float(_compute_tail_probability(likelihood_ratios @ is_remaining))
            p_values[index] = running_p_value = max(running_p_value, joint_p_value, float(unadjusted[index]))
            is_remaining &= (pairs != index).all(axis=1)
    return p_values
