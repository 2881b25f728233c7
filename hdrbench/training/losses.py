"""Training losses. Images are linear RGB, (B, 3, H, W), in which 1 is white. Errors are taken after the mu-law."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from hdrbench.catalog.cards import OMIT_IF_FALSY, PositiveFloat, Record
from hdrbench.images.colour import GAMMA, LUMINANCE_WEIGHTS
from hdrbench.training.batch import Batch

type LossTerm = Literal["l1", "rms", "curve_corrected", "scale", "saturation", "perceptual"]

_MU = 5000
_MIN_SQUARED_ERROR = 1e-7
_NON_MIDTONE_FRACTION = 0.15  # at each end of the range
_CURVE_DEGREE = 3
_ANCHOR_CODE, _ANCHOR_WIDTH = 0.5, 0.15


class LossSettings(Record):
    """The `[loss]` table of a recipe."""

    terms: Annotated[dict[LossTerm, PositiveFloat], Field(min_length=1)]
    """The weight of each term."""
    fit_gain: bool = False
    vgg_layers: Annotated[list[Annotated[int, Field(ge=0, le=36)]], Field(min_length=1)] = [3, 8, 17, 26]
    vgg_weights: str = ""
    exponent: Annotated[PositiveFloat | None, OMIT_IF_FALSY] = None
    """The power of each patch's mean squared error in `rms` and `curve_corrected`. None is 0.5."""
    output_scale: Annotated[PositiveFloat | None, OMIT_IF_FALSY] = None
    """The ratio of the output's mid-tones to the linearized input that `scale` asks for. None is 1."""


def apply_mu_law(image: Tensor) -> Tensor:
    return torch.log1p(_MU * image.clamp(min=0)) / math.log1p(_MU)


def _compute_luminance(image: Tensor) -> Tensor:
    red, green, blue = image.split(1, 1)
    red_weight, green_weight, blue_weight = map(float, LUMINANCE_WEIGHTS)
    luminance: Tensor = red_weight * red + green_weight * green + blue_weight * blue
    return luminance


def compute_l1_loss(prediction: Tensor, truth: Tensor) -> Tensor:
    return (apply_mu_law(prediction) - apply_mu_law(truth)).abs().mean()


def compute_rms_loss(prediction: Tensor, truth: Tensor, exponent: float = 0.5) -> Tensor:
    """Average each patch's mean squared error to the power `exponent`. Lower powers are closer to the mean PSNR."""
    squared_errors = (apply_mu_law(prediction) - apply_mu_law(truth)).square().mean((1, 2, 3))
    return ((squared_errors + _MIN_SQUARED_ERROR) ** exponent).mean()


def apply_fitted_gain(prediction: Tensor, truth: Tensor) -> Tensor:
    """Multiply each prediction by the gain that fits its mid-tones: a differentiable form of `standard`'s alignment."""
    log_prediction, log_truth = ((image.mean(1).flatten(1) + 1e-7).log() for image in (prediction, truth))
    ordered = log_truth.sort(1).values  # `quantile` would wait for the GPU
    excluded_count = math.ceil(_NON_MIDTONE_FRACTION * (ordered.shape[1] - 1))
    low, high = ordered[:, excluded_count, None], ordered[:, -1 - excluded_count, None]
    is_midtone = (log_truth >= low) & (log_truth <= high)
    log_gains = ((log_truth - log_prediction) * is_midtone).sum(1) / is_midtone.sum(1).clamp(min=1)
    return prediction * log_gains.exp()[:, None, None, None]


def apply_fitted_curve(prediction: Tensor, truth: Tensor) -> Tensor:
    """Map each prediction's luminance through the cubic, in the mu-law domain, that fits the truth best.

    This is a differentiable form of the luminance step of `metrics.correct_camera_curve`. Chromaticity is unchanged.
    """
    luminance = _compute_luminance(prediction.clamp(min=0))
    encoded = apply_mu_law(luminance).flatten(1)
    target = apply_mu_law(_compute_luminance(truth)).flatten(1)
    fitted = (encoded + _project_on_polynomials(encoded, target - encoded)).view(luminance.shape)
    corrected_luminance = torch.expm1(fitted.clamp(0, 3) * math.log1p(_MU)) / _MU
    return prediction * (corrected_luminance + 1e-6) / (luminance + 1e-6)


def _project_on_polynomials(inputs: Tensor, targets: Tensor) -> Tensor:
    """Return each row's least-squares cubic fit of `targets` as a function of `inputs`, both (B, N).

    Regularized Gram-Schmidt orthogonalization stays finite on flat patches, and needs no precise matrix product.
    """
    centred = inputs - inputs.mean(1, keepdim=True)
    standardized = centred / (centred.square().mean(1, keepdim=True) + 1e-6).sqrt()
    fitted, basis = torch.zeros_like(targets), list[Tensor]()
    for degree in range(_CURVE_DEGREE + 1):
        vector = basis[-1] * standardized if degree else torch.ones_like(inputs)
        for previous in basis:
            vector = vector - (vector * previous).mean(1, keepdim=True) * previous
        basis.append(vector / (vector.square().mean(1, keepdim=True) + 1e-4).sqrt())
        fitted = fitted + ((targets - fitted) * basis[-1]).mean(1, keepdim=True) * basis[-1]
    return fitted


def compute_scale_loss(output: Tensor, frame: Tensor, output_scale: float) -> Tensor:
    """Penalize the squared log ratio of `output` to `output_scale` times the linearized `frame`, at codes near 0.5."""
    weights = torch.exp(-0.5 * ((_compute_luminance(frame) - _ANCHOR_CODE) / _ANCHOR_WIDTH).square())
    expected = _compute_luminance(frame**GAMMA)
    log_ratios = torch.log((_compute_luminance(output).clamp(min=0) / output_scale + 1e-3) / (expected + 1e-3))
    return ((weights * log_ratios).mean((1, 2, 3)) / (weights.mean((1, 2, 3)) + 0.01)).square().mean()


def compute_saturation_map(frame: Tensor) -> Tensor:
    """Return HDRFormer's Eq. 6, (B, 1, H, W): 0 up to Otsu's threshold on I - MSF, and rising to 1 above it."""
    darkest_channel = 255 * frame.amin(1, keepdim=True)
    excess = (darkest_channel - darkest_channel.mean((2, 3), keepdim=True)).clamp(min=0)
    codes = excess.round().long().flatten(1)
    counts = codes.new_zeros(len(codes), 256).scatter_add_(1, codes, torch.ones_like(codes))
    thresholds = _compute_otsu_thresholds(counts.cpu()).to(frame.device)[:, None, None, None]
    return (excess - thresholds).clamp(min=0) / (255 - thresholds)


def _compute_otsu_thresholds(counts: Tensor) -> Tensor:
    """Return the bin that maximizes the between-class variance of each histogram. It needs float64, hence a CPU."""
    counts_below = counts.cumsum(1)
    moments_below = (counts * torch.arange(counts.shape[1], dtype=torch.float64)).cumsum(1)
    total_count, total_moment = counts_below[:, -1:], moments_below[:, -1:]
    class_size_products = (counts_below * (total_count - counts_below)).clamp(min=1)
    return ((total_moment * counts_below - moments_below * total_count) ** 2 / class_size_products).argmax(1)


def compute_saturation_loss(prediction: Tensor, truth: Tensor, frame: Tensor) -> Tensor:
    return (compute_saturation_map(frame) * (apply_mu_law(prediction) - apply_mu_law(truth)).abs()).mean()


@dataclass(frozen=True)
class Objective:
    """The weighted sum of a recipe's loss terms."""

    settings: LossSettings
    perceptual_loss: torch.nn.Module | None = None
    """Maps two mu-law images to a scalar. The term "perceptual" requires it."""

    def __call__(self, stages: Sequence[Tensor], batch: Batch) -> Tensor:
        """Return the loss of a network's predictions, `stages`. Only "saturation" supervises the first of several."""
        truth = batch.truth / batch.white[:, None, None, None]
        prediction = self._normalize(stages[-1], truth, batch)
        reference_frame = batch.frames[:, batch.frames.shape[1] // 2]
        exponent = self.settings.exponent or 0.5
        total = truth.new_zeros(())
        for name, weight in self.settings.terms.items():
            match name:
                case "l1":
                    term = compute_l1_loss(prediction, truth)
                case "rms":
                    term = compute_rms_loss(prediction, truth, exponent)
                case "curve_corrected":
                    term = compute_rms_loss(apply_fitted_curve(prediction, truth), truth, exponent)
                case "scale":
                    term = compute_scale_loss(stages[-1], reference_frame, self.settings.output_scale or 1)
                case "saturation":
                    term = compute_saturation_loss(self._normalize(stages[0], truth, batch), truth, reference_frame)
                case "perceptual":
                    if self.perceptual_loss is None:
                        raise ValueError("the term 'perceptual' requires perceptual_loss")
                    term = self.perceptual_loss(apply_mu_law(prediction), apply_mu_law(truth))
            total = total + weight * term
        return total

    def _normalize(self, output: Tensor, normalized_truth: Tensor, batch: Batch) -> Tensor:
        """Bring a network's output to the scale at which the truth's white is 1."""
        if self.settings.fit_gain:
            return apply_fitted_gain(output, normalized_truth)
        # One frame does not determine the scale, so a single-image network is trained to predict that form directly.
        return output / batch.white[:, None, None, None] if batch.frames.shape[1] > 1 else output
