import numpy as np
import pytest
import torch
from metric_helpers import load_golden_cases, make_hdr_pair

from hdrbench import metrics
from hdrbench.metrics import batched

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("function", "version", "column", "tolerance"),
    [(metrics.hdr_vdp2, "2.2.2", "Q", 0.005), (metrics.hdr_vdp3, "3.0.7", "Q_JOD", 0.002)],
)
def test_hdr_vdp_meets_the_golden_values(function, version, column, tolerance):
    for case in load_golden_cases(version=version):
        images = (torch.tensor(image, device="cuda") for image in (case.test, case.reference))
        assert function(*images, *case.vdp_arguments) == pytest.approx(float(case.row[column]), abs=tolerance), case.row


@pytest.mark.parametrize("name", ["psnr", "ssim", "ms_ssim", "pu21_psnr", "pu21_ssim", "correct_camera_curve"])
def test_other_metrics_equal_the_cpu_results(name):
    pair, function = make_hdr_pair(301, 420), getattr(metrics, name)
    result = function(*(torch.tensor(image, device="cuda") for image in pair))
    np.testing.assert_allclose(torch.as_tensor(result).cpu(), function(*pair), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", batched.__all__)
def test_batched_scores_and_gradients_equal_the_cpu_results(name):
    test, reference = (torch.tensor(image).permute(2, 0, 1)[None] for image in make_hdr_pair(170, 200))
    expected = getattr(batched, name)(test.requires_grad_(), reference)
    with torch.autocast("cuda"):
        score = getattr(batched, name)(test.cuda(), reference.cuda())
    assert score.is_cuda
    assert score.item() == pytest.approx(expected.item(), rel=5e-5)
    gradient, expected_gradient = (torch.autograd.grad(value, test)[0] for value in (score, expected))
    assert (gradient - expected_gradient).norm() < 0.01 * expected_gradient.norm()
