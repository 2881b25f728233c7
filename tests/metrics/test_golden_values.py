"""Each metric against its authors' code: on the committed pairs, and on all 17 where the reference data is present."""

import numpy as np
import pytest
import torch
from metric_helpers import FIXTURE_DIRECTORY, load_golden_cases, load_golden_pair

from hdrbench import metrics
from hdrbench.metrics import batched


@pytest.fixture(params=["committed", "full"])
def directory(request):
    return FIXTURE_DIRECTORY if request.param == "committed" else request.getfixturevalue("shared") / "metrics"


def test_hdr_vdp2(directory):
    for case in load_golden_cases(directory, version="2.2.2"):
        observer = metrics.HdrVdp2(case.reference, *case.vdp_arguments)
        assert observer.quality(case.test) == pytest.approx(float(case.row["Q"]), abs=0.005), case.row
        visibility = observer.visibility(case.test)
        assert visibility.max() == pytest.approx(float(case.row["P_det"]), abs=1e-4), case.row
        assert visibility.mean() == pytest.approx(float(case.row["P_map_mean"]), abs=2e-4), case.row


def test_hdr_vdp2_is_exact_in_float64():
    for case in load_golden_cases(version="2.2.2", encoding="rgb-bt.709"):
        quality = metrics.HdrVdp2(case.reference, *case.vdp_arguments, float64=True).quality(case.test)
        assert quality == pytest.approx(float(case.row["Q"]), abs=1e-8), case.row


def test_hdr_vdp2_map_pixel_by_pixel(shared):
    visibility = metrics.hdr_vdp2_map(*load_golden_pair("clip_131x97", shared / "metrics"))
    with np.load(shared / "metrics" / "stages.npz") as stages:
        np.testing.assert_allclose(visibility, stages["P_map"], atol=2e-3)


def test_hdr_vdp3(directory):
    for case in load_golden_cases(directory, version="3.0.7", task="quality"):
        quality = metrics.hdr_vdp3(case.test, case.reference, *case.vdp_arguments)
        assert quality == pytest.approx(float(case.row["Q_JOD"]), abs=0.002), case.row


@pytest.mark.parametrize(
    ("function", "version", "column", "tolerance"),
    [(batched.hdr_vdp2, "2.2.2", "Q", 0.005), (batched.hdr_vdp3, "3.0.7", "Q_JOD", 0.002)],
)
def test_batched_hdr_vdp(function, version, column, tolerance):
    for case in load_golden_cases(version=version):
        batches = (torch.tensor(np.atleast_3d(image)).permute(2, 0, 1)[None] for image in (case.test, case.reference))
        quality = function(*batches, *case.vdp_arguments).item()
        assert quality == pytest.approx(float(case.row[column]), abs=tolerance), case.row


@pytest.mark.parametrize(
    ("name", "function", "tolerance"), [("PU21-PSNR", metrics.pu21_psnr, 1e-3), ("PU21-SSIM", metrics.pu21_ssim, 1e-6)]
)
def test_pu21_with_and_without_curve_correction(directory, name, function, tolerance):
    for row, test, reference in load_golden_cases(directory, metric=name):
        if row["crf_correction"] == "1":
            if name == "PU21-PSNR" and row["pair"].startswith("identical"):
                continue  # the golden value is rounding noise
            # One pair reaches 126 dB, where rounding the corrected image to float32 would show.
            test = metrics.correct_camera_curve(test.astype(float), reference.astype(float))
        assert function(test, reference) == pytest.approx(float(row["Q"]), abs=tolerance), row
