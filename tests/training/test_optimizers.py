import pytest
import torch

from hdrbench.training.optimizers import Muon
from hdrbench.training.recipe import read_recipe


@pytest.mark.parametrize("shape", [(12, 20), (20, 12), (8, 7, 3, 3)])
def test_muon_equals_torch_muon_within_bfloat16_precision(shape):
    torch.manual_seed(0)
    initial = torch.randn(shape)
    actual, expected = torch.nn.Parameter(initial.clone()), torch.nn.Parameter(initial.flatten(1).clone())
    same_shaped = torch.nn.Parameter(torch.randn(shape))  # is orthogonalized in one batch with `actual`
    optimizers = (
        Muon([same_shaped, actual], 0.01, 0.05),
        torch.optim.Muon([expected], 0.01, 0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(4):
        actual.grad, same_shaped.grad = torch.randn(shape), 100 * torch.randn(shape)
        expected.grad = actual.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual.flatten(1) - expected).norm() < 0.05 * (expected - initial.flatten(1)).norm()


def test_the_schedule_of_the_hdrformer_paper_falls_every_30_epochs():
    schedule = read_recipe("hdrformer-paper").schedule
    factors = [schedule.compute_rate_factor(1, epoch / 200) for epoch in (0, 29, 30, 60, 199)]
    assert factors == pytest.approx([1, 1, 0.85, 0.7, 0.1])
