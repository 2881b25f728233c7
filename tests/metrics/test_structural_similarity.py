import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metric_helpers import make_hdr_pair
from scipy.ndimage import gaussian_filter
from skimage.metrics import structural_similarity

from hdrbench import InputError, metrics


def compute_scikit_ssim(test, reference, data_range=1.0):
    return structural_similarity(
        test.astype(float),
        reference.astype(float),
        data_range=data_range,
        gaussian_weights=True,
        sigma=1.5,
        use_sample_covariance=False,
        channel_axis=2 if test.ndim == 3 else None,
    )


def compute_textbook_ms_ssim(x, y):
    """Equation 7 of Wang, Simoncelli and Bovik, for one channel."""

    def compute_local_mean(image):
        return gaussian_filter(image, 1.5, radius=5)[5:-5, 5:-5]

    def downsample(image):
        image = np.pad(image, [(0, size % 2) for size in image.shape], "edge")
        return image.reshape(len(image) // 2, 2, -1, 2).mean((1, 3))

    score = 1.0
    for weight in (0.0448, 0.2856, 0.3001, 0.2363, 0.1333):
        mx, my = compute_local_mean(x), compute_local_mean(y)
        term = (2 * (compute_local_mean(x * y) - mx * my) + 0.03**2) / (
            compute_local_mean(x * x + y * y) - mx**2 - my**2 + 0.03**2
        )
        if weight == 0.1333:
            term *= (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
        score *= max(term.mean(), 0) ** weight
        x, y = downsample(x), downsample(y)
    return score


def make_noisy_pair(shape, level=0.0, contrast=1.0, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    reference = level + contrast * rng.random(shape)
    return (reference + rng.normal(0, noise, shape)).astype(np.float32), reference.astype(np.float32)


@pytest.mark.parametrize("shape", [(11, 11, 3), (64, 64, 3), (700, 512, 3), (170, 3101), (650, 13, 3)])
def test_ssim_equals_scikit_image(shape):
    pair = make_noisy_pair(shape)
    assert metrics.ssim(*pair) == pytest.approx(compute_scikit_ssim(*pair), abs=1e-6)


@pytest.mark.parametrize("level", [0, 1e-4, 0.5, 0.999, 4, 1000])
@pytest.mark.parametrize("noise", [1e-5, 1e-3, 3e-2])
def test_ssim_of_nearly_flat_images(level, noise):
    pair = make_noisy_pair((48, 48, 3), level, noise, noise)
    assert metrics.ssim(*pair) == pytest.approx(compute_scikit_ssim(*pair), abs=2e-5)


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.sampled_from([1, 3, 100]), st.floats(0, 0.03))
def test_ssim_of_flat_halves(levels, scale, noise):
    test, reference = make_noisy_pair((40, 120), contrast=0, noise=noise)
    test += scale * np.repeat(levels[:2], 60)
    reference += scale * np.repeat(levels[2:], 60)
    assert metrics.ssim(test, reference) == pytest.approx(compute_scikit_ssim(test, reference), abs=2e-5)


def test_ssim_of_a_faint_edge_far_above_the_range():
    test, reference = make_noisy_pair((30, 80), contrast=0, noise=1e-4)
    test += np.repeat([18.2, 15.58], [78, 2])
    reference += np.repeat([19.01, 20.37], [78, 2])
    assert metrics.ssim(test, reference) == pytest.approx(compute_scikit_ssim(test, reference), abs=2e-5)


@pytest.mark.parametrize("hot", [1e3, 1e6, 1e25])
def test_ssim_with_a_hot_pixel(hot):
    test, reference = make_noisy_pair((64, 64, 3))
    test[21, 21] = hot
    assert metrics.ssim(test, reference) == pytest.approx(compute_scikit_ssim(test, reference), abs=2e-5)


@given(st.integers(11, 40), st.integers(11, 40), st.sampled_from([1e-3, 1, 255]))
def test_ssim_is_symmetric_and_independent_of_units(height, width, unit):
    test, reference = make_noisy_pair((height, width, 3))
    assert metrics.ssim(reference * unit, test * unit, unit) == pytest.approx(metrics.ssim(test, reference), abs=1e-5)
    assert metrics.ssim(test, test) == 1


@pytest.mark.parametrize("shape", [(161, 161), (192, 256), (243, 421)])
def test_ms_ssim_equals_the_formula(shape):
    test, reference = (metrics.mu_law(image / 1000) for image in make_hdr_pair(*shape, noise=0.7))
    test *= np.float32([0.6, 1, 1.1])
    expected = [compute_textbook_ms_ssim(test[..., c].astype(float), reference[..., c].astype(float)) for c in range(3)]
    assert metrics.ms_ssim(test, reference) == pytest.approx(np.mean(expected), abs=2e-6)
    assert metrics.ms_ssim(test[..., 0], reference[..., 0]) == pytest.approx(expected[0], abs=2e-6)


def test_ms_ssim_equals_pytorch_msssim():
    y, x, c = np.indices((192, 256, 3))
    reference = 0.5 + 0.3 * np.sin(x / 7 + c) * np.cos(y / 11)
    test = 0.8 * reference + 0.1 * np.sin(x * y / 50)
    assert metrics.ms_ssim(test, reference) == pytest.approx(0.9105375, abs=2e-6)  # from its version 1.0.0


def test_ms_ssim_reaches_0_and_1():
    _, image = make_noisy_pair((161, 161))
    assert metrics.ms_ssim(image, image) == 1
    assert metrics.ms_ssim(1 - image, image) == 0


@given(st.integers(0, 160), st.integers(0, 160), st.sampled_from([np.nan, np.inf, -np.inf]), st.booleans())
def test_one_non_finite_value_anywhere_is_rejected(row, column, value, in_both):
    test, reference = make_noisy_pair((161, 161, 3))
    for image in (reference, test)[: 1 + in_both]:
        image[row, column, 1] = value
    for metric in (metrics.ssim, metrics.ms_ssim):
        with pytest.raises(InputError, match="NaN or infinity in 1 "):
            metric(test, reference)
