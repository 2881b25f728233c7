"""Differentiable metrics on batches of tensors, for training and validation loops.

Every function takes a test batch and a reference batch of shape B x 3 x H x W (or B x 1 x H x W for luminance) on one
device, and returns B values there. They run the code of the per-image functions of `hdrbench.metrics`, which define
each metric and its other arguments.

Gradients flow to both batches. The result is float64 for float64 input and otherwise float32, also under autocast.

Every function raises `InputError` if the batches do not match or an argument is invalid, and `TooSmallError` if the
images are too small. NaN or infinity is an `InputError` unless a gradient is being recorded. In that case nothing
synchronizes with the device, and an image that holds NaN scores NaN.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hdrbench.errors import InputError
from hdrbench.metrics.hdr_vdp.base import VisualModel
from hdrbench.metrics.hdr_vdp.v2 import HdrVdp2Model
from hdrbench.metrics.hdr_vdp.v3 import HdrVdp3Model
from hdrbench.metrics.psnr_metric import compute_psnr
from hdrbench.metrics.pu21_metrics import compute_pu21_psnr, compute_pu21_ssim
from hdrbench.metrics.ssim_maps import WINDOW_SIZE
from hdrbench.metrics.ssim_metrics import MS_SSIM_MINIMUM_SIDE, compute_ms_ssim, compute_ssim
from hdrbench.metrics.validation import (
    REFERENCE_NAME,
    TEST_NAME,
    check_finite,
    check_positive,
    check_size,
    convert_pair,
)

__all__ = ["hdr_vdp2", "hdr_vdp3", "ms_ssim", "psnr", "pu21_psnr", "pu21_ssim", "ssim"]


def psnr(test: Tensor, reference: Tensor, data_range: float = 1.0) -> Tensor:
    """Compute the PSNR of each image in dB. An identical image scores infinity, with a gradient of 0.

    Example:
        >>> reference = torch.full((2, 3, 8, 8), 0.5)
        >>> psnr(reference + 0.1, reference)
        tensor([20.0000, 20.0000])
    """
    test, reference = _check_batches(test, reference, "PSNR")
    return _cast_scores(compute_psnr(test, reference, check_positive(data_range, "data_range")), test)


def ssim(test: Tensor, reference: Tensor, data_range: float = 1.0) -> Tensor:
    """Compute the SSIM of each image. Both sides must be at least 11 pixels.

    Example:
        >>> test, reference = torch.rand(2, 3, 16, 16, requires_grad=True), torch.rand(2, 3, 16, 16)
        >>> loss = 1 - ssim(test, reference).mean()
        >>> loss.backward()
    """
    return _average_channels(compute_ssim, *_check_batches(test, reference, "SSIM", WINDOW_SIZE), data_range)


def ms_ssim(test: Tensor, reference: Tensor, data_range: float = 1.0) -> Tensor:
    """Compute the MS-SSIM of each image. Both sides must be at least 161 pixels.

    Example:
        >>> reference = torch.rand(1, 3, 161, 161)
        >>> ms_ssim(reference, reference)
        tensor([1.])
    """
    test, reference = _check_batches(test, reference, "MS-SSIM", MS_SSIM_MINIMUM_SIDE)
    return _average_channels(compute_ms_ssim, test, reference, data_range)


def pu21_psnr(test: Tensor, reference: Tensor) -> Tensor:
    """Compute the PU21-PSNR of each image, given in cd/m2. An identical image scores infinity, with a gradient of 0.

    Example:
        >>> pu21_psnr(torch.full((1, 3, 8, 8), 100.1), torch.full((1, 3, 8, 8), 100.0)).round()
        tensor([72.])
    """
    test, reference = _check_batches(test, reference, "PU21-PSNR")
    return _cast_scores(compute_pu21_psnr(test, reference), test)


def pu21_ssim(test: Tensor, reference: Tensor) -> Tensor:
    """Compute the PU21-SSIM of each image, given in cd/m2. Both sides must be at least 11 pixels.

    Example:
        >>> reference = 100 * torch.rand(1, 3, 16, 16)
        >>> pu21_ssim(reference, reference)
        tensor([1.])
    """
    test, reference = _check_batches(test, reference, "PU21-SSIM", WINDOW_SIZE)
    return _cast_scores(compute_pu21_ssim(test, reference), test)


def hdr_vdp2(
    test: Tensor, reference: Tensor, encoding: str = "rgb-bt.709", ppd: float = 30.0, *, scale: float = 1.0
) -> Tensor:
    """Compute HDR-VDP 2.2's Q of each image. Both sides must be at least 17 pixels.

    Example:
        >>> reference = 100 * torch.rand(2, 3, 32, 32)
        >>> hdr_vdp2(reference, reference)
        tensor([100., 100.])
    """
    return _compute_hdr_vdp(HdrVdp2Model, test, reference, encoding, ppd, scale)


def hdr_vdp3(
    test: Tensor, reference: Tensor, encoding: str = "rgb-bt.709", ppd: float = 30.0, *, scale: float = 1.0
) -> Tensor:
    """Compute HDR-VDP 3's quality of each image in JOD. Both sides must be at least 13 pixels.

    Example:
        >>> test, reference = torch.rand(2, 3, 32, 32, requires_grad=True), torch.rand(2, 3, 32, 32)
        >>> loss = 10 - hdr_vdp3(test, reference, scale=1000).mean()  # 1 is 1000 cd/m2
        >>> loss.backward()
    """
    return _compute_hdr_vdp(HdrVdp3Model, test, reference, encoding, ppd, scale)


def _compute_hdr_vdp(
    model_type: type[VisualModel], test: Tensor, reference: Tensor, encoding: str, ppd: float, scale: float
) -> Tensor:
    test, reference = _check_batches(test, reference, model_type.name, model_type.pyramid.minimum_side)
    model = model_type(reference, encoding, ppd, scale=scale, float64=test.dtype == torch.float64)
    return _cast_scores(model.compute_quality(test), test)


def _average_channels(
    compute: Callable[[Tensor, Tensor, float], Tensor], test: Tensor, reference: Tensor, data_range: float
) -> Tensor:
    """Score each channel as an image of its own, which needs no copy of a contiguous batch, and average them."""
    test_planes, reference_planes = (batch.movedim(-1, 1).flatten(0, 1).unsqueeze(-1) for batch in (test, reference))
    scores = compute(test_planes, reference_planes, check_positive(data_range, "data_range"))
    return _cast_scores(scores.reshape(len(test), -1).mean(1), test)


def _check_batches(test: Tensor, reference: Tensor, metric: str, minimum_side: int = 1) -> tuple[Tensor, Tensor]:
    """Validate both batches, and return them as float views of shape B x H x W x C."""
    for name, batch in ((TEST_NAME, test), (REFERENCE_NAME, reference)):
        if not isinstance(batch, Tensor):
            raise InputError(f"{name} is of type {type(batch).__name__}; batched {metric} takes torch tensors")
        if batch.ndim != 4 or batch.shape[1] not in (1, 3) or not len(batch):
            raise InputError(f"{name} has shape {tuple(batch.shape)}; batched {metric} takes B x 3 x H x W with B >= 1")
    test, reference = convert_pair(test, reference)
    check_size(test.shape[2], test.shape[3], metric, minimum_side)
    if not (torch.is_grad_enabled() and (test.requires_grad or reference.requires_grad)):
        check_finite(test, TEST_NAME)
        check_finite(reference, REFERENCE_NAME)
    return test.movedim(1, -1), reference.movedim(1, -1)


def _cast_scores(scores: Tensor, batch: Tensor) -> Tensor:
    return scores.to(batch.dtype).to(batch.device)
