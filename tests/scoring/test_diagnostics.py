import numpy as np
import pytest
from helpers import make_radiance
from hypothesis import given
from hypothesis import strategies as st

from hdrbench import metrics, read_scene
from hdrbench.scoring.diagnostics import DiagnosticScorer
from hdrbench.scoring.masks import compute_clipped_mask, compute_moving_mask
from hdrbench.scoring.protocols import find_protocol
from hdrbench.scoring.scorer import Scorer

TIMES = np.array([1.0, 4.0, 16.0])
OBJECT_REGION = np.s_[30:50, 30:50]


def make_truth(seed=0):
    radiance = make_radiance(seed, 96, 96)
    return radiance / np.float32(4 * np.quantile(radiance, 0.95))


def capture_bracket(truth, *, has_object=False, exponent=1 / 2.2, noise=0.0, exposure_error=1.0):
    """Three 8-bit frames. The object is in the longest frame only."""
    exposed = truth * np.reshape(TIMES * [exposure_error, 1, exposure_error], (3, 1, 1, 1))
    if has_object:
        exposed[2][OBJECT_REGION] = np.where(exposed[2][OBJECT_REGION] > 0.2, 0, 1)
    exposed += np.sqrt(noise * exposed) * np.random.default_rng(0).standard_normal(exposed.shape)
    return np.float32(np.rint(exposed.clip(0, 1) ** exponent * 255) / 255)


def compute_psnr_mu(test, truth):
    return -10 * np.log10(np.mean((np.log1p(5000 * test) - np.log1p(5000 * truth)) ** 2) / np.log(5001) ** 2)


def test_clipping_starts_at_code_254_in_any_channel_of_the_reference_frame():
    frames = np.ones((3, 1, 3, 3), np.float32)
    frames[1] = np.array([[253, 253, 253], [0, 254, 0], [0, 0, 255]]) / 255
    assert compute_clipped_mask(frames).tolist() == [[False, True, True]]


@given(st.integers(0, 99), st.floats(0.35, 0.55), st.floats(0, 3e-3), st.floats(0.85, 1.15), st.integers(-9, 9))
def test_noise_curves_and_exposure_errors_are_not_motion(seed, exponent, noise, exposure_error, unit_exponent):
    truth = make_truth(seed)
    frames = capture_bracket(truth, exponent=exponent, noise=noise, exposure_error=exposure_error)
    assert compute_moving_mask(frames, TIMES, truth * 10.0**unit_exponent).mean() < 0.001


def test_the_moving_mask_covers_an_object_and_nothing_else():
    truth = make_truth()
    mask = compute_moving_mask(capture_bracket(truth, has_object=True, noise=1e-3), TIMES, truth)
    assert mask[OBJECT_REGION].mean() > 0.95
    mask[28:52, 28:52] = False
    assert not mask.any()


def test_the_moving_mask_finds_the_arms_in_a_real_bracket(shared):
    scene = read_scene(shared / "data/brackets-with-truth/ManStanding")
    mask = compute_moving_mask(scene.frames, scene.times, scene.truth)
    left_arm, sky, ground = mask[690:700, 585:595], mask[:60, :100], mask[850:, :400]
    assert left_arm.all()
    assert not sky.any()
    assert not ground.any()


@pytest.mark.parametrize("border", [0, 5])
def test_columns_follow_their_definitions(border):
    truth = make_truth()
    frames = capture_bracket(truth, has_object=True)
    scorer = Scorer(find_protocol("standard").model_copy(update={"border": border}), truth)
    diagnostics = DiagnosticScorer(scorer, frames, TIMES)
    prediction = frames[1] ** 2
    aligned, reference = scorer.align(prediction)[0].unit, scorer.truth.unit
    corrected = metrics.correct_camera_curve(aligned * 1000, reference * 1000) / 1000
    clipped, moving = scorer.crop_border(frames[1]).max(-1) * 255 > 253.9, diagnostics.moving_mask
    expected = {
        "psnr_mu_corrected": compute_psnr_mu(corrected, reference),
        "psnr_mu_clipped": compute_psnr_mu(corrected[clipped], reference[clipped]),
        "psnr_mu_moving": compute_psnr_mu(aligned[moving], reference[moving]),
    }
    assert diagnostics.score(prediction) == pytest.approx(expected, abs=1e-3)


def test_a_scene_without_such_pixels_has_no_key():
    truth = make_truth()
    scorer, frames = Scorer(find_protocol("standard"), truth), capture_bracket(truth)
    assert list(DiagnosticScorer(scorer, frames, TIMES).score(truth)) == ["psnr_mu_corrected", "psnr_mu_clipped"]
    assert list(DiagnosticScorer(scorer, frames[1:2] / 2, TIMES[:1]).score(0 * truth)) == ["psnr_mu_corrected"]
