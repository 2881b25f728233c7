import math
from pathlib import Path

import numpy as np
import pytest
from helpers import make_radiance
from hypothesis import given
from hypothesis import strategies as st
from scoring_helpers import make_flat_image, make_pair, score_pair

from hdrbench import metrics
from hdrbench.scoring.protocols import compute_protocol_key, find_protocol

LUMINANCE_WEIGHTS = [0.2126, 0.7152, 0.0722]


def test_flat_images_give_closed_form_scores():
    values = score_pair(make_flat_image(0.5), make_flat_image(0.25), "kalantari").values
    assert (values["psnr_l"], values["psnr_mu"]) == pytest.approx((12.04, 21.79), abs=0.005)
    assert score_pair(make_flat_image(100), make_flat_image(100.1), "absolute").values["pu21_psnr"] == pytest.approx(
        71.92, abs=0.01
    )
    assert score_pair(make_flat_image(1), make_flat_image(0.25)).values["psnr_mu"] > 120
    assert math.isfinite(score_pair(make_flat_image(0), make_flat_image(0.25)).values["psnr_mu"])


def test_standard_follows_its_definition():
    test, truth = make_pair(side=176)
    luminance = truth @ LUMINANCE_WEIGHTS
    low, high, white = np.percentile(luminance, [10, 90, 99.9])
    gain = np.median((luminance / (test @ LUMINANCE_WEIGHTS))[(luminance >= low) & (luminance <= high)])
    aligned_test, aligned_truth = test * gain / white, truth / white
    scores = score_pair(test, truth)
    assert (scores.gain, scores.white) == pytest.approx((gain, white), rel=2e-3)
    mu = np.log1p(5000 * aligned_test) / np.log(5001), np.log1p(5000 * aligned_truth) / np.log(5001)
    expected = [
        -10 * np.log10(np.mean((mu[0] - mu[1]) ** 2)),
        metrics.ssim(*mu),
        metrics.ms_ssim(*mu),
        metrics.pu21_psnr(aligned_test * 1000, aligned_truth * 1000),
        metrics.hdr_vdp2(aligned_test * 1000, aligned_truth * 1000),
    ]
    assert list(scores.values.values()) == pytest.approx(expected, rel=2e-4)


def test_published_protocols_follow_their_definitions():
    test, truth = make_pair()

    def stretch_percentiles(image):
        ordered = np.sort(image, axis=None)
        rank = round(0.001 * image.size)
        return np.maximum((image - ordered[rank - 1]) / (ordered[-rank] - ordered[rank - 1]) * 998 + 1, 0)

    values = score_pair(test * 7, truth * 3, "hdrformer").values
    assert values["psnr_mu"] == pytest.approx(metrics.psnr(metrics.mu_law(test / test.max()), metrics.mu_law(truth)))
    assert values["hdr_vdp2"] == pytest.approx(
        metrics.hdr_vdp2(stretch_percentiles(test), stretch_percentiles(truth)), abs=0.005
    )
    assert score_pair(test, truth, "kalantari").values["hdr_vdp2"] == metrics.hdr_vdp2(
        test, truth, "sRGB-display", 23.787
    )
    nits = test * 500, truth * 500
    assert score_pair(*nits, "absolute").values["hdr_vdp3"] == pytest.approx(metrics.hdr_vdp3(*nits), abs=1e-3)


def test_si_hdr_correction_removes_a_tone_curve():
    pytest.importorskip("pyiqa", reason="needs the pyiqa extra")
    truth = make_radiance(0, 96, 96)
    plain, corrected = (score_pair(truth**0.7, truth, name).values for name in ("si-hdr", "si-hdr-corrected"))
    assert list(plain) == ["pu21_psnr", "pu21_vsi", "pu21_piqe", "hdr_vdp3"]
    assert corrected["pu21_psnr"] > plain["pu21_psnr"] + 10


@given(st.integers(0, 99), st.integers(-20, 20), st.integers(-20, 20), st.sampled_from(["standard", "hdrformer"]))
def test_scores_do_not_depend_on_units(seed, test_exponent, truth_exponent, protocol):
    test, truth = make_pair(seed)
    plain, scaled = (
        score_pair(test, truth, protocol),
        score_pair(test * 10.0**test_exponent, truth * 10.0**truth_exponent, protocol),
    )
    assert scaled.values == pytest.approx(plain.values, rel=1e-4)
    assert scaled.gain == pytest.approx(plain.gain * 10.0 ** (truth_exponent - test_exponent), rel=1e-4)


@given(st.integers(0, 99), st.integers(0, 47), st.integers(0, 47))
def test_a_hot_pixel_is_error_but_does_not_move_the_scaling(seed, y, x):
    test, truth = make_pair(seed)
    plain = score_pair(test, truth)
    test[y, x] = 1e6
    hot = score_pair(test, truth)
    assert hot.gain == pytest.approx(plain.gain, rel=1e-3)
    assert hot.values["psnr_mu"] < plain.values["psnr_mu"] - 1
    truth[y, x] = 1e6
    assert score_pair(test, truth).white <= 1


@given(st.integers(0, 99), st.sampled_from(["standard", "hdrformer", "kalantari", "absolute"]))
def test_identical_images_score_best(seed, protocol):
    test, truth = (image * (500 if protocol == "absolute" else 1) for image in make_pair(seed))
    same, other = score_pair(truth, truth, protocol).values, score_pair(test, truth, protocol).values
    assert all(same[key] > other[key] for key in other)
    assert same["hdr_vdp2"] == 100


def test_negative_values_become_zero():
    test, truth = make_pair()
    test[:3] = -5
    assert score_pair(test, truth).values == score_pair(np.maximum(test, 0), truth).values


def test_other_settings_are_another_protocol(cli):
    for name, line in {"far": "ppd = 50", "cropped": "border = 4", "standard": "ppd = 50"}.items():
        Path(f"{name}.toml").write_text(f'extends = "standard"\n{line}')
    assert len({compute_protocol_key(find_protocol(name)) for name in ("standard", "far.toml", "cropped.toml")}) == 3
    assert "name of another protocol" in cli("run --protocol standard.toml", status=2).err
