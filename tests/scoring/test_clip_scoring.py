"""One gain per clip, pooling, flicker and ColorVideoVDP's video score."""

import cv2
import numpy as np
import pytest
from helpers import make_radiance

from hdrbench.scoring import clip_cvvdp, clip_scorer
from hdrbench.scoring.clip_scorer import ClipPair, score_clip
from hdrbench.scoring.protocols import override_protocol
from hdrbench.scoring.scorer import Scorer

PROTOCOL = override_protocol("standard", ["psnr_mu"])
LENGTH = 6


@pytest.fixture(autouse=True)
def _skip_cvvdp(monkeypatch):
    monkeypatch.setattr(clip_cvvdp, "is_cvvdp_installed", lambda: False)


def make_clip(speed):
    """A pan of `speed` pixels per frame, with a square that moves the other way."""
    scene, patch = (cv2.GaussianBlur(make_radiance(seed, 96, 160), (0, 0), 1) ** 0.6 for seed in (0, 1))
    images = [scene[:, speed * index : speed * index + 96].copy() for index in range(LENGTH)]
    for index, image in enumerate(images):
        image[30:54, 10 + speed * index : 34 + speed * index] = patch[:24, :24]
    return np.stack(images)


def score(predictions, truths, protocol=PROTOCOL):
    return score_clip(protocol, ClipPair(predictions.__getitem__, truths.__getitem__, len(truths), 30))


def add_wobble(images, stops):
    return images * np.exp2(stops * (-1.0) ** np.arange(len(images)), dtype=np.float32)[:, None, None, None]


@pytest.mark.parametrize("speed", [0, 4])
def test_the_truth_has_no_flicker(speed):
    truths = make_clip(speed)
    assert score(truths, truths).values == {"psnr_mu": np.inf, "flicker": 0}
    assert score(truths * np.float32(300), truths).values["flicker"] < 1e-5


@pytest.mark.parametrize("speed", [0, 4])
@pytest.mark.parametrize("stops", [0.01, 0.05, 0.25])
def test_flicker_equals_an_injected_wobble(speed, stops):
    truths = make_clip(speed)
    assert score(add_wobble(truths, stops), truths).values["flicker"] == pytest.approx(2 * stops, rel=0.02)


@pytest.mark.parametrize(
    "distort",
    [lambda image: image**0.6, lambda image: np.minimum(image, 0.1), lambda image: cv2.GaussianBlur(image, (0, 0), 2)],
    ids=["curve", "clipping", "blur"],
)
def test_motion_does_not_turn_a_steady_error_into_flicker(distort):
    truths = make_clip(4)
    predictions = np.stack([distort(truth) for truth in truths])
    uncompensated = np.abs(np.diff(np.log2(predictions / truths), axis=0)).mean()
    assert score(predictions, truths).values["flicker"] < min(0.005, uncompensated / 10)


def test_local_flicker_counts_by_its_area():
    truths = make_clip(0)
    predictions = truths.copy()
    predictions[:, :32] = add_wobble(truths, 0.15)[:, :32]
    assert score(predictions, truths).values["flicker"] == pytest.approx(0.3 / 3, rel=0.02)


@pytest.mark.parametrize("side", [1, 7, 33])
def test_tiny_clips_and_black_images(side):
    truths = make_clip(0)[:, :side, :side].copy()
    assert score(add_wobble(truths, 0.1), truths).values["flicker"] == pytest.approx(0.2, rel=0.05)
    truths[0] = 0
    assert np.isfinite(list(score(add_wobble(truths, 0.1), truths).values.values())).all()


@pytest.mark.parametrize("name", ["standard", "hdrformer"])
def test_a_clip_is_scored_as_one_tall_image(name):
    """The oracle is the still-image scorer, which has one gain and one mean squared error."""
    protocol = override_protocol(name, ["psnr_mu"]).model_copy(update={"border": 0})
    truths = make_clip(4)
    predictions = add_wobble(truths, 0.2) ** 0.9 * 7
    expected = Scorer(protocol, np.concat(truths)).score(np.concat(predictions))
    actual = score(predictions, truths, protocol)
    assert (actual.gain, actual.white) == pytest.approx((expected.gain, expected.white))
    assert actual.values["psnr_mu"] == pytest.approx(expected.values["psnr_mu"], abs=1e-3)


def test_a_long_clip_is_aligned_by_a_sample(monkeypatch):
    truths = make_clip(4)
    exact = score(truths**0.8, truths)
    monkeypatch.setattr(clip_scorer, "_MAX_ALIGNMENT_PIXELS", 12_000)
    assert score(truths**0.8, truths).gain == pytest.approx(exact.gain, rel=0.01)


def test_cvvdp_equals_the_packages_score_of_the_whole_array(monkeypatch):
    pycvvdp = pytest.importorskip("pycvvdp", reason="needs the cvvdp extra")
    monkeypatch.setattr(clip_cvvdp, "is_cvvdp_installed", lambda: True)
    truths = make_clip(2)[:, :32, :32].copy()
    predictions = add_wobble(truths, 0.1)
    scores = score(predictions, truths)
    metric = pycvvdp.cvvdp(
        display_photometry=pycvvdp.vvdp_display_photo_eotf(1e10, contrast=np.inf, source_colorspace="BT.709-linear"),
        display_geometry=pycvvdp.vvdp_display_geometry((32, 32), ppd=30),
        quiet=True,
    )
    test, reference = (np.float32(clip * 1000 / scores.white) for clip in (predictions * scores.gain, truths))
    expected = float(metric.predict(test, reference, dim_order="FHWC", frames_per_second=30)[0])
    assert scores.values["cvvdp"] == pytest.approx(expected, abs=1e-3)
    assert expected < 9.9
