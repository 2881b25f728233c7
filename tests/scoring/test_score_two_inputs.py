import json
import math

import numpy as np
import pytest
from helpers import make_radiance
from scoring_helpers import make_flat_image, make_pair, score_pair

from hdrbench import read_image, write_image


def test_score_two_files(cli):
    test, truth = make_pair(side=176)
    write_image("test.exr", test)
    write_image("truth.exr", truth)
    scores = json.loads(cli("score test.exr truth.exr --json --map map.png").out)
    assert scores == pytest.approx({"protocol": "standard", **score_pair(test, truth).values})
    assert read_image("map.png").std() > 0.05
    assert "Protocol standard at 50 ppd" in cli("score test.exr truth.exr --ppd 50 --metrics hdr_vdp2").out
    assert json.loads(cli("score truth.exr truth.exr --json").out, parse_constant=pytest.fail)["psnr_mu"] == math.inf


def test_score_averages_per_image(cli):
    for name, error in {"a": 0.1, "b": 0.01}.items():
        write_image(f"test/{name}.pfm", make_flat_image(0.5 + error))
        write_image(f"truth/{name.upper()}.exr", make_flat_image(0.5))
    scores = json.loads(cli("score test truth --protocol kalantari --json --jobs 1").out)
    assert (scores["psnr_l"], scores["scenes"]["b"]["psnr_l"]) == pytest.approx((30, 40), abs=1e-3)
    write_image("truth/c.exr", make_flat_image(1))
    assert "c.exr" in cli("score test truth", status=2).err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.exr wide.exr", "a.exr is 32x32, but wide.exr is 64x48"),
        ("nan.exr a.exr", "nan.exr: NaN or infinity in 1,024 pixels"),
        ("a.exr a.exr --protocol absolute", "do not look like cd/m2; use protocol standard"),
        ("a.exr a.exr", "161"),
        ("a.exr black.exr", "black.exr: the truth is black"),
        ("a.png a.exr", "a.png: this 16-bit PNG image is not linear HDR"),
        ("a.exr a.exr --protocol standrad", "Did you mean standard"),
        ("a.exr .", "two files or two directories"),
    ],
)
def test_score_errors(cli, line, cause):
    for name, image in {
        "a.exr": make_flat_image(0.5),
        "a.png": make_flat_image(0.5),
        "wide.exr": make_radiance(0),
        "nan.exr": make_flat_image(np.nan),
        "black.exr": make_flat_image(0.0),
    }.items():
        write_image(name, image)
    assert cause in cli(f"score {line}", status=2).err
