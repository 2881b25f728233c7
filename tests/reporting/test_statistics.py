"""Intervals and tests, against SciPy and by simulation."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from hdrbench.results.statistics import compute_intervals, compute_p_values

SSIM_RANGE = (-1, 1)
DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(0.5, 0.03, size),
    "beta": lambda rng, size: rng.beta(8, 0.5, size),
    "logit-normal": lambda rng, size: expit(rng.normal(3, 1, size)),
}


def compare_with_best(values):
    return compute_p_values(values, range(len(values)), values.mean(axis=0).argmax())


@pytest.mark.parametrize("source_count", [5, 8, 24])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_intervals_cover_the_mean_of_bounded_scores(source_count, distribution):
    rng, draw = np.random.default_rng(source_count), DISTRIBUTIONS[distribution]
    true_mean = draw(rng, 10**6).mean()
    low, high = compute_intervals(draw(rng, (source_count, 1000)), range(source_count), SSIM_RANGE).T
    assert 0.92 <= ((low <= true_mean) & (true_mean <= high)).mean() <= 0.98
    assert high.max() <= 1


@pytest.mark.parametrize("source_count", [8, 24])
def test_intervals_cover_the_mean_of_correlated_crops(source_count):
    rng = np.random.default_rng(source_count)
    groups = np.repeat(np.arange(source_count), rng.integers(3, 9, source_count))
    values = 3 * (rng.gamma(4, 0.5, (source_count, 1000)) - 2)[groups] + rng.normal(size=(len(groups), 1000))
    low, high = compute_intervals(values, groups.tolist()).T
    assert 0.92 <= ((low <= 0) & (high >= 0)).mean() <= 0.98


def test_interval_of_a_large_normal_sample_is_students():
    values = np.random.default_rng(0).normal(size=(200, 1))
    expected = scipy.stats.ttest_1samp(values[:, 0], 0).confidence_interval()
    assert compute_intervals(values, range(200))[0] == pytest.approx(expected, abs=0.01)


@given(
    st.lists(st.floats(0, 1), min_size=4, max_size=12),
    st.sampled_from([(0, 1), (-1, 1), (0, np.inf), (-np.inf, 1)]),
)
@pytest.mark.filterwarnings("error")
def test_interval_contains_the_mean_and_stays_in_range(scores, value_range):
    values = np.array(scores)[:, None]
    low, high = compute_intervals(values, range(len(scores)), value_range)[0]
    assert value_range[0] <= low <= values.mean(axis=0)[0] <= high <= value_range[1]


@given(st.integers(0, 99), st.integers(2, 6))
def test_repeating_crops_adds_no_confidence(seed, repeat_count):
    values = np.random.default_rng(seed).normal(size=(9, 3))
    repeated = np.repeat(values, repeat_count, axis=0), np.repeat(range(9), repeat_count).tolist()
    assert compute_intervals(*repeated) == pytest.approx(compute_intervals(values, range(9)))
    assert compute_p_values(*repeated, 0) == pytest.approx(compute_p_values(values, range(9), 0), nan_ok=True)


def test_too_few_sources_give_no_interval_and_no_test():
    assert np.isnan(compute_intervals(np.ones((9, 1)), [0, 1, 2] * 3)).all()
    assert np.isnan(compute_intervals(np.array([[np.inf, 1.0]] * 5), range(5)))[:, 0].tolist() == [True, False]
    assert np.isnan(compare_with_best(np.arange(10.0).reshape(5, 2))).all()


@pytest.mark.parametrize(("source_count", "model_count"), [(8, 6), (8, 9), (8, 20), (24, 6)])
def test_equal_models_are_rarely_told_apart(source_count, model_count):
    rng, table_count = np.random.default_rng(0), 600
    difficulties = rng.normal(3, 1, (table_count, source_count, 1))
    tables = expit(difficulties + rng.normal(0, 0.7, (table_count, source_count, model_count)))
    assert 0.01 < np.mean([np.nanmin(compare_with_best(values)) < 0.05 for values in tables]) <= 0.06


def test_equal_models_in_correlated_families_are_rarely_told_apart():
    rng = np.random.default_rng(0)
    tables = np.repeat(rng.normal(size=(600, 8, 3)), 3, axis=2) + rng.normal(0, 0.1, (600, 8, 9))
    assert np.mean([np.nanmin(compare_with_best(values)) < 0.05 for values in tables]) <= 0.06


@given(st.integers(0, 999), st.integers(2, 25))
def test_losing_to_a_leader_on_all_of_eight_sources_is_significant(seed, model_count):
    rng = np.random.default_rng(seed)
    losses = rng.lognormal(-4, 1.5, (8, model_count)) * (np.arange(model_count) > 0)
    assert (compare_with_best(rng.beta(30, 1, (8, 1)) - losses)[1:] < 0.05).all()


def test_two_models_get_the_larger_of_a_permutation_test_and_a_sign_test():
    for seed in range(10):
        values = np.random.default_rng(seed).normal([1, 0], size=(10, 2))
        differences = values[:, 0] - values[:, 1]
        permutation = scipy.stats.permutation_test([differences], np.mean, permutation_type="samples").pvalue
        sign = scipy.stats.binomtest(int((differences > 0).sum()), 10).pvalue
        assert compute_p_values(values, range(10), 0)[1] == pytest.approx(max(permutation, sign))
