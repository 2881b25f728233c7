import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from metric_helpers import make_hdr_pair
from skimage.metrics import peak_signal_noise_ratio

from hdrbench import metrics


def make_flat_image(value, dtype=np.float32):
    return np.full((16, 16, 3), value, dtype)


def test_flat_half_against_flat_quarter():
    assert metrics.psnr(make_flat_image(0.5), make_flat_image(0.25)) == pytest.approx(12.04, abs=0.005)
    assert metrics.psnr(metrics.mu_law(make_flat_image(0.5)), metrics.mu_law(make_flat_image(0.25))) == pytest.approx(
        21.79, abs=0.005
    )


def test_psnr_equals_scikit_image():
    test, reference = make_hdr_pair(200, 300)
    expected = peak_signal_noise_ratio(reference.astype(float), test.astype(float), data_range=1000)
    assert metrics.psnr(test, reference, data_range=1000) == pytest.approx(expected, abs=1e-9)


def test_psnr_has_no_cap_and_clips_nothing():
    assert metrics.psnr(make_flat_image(0.5), make_flat_image(0.5)) == math.inf
    assert metrics.psnr(make_flat_image(1e-30), make_flat_image(0)) == pytest.approx(600)
    assert metrics.psnr(make_flat_image(13), make_flat_image(3)) == pytest.approx(-20)


def test_integers_do_not_overflow():
    assert metrics.psnr(make_flat_image(0, np.uint8), make_flat_image(255, np.uint8), data_range=255) == pytest.approx(
        0
    )


@pytest.mark.parametrize(("nits", "code"), [(0.005, 0), (1, 36.544), (100, 256.384), (1000, 420.097), (1e4, 595.394)])
def test_pu21_values(nits, code):
    assert type(metrics.pu21(nits)) is float
    for convert in (float, np.float32, np.array, torch.tensor):
        assert float(metrics.pu21(convert(nits))) == pytest.approx(code, abs=1e-3)


def test_curves_outside_their_range():
    assert metrics.pu21([-1, 0, 1e6]).tolist() == pytest.approx([0, 0, 595.394], abs=1e-3)
    assert metrics.mu_law([-1, 0, 1, 2], mu=3).tolist() == pytest.approx([0, 0, 1, math.log(7, 4)])


@given(st.floats(0.005, 1e4), st.floats(0.005, 1e4))
def test_curves_are_monotonic(a, b):
    for curve in (metrics.mu_law, metrics.pu21):
        assert curve(min(a, b)) <= curve(max(a, b))


def test_mu_law_can_be_part_of_a_loss():
    x = torch.tensor([0.25], requires_grad=True)
    metrics.mu_law(x).backward()
    assert x.grad.item() == pytest.approx(5000 / 1251 / math.log(5001))
