import cv2
import numpy as np
import pytest
import torch
from helpers import make_radiance
from torch import nn

from hdrbench.training import losses
from hdrbench.training.batch import Batch
from hdrbench.training.perceptual_loss import PerceptualLoss
from hdrbench.training.recipe import read_recipe


def apply_mu_law(image):
    return np.log(1 + 5000 * np.asarray(image, float)) / np.log(5001)


def make_images(*seeds):
    return torch.from_numpy(np.stack([make_radiance(seed, 32, 32) for seed in seeds])).movedim(-1, 1)


def compute_luminance(images):
    return np.einsum("bchw,c->bhw", np.asarray(images, float), [0.2126, 0.7152, 0.0722])


def test_pixel_losses_equal_their_formulas():
    prediction, truth = make_images(0, 1), make_images(2, 3)
    errors = apply_mu_law(prediction) - apply_mu_law(truth)
    squared_errors = (errors**2).mean((1, 2, 3))
    assert losses.compute_l1_loss(prediction, truth).item() == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    for exponent in (0.5, 0.2):
        actual = losses.compute_rms_loss(prediction, truth, exponent).item()
        assert actual == pytest.approx((squared_errors**exponent).mean(), rel=1e-5)


def test_the_fitted_gain_removes_a_scale_factor():
    truth = make_images(2, 3)
    torch.testing.assert_close(losses.apply_fitted_gain(truth * 7, truth), truth, rtol=1e-3, atol=0)


def test_the_fitted_curve_is_the_least_squares_cubic_and_keeps_chromaticity():
    truth = make_images(0)
    prediction = 0.3 * truth**0.7
    corrected = losses.apply_fitted_curve(prediction, truth)
    encoded, target = (apply_mu_law(compute_luminance(image)).ravel() for image in (prediction, truth))
    expected = np.polyval(np.polyfit(encoded, target, 3), encoded)
    np.testing.assert_allclose(apply_mu_law(compute_luminance(corrected)).ravel(), expected, atol=5e-4)
    torch.testing.assert_close(corrected[:, 0] / corrected[:, 1], prediction[:, 0] / prediction[:, 1])


@pytest.mark.parametrize("value", [0, 0.5, 1])
def test_gradients_are_finite_on_flat_patches(value):
    terms = dict.fromkeys(["l1", "rms", "curve_corrected", "scale", "saturation"], 1)
    objective = losses.Objective(losses.LossSettings(terms=terms, fit_gain=True, exponent=0.2))
    prediction = torch.full((1, 3, 8, 8), float(value), requires_grad=True)
    flat = prediction.detach()
    objective([prediction], Batch(flat[None], torch.ones(1, 1), flat, torch.ones(1))).backward()
    assert prediction.grad.isfinite().all()


def test_the_scale_loss_is_the_squared_log_ratio_at_mid_tones():
    frame = torch.full((1, 3, 4, 4), 0.5)
    assert losses.compute_scale_loss(0.02 * frame**2.2, frame, 0.02).item() == pytest.approx(0, abs=1e-8)
    assert losses.compute_scale_loss(0.06 * frame**2.2, frame, 0.02).item() == pytest.approx(np.log(3) ** 2, rel=0.04)


def test_the_loss_of_the_hdrformer_paper_equals_its_formula():
    early, final, truth = make_images(0), make_images(1), make_images(2)
    frame = (truth * 8).clamp(max=1) ** 0.45
    codes = 255 * frame[0].numpy()
    specular_free = codes - codes.min(0) + codes.min(0).mean()
    excess = (codes - specular_free).max(0)
    threshold, _ = cv2.threshold(np.rint(excess.clip(0)).astype(np.uint8), 0, 255, cv2.THRESH_OTSU)
    saturation = np.maximum(excess - threshold, 0) / (255 - threshold)
    assert saturation.max() > 0.1
    np.testing.assert_allclose(losses.compute_saturation_map(frame)[0, 0], saturation, atol=1e-5)
    assert not losses.compute_saturation_map(torch.ones(1, 3, 4, 4)).any()

    torch.manual_seed(0)
    features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU()).requires_grad_(False)
    mean, deviation = np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), np.reshape([0.229, 0.224, 0.225], (3, 1, 1))
    first, second = (torch.tensor((apply_mu_law(image) - mean) / deviation).float() for image in (final, truth))
    perceptual = sum((features[:end](first) - features[:end](second)).abs().mean().item() for end in (2, 4))
    final_error, early_error = (np.abs(apply_mu_law(image) - apply_mu_law(truth)) for image in (final, early))
    expected = final_error.mean() + (saturation * early_error).mean() + 10 * perceptual

    objective = losses.Objective(read_recipe("hdrformer-paper").loss, PerceptualLoss(features, [1, 3]))
    actual = objective([early, final], Batch(frame[None], torch.ones(1, 1), truth, torch.ones(1)))
    assert actual.item() == pytest.approx(expected, rel=1e-4)
