"""SSIM on tensors, with the closed-form gradient of `ssim_maps` in place of a graph of every step."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from hdrbench.metrics.backend.arrays import is_on_accelerator, to_numpy
from hdrbench.metrics.ssim_maps import SimilarityOptions, compute_similarity


def compute_tensor_similarity(test: Tensor, reference: Tensor, options: SimilarityOptions) -> Tensor:
    """Compute the mean of `compute_similarity`, N x C, for tensors of shape N x H x W x C."""
    with_gradients = torch.is_grad_enabled() and (test.requires_grad or reference.requires_grad)
    similarity: Tensor = _SimilarityFunction.apply(test, reference, options._replace(with_gradients=with_gradients))
    return similarity


class _SimilarityFunction(torch.autograd.Function):
    """Each output is a scalar, so `forward` computes its gradient while a tile is still in the cache."""

    @staticmethod
    def forward(ctx: Any, test: Tensor, reference: Tensor, options: SimilarityOptions) -> Tensor:
        stacks = (test, reference) if is_on_accelerator(test) else (to_numpy(test), to_numpy(reference))
        mean, gradients = compute_similarity(stacks[0], stacks[1], options)
        ctx.save_for_backward(*(torch.as_tensor(values, dtype=test.dtype, device=test.device) for values in gradients))
        return torch.as_tensor(mean)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        sum_gradient, difference_gradient = ctx.saved_tensors
        scale = output_gradient.to(sum_gradient)[:, None, None, :]
        test_gradient = (sum_gradient + difference_gradient).mul_(scale) if ctx.needs_input_grad[0] else None
        reference_gradient = (sum_gradient - difference_gradient).mul_(scale) if ctx.needs_input_grad[1] else None
        return test_gradient, reference_gradient, None
