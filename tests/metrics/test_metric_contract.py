"""What all metrics have in common: the input they accept and reject, and what they import."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from metric_helpers import make_hdr_pair

from hdrbench import metrics
from hdrbench.errors import InputError
from hdrbench.metrics import TooSmallError

MINIMUM_SIDES = {
    "psnr": 1,
    "ssim": 11,
    "ms_ssim": 161,
    "pu21_psnr": 1,
    "pu21_ssim": 11,
    "correct_camera_curve": 1,
    "hdr_vdp2": 17,
    "hdr_vdp2_map": 17,
    "hdr_vdp3": 13,
}
for_every_metric = pytest.mark.parametrize("name", MINIMUM_SIDES)


@for_every_metric
def test_tensors_give_the_same_result(name):
    test, reference = make_hdr_pair(163, 177)
    expected = getattr(metrics, name)(test, reference)
    with torch.autocast("cpu"):
        result = getattr(metrics, name)(torch.tensor(test, requires_grad=True), torch.tensor(reference))
    assert type(result) is (float if type(expected) is float else torch.Tensor)
    tolerance = {"hdr_vdp2": 1e-3, "hdr_vdp3": 1e-4, "hdr_vdp2_map": 0.01}.get(name, 1e-6)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=tolerance)


@for_every_metric
def test_layout_and_precision_do_not_matter_and_input_is_untouched(name):
    test, reference = (image.astype(np.float16) for image in make_hdr_pair(161, 170))
    plain = [image.astype(np.float32) for image in (test, reference)]
    for image in plain:
        image.flags.writeable = False
    expected = getattr(metrics, name)(*plain)
    for pair in (
        (np.asfortranarray(test), np.asfortranarray(reference)),
        (plain[0][::-1].copy()[::-1], reference.astype(">f8")),
    ):
        np.testing.assert_allclose(getattr(metrics, name)(*pair), expected, rtol=1e-5, atol=1e-4)


@for_every_metric
def test_minimum_size(name):
    side = MINIMUM_SIDES[name]
    test, reference = make_hdr_pair(side, side)
    assert np.isfinite(getattr(metrics, name)(test, reference)).all()
    with pytest.raises(TooSmallError, match=f"at least {side}x{side}"):
        getattr(metrics, name)(test[:, 1:], reference[:, 1:])


@for_every_metric
def test_invalid_images_are_rejected(name):
    metric, valid = getattr(metrics, name), np.ones((161, 161, 3), np.float32)
    non_finite = valid.copy()
    non_finite[0, 0, :2] = np.nan, np.inf
    for test, reference, message in [
        (non_finite, valid, "test image holds NaN or infinity in 2 "),
        (valid, non_finite, "reference holds NaN or infinity"),
        (valid[:1], valid, "shapes differ"),
        (valid[None], valid[None], "height x width x 3"),
        (valid[..., :2], valid[..., :2], "height x width x 3"),
        (torch.tensor(valid), valid, "tensor on cpu but the reference is a numpy array"),
        (valid.astype(complex), valid, "real numbers"),
        ("test.exr", valid, "real numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            metric(test, reference)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, None, "far"])
def test_invalid_numbers_are_rejected(value):
    image = np.ones((161, 161, 3))
    for metric in (metrics.psnr, metrics.ssim, metrics.ms_ssim):
        with pytest.raises(InputError, match="data_range must be a positive number"):
            metric(image, image, data_range=value)
    with pytest.raises(InputError, match="ppd must be a positive number"):
        metrics.hdr_vdp3(image, image, ppd=value)
    with pytest.raises(InputError, match="mu must be a positive number"):
        metrics.mu_law(image, value)


def test_invalid_encodings_and_values_are_rejected():
    image = np.ones((20, 20, 3))
    with pytest.raises(InputError, match=r"choose from rgb-bt\.709"):
        metrics.hdr_vdp2(image, image, "rgb")
    with pytest.raises(InputError, match="takes single-channel images"):
        metrics.hdr_vdp2(image, image, "luminance")
    with pytest.raises(InputError, match="takes RGB images"):
        metrics.hdr_vdp3(image[..., 0], image[..., 0])
    with pytest.raises(InputError, match="needs RGB"):
        metrics.correct_camera_curve(image[..., 0], image[..., 0])
    for curve in (metrics.mu_law, metrics.pu21):
        with pytest.raises(InputError, match="NaN"):
            curve(np.nan)


def test_import_loads_no_large_library():
    code = "import sys, hdrbench.metrics; assert not {'torch', 'cv2', 'scipy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
