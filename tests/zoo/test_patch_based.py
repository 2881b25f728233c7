"""Sen's and Hu's methods against runs of their official code, and their steps against direct computations."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from parity import CASE_DIRECTORY
from PIL import Image

from hdrbench import InputError, load_model, read_scene
from hdrbench.testing import check_model
from hdrbench.zoo.classical.patch_based.hu import solve_screened_poisson
from hdrbench.zoo.classical.patch_based.intensity_mapping import fit_convex_spline, refit_mapping
from hdrbench.zoo.classical.patch_based.patch_match import clamp_field, compute_distances, quantize_image, search_field
from hdrbench.zoo.classical.patch_based.resizing import resize_lanczos
from hdrbench.zoo.classical.patch_based.voting import VoteAccumulator

CODE_VALUES = np.arange(256) / 255


def compute_psnr_mu(first, second):
    first, second = (np.log1p(5000 * image.astype(float).clip(0, 1)) / np.log(5001) for image in (first, second))
    return -10 * np.log10(np.mean((first - second) ** 2))


@pytest.mark.parametrize(("name", "min_agreement", "min_quality"), [("sen2012", 50, 38.5), ("hu2013", 41, 32.5)])
def test_synthetic_bracket_agrees_with_the_official_code(name, min_agreement, min_quality):
    case = np.load(CASE_DIRECTORY / f"{name}.npz")
    prediction = load_model(name).predict(case["ldr"], 2.0 ** case["ev"])
    assert compute_psnr_mu(prediction, case["hdr"]) >= min_agreement
    assert compute_psnr_mu(prediction, case["truth"]) >= min_quality


@pytest.mark.parametrize(("name", "directory", "min_agreement"), [("sen2012", "sen", 55), ("hu2013", "hu", 45)])
def test_real_bracket_agrees_with_the_official_code(shared, name, directory, min_agreement):
    case = np.load(shared / "models/reference" / directory / "case_people_standing.npz")
    top, left, height, width = case["crop"]
    frames = read_scene(shared / "data/brackets/kalantari/Test/PAPER/PeopleStanding").frames
    prediction = load_model(name).predict(frames[:, top : top + height, left : left + width], 2.0 ** case["ev"])
    assert compute_psnr_mu(prediction, case["hdr"][0]) >= min_agreement


@pytest.mark.parametrize("name", ["sen2012", "hu2013"])
def test_contract(name):
    check_model(name, sizes=((1, 1), (7, 33)))


@pytest.mark.parametrize("name", ["sen2012", "hu2013"])
def test_result_depends_on_the_seed_but_not_on_the_thread_count(name, monkeypatch):
    frames, times = np.random.default_rng(0).uniform(0.1, 0.901, (3, 36, 36, 3)), [1, 4, 16]
    expected = load_model(name).predict(frames, times)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    np.testing.assert_array_equal(load_model(name).predict(frames, times), expected)
    assert not np.array_equal(load_model(name, seed=1).predict(frames, times), expected)
    with pytest.raises(InputError, match="seed"):
        load_model(name, seed=-1)


def make_random_field(rng, height, width):
    return clamp_field(rng.integers(-20, 20, (height, width, 2), np.int32))


def get_matched_patches(image, patch_size, field):
    rows, columns = np.indices(field.shape[:2]) + np.moveaxis(field, 2, 0)
    return sliding_window_view(image, (patch_size, patch_size), (0, 1))[rows, columns]


@given(patch_size=st.integers(3, 10), height=st.integers(1, 9), width=st.integers(1, 9))
def test_distances_are_sums_of_squared_differences(patch_size, height, width):
    rng = np.random.default_rng(height)
    target, source = rng.integers(0, 256, (2, height + patch_size - 1, width + patch_size - 1, 3), np.uint8)
    previous = make_random_field(rng, height, width)
    field, distances = search_field(target, source, patch_size, rng, previous=previous)
    patches = get_matched_patches(target, patch_size, 0 * field).astype(int)
    expected = ((patches - get_matched_patches(source, patch_size, field)) ** 2).sum((2, 3, 4))
    np.testing.assert_array_equal(distances, expected)
    assert (distances <= compute_distances(target, source, patch_size, previous)).all()


def test_search_finds_a_translation_unless_it_exceeds_max_offset():
    rng = np.random.default_rng(0)
    target = rng.integers(0, 256, (40, 50, 3), np.uint8)
    source = np.roll(target, (3, 5), (0, 1))
    field, _ = search_field(target, source, 7, rng)
    assert (field[:-3, :-5] == (3, 5)).all()
    assert np.abs(search_field(target, source, 7, rng, max_offset=4)[0]).max() == 4


def test_quantization_keeps_every_code():
    np.testing.assert_array_equal(quantize_image(CODE_VALUES.astype(np.float32)), np.arange(256))


def test_votes_are_weighted_means_of_patches():
    rng = np.random.default_rng(0)
    source, field = rng.random((9, 11, 3), np.float32), make_random_field(rng, 6, 8)
    weights = rng.random((6, 8), np.float32)
    sums, totals = np.zeros((9, 11, 3)), np.zeros((9, 11, 1))
    for position, weight in np.ndenumerate(weights):
        patch, match = (
            np.s_[row : row + 4, column : column + 4] for row, column in (position, position + field[position])
        )
        for written, read, factor in ((patch, match, weight), (match, patch, 2 * weight)):
            sums[written] += factor * source[read]
            totals[written] += factor
    votes = VoteAccumulator(source, 4)
    votes.add_forward_votes(field, weights)
    votes.add_backward_votes(field, 2 * weights)
    np.testing.assert_allclose(votes.compute_mean(), sums / totals, rtol=1e-5)


@pytest.mark.parametrize("size", [(25, 31), (90, 130)])
def test_lanczos_resize_equals_pillow_away_from_the_border(size):
    image = np.random.default_rng(0).random((60, 80, 1), np.float32)
    expected = np.asarray(Image.fromarray(image[..., 0]).resize(size[::-1], Image.Resampling.LANCZOS)).clip(0, 1)
    np.testing.assert_allclose(resize_lanczos(image, size)[6:-6, 6:-6, 0], expected[6:-6, 6:-6], atol=1e-5)


def test_screened_poisson_solution_minimizes_its_energy():
    values, x_gradients, y_gradients = np.random.default_rng(0).random((3, 4, 5, 1), np.float32)

    def compute_residuals(flat_image):
        image = flat_image.reshape(values.shape)
        x_errors, y_errors = np.roll(image, -1, 1) - image - x_gradients, np.roll(image, -1, 0) - image - y_gradients
        return np.ravel([image - values, 0.5**0.5 * x_errors, 0.5**0.5 * y_errors])

    expected = scipy.optimize.least_squares(compute_residuals, np.zeros(values.size)).x
    np.testing.assert_allclose(solve_screened_poisson(values, x_gradients, y_gradients).ravel(), expected, atol=1e-5)


@pytest.mark.parametrize("curve", [CODE_VALUES**2, 1 - (1 - CODE_VALUES) ** 2], ids=["convex", "concave"])
def test_refit_recovers_a_curve_from_noisy_pixels_with_outliers(curve):
    rng = np.random.default_rng(0)
    inputs = rng.integers(0, 256, (300, 100, 3), np.uint8)
    outputs = np.rint(255 * curve[inputs] + rng.normal(0, 2, inputs.shape)).clip(0, 255).astype(np.uint8)
    outputs[:5] = rng.integers(0, 256, (5, 100, 3))
    mapping = refit_mapping(np.zeros((256, 3), np.float32), inputs, outputs)
    np.testing.assert_allclose(mapping[:, 0], curve, atol=0.03)


@given(seed=st.integers(0, 1000), sample_count=st.integers(2, 60))
def test_spline_meets_its_constraints_for_any_samples(seed, sample_count):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-0.1, 1.1, (2, sample_count))
    curve = fit_convex_spline(x, y, rng.integers(1, 10**6, sample_count), np.linspace(0.2, 0.7, 6))
    assert min(curve[0], 1 - curve[-1], np.diff(curve).min(), np.diff(curve, 2).min()) > -1e-9
