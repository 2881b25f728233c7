import json

import numpy as np
import pytest
import torch
from scoring_helpers import make_pair, score_pair

from hdrbench import InputError, write_image
from hdrbench.api.scoring import ScoreAccumulator, score
from hdrbench.metrics import TooSmallError


def make_batch(count):
    tests, truths = zip(*(make_pair(seed) for seed in range(count)), strict=True)
    return np.stack(tests), np.stack(truths)


def test_score_equals_the_command(cli):
    test, truth = make_pair(side=176)
    write_image("test.pfm", test)
    write_image("truth.pfm", truth)
    assert {"protocol": "standard", **score(test, truth)} == json.loads(cli("score test.pfm truth.pfm --json").out)


@pytest.mark.parametrize(
    "convert",
    [
        np.float64,
        torch.from_numpy,
        lambda images: np.moveaxis(images, -1, -3),
        lambda images: torch.from_numpy(images).movedim(-1, -3).contiguous().requires_grad_(),
    ],
)
def test_every_layout_gives_the_mean_of_the_images(convert):
    tests, truths = make_batch(3)
    expected = [score_pair(*pair, "kalantari").values for pair in zip(tests, truths, strict=True)]
    assert score(convert(tests[0]), convert(truths[0]), "kalantari") == expected[0]
    means = {key: np.mean([values[key] for values in expected]) for key in expected[0]}
    assert score(convert(tests), convert(truths), "kalantari") == pytest.approx(means)


def test_inputs_are_not_modified():
    tests, truths = make_batch(1)
    score(tests, truths, metrics="psnr_mu")
    np.testing.assert_array_equal((tests, truths), make_batch(1))


def test_the_accumulator_weights_images_equally_and_ignores_a_failed_update():
    tests, truths = make_batch(4)
    accumulator = ScoreAccumulator(metrics=["psnr_mu"])
    accumulator.update(tests[:3], truths[:3])
    with pytest.raises(InputError, match="black"):
        accumulator.update(tests[:2], np.stack([truths[0], 0 * truths[0]]))
    accumulator.update(tests[3], truths[3])
    assert accumulator.compute() == score(tests, truths, metrics="psnr_mu")
    accumulator.reset()
    with pytest.raises(InputError, match="call update"):
        accumulator.compute()


@pytest.mark.parametrize(
    ("prediction", "error", "message"),
    [
        (np.ones((8, 9, 3)), InputError, r"prediction has shape \(8, 9, 3\), but truth has \(48, 48, 3\)"),
        (np.ones((48, 48)), InputError, "prediction must be H x W x 3"),
        (np.ones((48, 48, 3), np.uint8), InputError, "floating-point values, got uint8"),
        (np.full((48, 48, 3), np.nan), InputError, "prediction holds NaN"),
        ("test.exr", InputError, "got str"),
        (np.ones((48, 48, 3)), TooSmallError, r"161x161.*metrics=\['psnr_mu', 'ssim_mu'"),
    ],
)
def test_invalid_input_is_named(prediction, error, message):
    with pytest.raises(error, match=message):
        score(prediction, make_pair()[1])
