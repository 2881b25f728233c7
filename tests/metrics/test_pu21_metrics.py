import numpy as np
import pytest
from metric_helpers import make_hdr_pair

from hdrbench import metrics


def test_pu21_psnr_neither_rounds_nor_clips():
    assert metrics.pu21_psnr(np.full((8, 8, 3), 100.1), np.full((8, 8, 3), 100)) == pytest.approx(71.92, abs=0.005)


def test_correction_undoes_a_tone_curve():
    _, reference = make_hdr_pair()
    luminance = reference @ np.float32([0.2126, 0.7152, 0.0722])
    test = reference * (luminance[..., None] / 10) ** -0.3
    corrected = metrics.correct_camera_curve(test, reference)
    assert (corrected.dtype, corrected.shape) == (test.dtype, test.shape)
    assert metrics.pu21_psnr(test, reference) < 20 < 55 < metrics.pu21_psnr(corrected, reference)


@pytest.mark.parametrize("level", [0, 25, 1e9])
def test_correction_of_flat_images(level):
    corrected = metrics.correct_camera_curve(np.full((9, 9, 3), level), np.full((9, 9, 3), 100.0))
    assert corrected == pytest.approx(100, rel=1e-3)


def test_correction_survives_a_hot_pixel():
    test, reference = make_hdr_pair()
    test[3, 3], reference[5, 5] = 1e12, 1e12
    assert np.isfinite(metrics.correct_camera_curve(test, reference)).all()
