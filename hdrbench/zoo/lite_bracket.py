"""`lite-bracket`: hdrbench's own bracket network, a half-resolution U-Net that steers a weighted merge."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.images.colour import GAMMA
from hdrbench.zoo.network import GlobalFeatureCache, Network

_LOG_OFFSET = 1e-3  # at the reference frame's scale, about where the mu-law turns from linear to logarithmic
_CLIPPING_START, _CLIPPING_END = 0.93, 0.99
_INPUT_CHANNELS = 22
_OUTPUT_CHANNELS = (2, 2, 3)  # merge weights of the outer frames, blur weights, a residual per colour

_BLOCK_SIDE = 4
_WELL_EXPOSED_RANGE = (0.003, 0.8)  # linear values
_RATIO_TOLERANCES = (0.3, 0.1, 0.05)  # in natural logarithms, for successive reweighting steps
_RATIO_PRIOR_WEIGHT = 0.003

_MIN_SHOT_NOISE = 1e-5  # about the noise of 8-bit quantization
_READ_NOISE_ELECTRONS = 2
_MAX_NOISE_DEVIATIONS = 2


def _build_conv_relu(input_channels: int, output_channels: int, *, stride: int = 1, coarse: bool = False) -> nn.Module:
    """Coarse levels replicate their edges: most of their training pixels touch the border, which zeros would reveal."""
    conv = nn.Conv2d(input_channels, output_channels, 3, stride, 1, padding_mode="replicate" if coarse else "zeros")
    nn.init.kaiming_normal_(conv.weight, a=1)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


def _to_log(linear: Tensor) -> Tensor:
    return torch.log(linear + _LOG_OFFSET)


def _apply_box_blur(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _measure_clipping(codes: Tensor) -> Tensor:
    """Return 0 for reliable codes, rising to 1 for clipped ones."""
    return ((codes - _CLIPPING_START) / (_CLIPPING_END - _CLIPPING_START)).clamp(0, 1)


def _upsample(features: Tensor) -> Tensor:
    upsampled: Tensor = F.interpolate(features, scale_factor=2)
    return upsampled


def estimate_exposure_errors(exposures: Tensor, times: Tensor) -> Tensor:
    """Estimate by what factor each frame is brighter than its nominal time implies, relative to the reference.

    Args:
        exposures: Aligned, linearized frames, (B, 3, 3, H, W) in [0, 1].
        times: Their nominal exposure times, (B, 3).

    Returns:
        The factors, (B, 3). They tend to 1 where few pixels are well exposed in both frames.
    """
    blocks = torch.stack([F.avg_pool2d(frame, _BLOCK_SIDE) for frame in exposures.unbind(1)], 1)
    is_well_exposed = (blocks > _WELL_EXPOSED_RANGE[0]) & (blocks < _WELL_EXPOSED_RANGE[1])
    is_usable = is_well_exposed & is_well_exposed[:, 1:2]
    log_radiance = torch.log(blocks.clamp(min=_WELL_EXPOSED_RANGE[0]) / times[..., None, None, None])
    log_ratios = log_radiance - log_radiance[:, 1:2]
    estimate = torch.zeros_like(times)
    for tolerance in _RATIO_TOLERANCES:
        weights = is_usable * torch.exp(-0.5 * ((log_ratios - estimate[..., None, None, None]) / tolerance).square())
        estimate = (weights * log_ratios).mean((2, 3, 4)) / (weights.mean((2, 3, 4)) + _RATIO_PRIOR_WEIGHT)
    return estimate.exp()


def estimate_shot_noise(exposure: Tensor) -> Tensor:
    """Estimate the variance of the noise at white, (B,), of linearized frames (B, 3, H, W).

    Texture is similar in all channels and noise is not, so the estimate is the geometric mean, over well-exposed
    blocks, of the power of the high-pass filtered difference between red and green.
    """
    red, green = exposure[:, :1], exposure[:, 1:2]
    difference = red - green
    power = F.avg_pool2d((difference - _apply_box_blur(difference)).square(), _BLOCK_SIDE) * (9 / 8)
    level = F.avg_pool2d(red + green, _BLOCK_SIDE)
    weights = ((level > 2 * _WELL_EXPOSED_RANGE[0]) & (level < _WELL_EXPOSED_RANGE[1])) + 1e-6
    log_variances = torch.log(power / (level + 1e-3) + _MIN_SHOT_NOISE)
    return ((weights * log_variances).mean((1, 2, 3)) / weights.mean((1, 2, 3))).exp()


class UNet(nn.Module):
    """Works at 1/2 to 1/16 of the resolution, and returns full-resolution outputs that start at zero."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(input_channels, 32, 4, 2, 1)
        self.encoder_half = _build_conv_relu(32, 32)
        self.encoder_quarter = nn.Sequential(_build_conv_relu(32, 48, stride=2), _build_conv_relu(48, 48))
        self.encoder_eighth = nn.Sequential(
            _build_conv_relu(48, 64, stride=2, coarse=True), _build_conv_relu(64, 64, coarse=True)
        )
        self.bottleneck = nn.Sequential(
            _build_conv_relu(64, 80, stride=2, coarse=True),
            _build_conv_relu(80, 80, coarse=True),
            _build_conv_relu(80, 80, coarse=True),
            nn.Conv2d(80, 64, 1),
        )
        self.decoder_eighth = nn.Sequential(_build_conv_relu(64, 64, coarse=True), nn.Conv2d(64, 48, 1))
        self.decoder_quarter = nn.Sequential(_build_conv_relu(48, 48), nn.Conv2d(48, 32, 1))
        self.decoder_half = _build_conv_relu(32, 32)
        self.head = nn.Conv2d(32, 4 * output_channels, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        half = F.relu(self.stem(inputs), inplace=True)
        half = half + self.encoder_half(half)
        quarter = self.encoder_quarter(half)
        eighth = self.encoder_eighth(quarter)
        eighth = self.decoder_eighth(eighth + _upsample(self.bottleneck(eighth)))
        quarter = self.decoder_quarter(quarter + _upsample(eighth))
        half = half + self.decoder_half(half + _upsample(quarter))
        return F.pixel_shuffle(self.head(half).contiguous(), 2)


class LiteBracket(Network):
    """Merges three frames that optical flow has aligned, as the option `align = "flow"` of its card does.

    The outer frames' exposures are measured against the reference frame, whose nominal time sets the output's scale.
    """

    multiple = 16
    overlap = 128
    floats_per_pixel = 130

    def __init__(self) -> None:
        super().__init__()
        self.exposure_cache, self.noise_cache = GlobalFeatureCache(), GlobalFeatureCache()
        self.unet = UNet(_INPUT_CHANNELS, sum(_OUTPUT_CHANNELS))

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        frames = frames.contiguous()
        exposures = torch.exp(GAMMA * torch.log(frames.clamp(min=1e-6)))  # several times faster than pow on a CPU
        times = times * self.exposure_cache(estimate_exposure_errors(exposures, times))
        times = times[..., None, None, None]
        white_levels = times[:, 1:2] / times
        radiances = exposures * white_levels  # at the reference frame's scale

        outputs = self.unet(self._build_inputs(frames, radiances, white_levels)).to(frames.dtype)
        merge_logits, blur_logits, residual = outputs.split(_OUTPUT_CHANNELS, 1)
        merged = self._merge_frames(frames, radiances, merge_logits)
        log_result = self._denoise(merged, blur_logits) + 0.3 * residual
        result = F.relu(log_result.clamp(max=6).exp() - _LOG_OFFSET)
        if not self.training:  # a patch is too small for a reliable estimate of the noise
            result = self._limit_to_noise(result, frames[:, 1], exposures[:, 1])
        return torch.div(result, times[:, 1])

    def _limit_to_noise(self, result: Tensor, codes: Tensor, reference: Tensor) -> Tensor:
        """Keep `result` as close to the linearized `reference` as its noise requires, except where it is clipped.

        The U-Net sees only a neighbourhood, in which detail that the outer frames lack looks like noise.
        """
        shot_noise = self.noise_cache(estimate_shot_noise(reference))[:, None, None, None]
        variance = shot_noise * torch.maximum(reference, result) + (_READ_NOISE_ELECTRONS * shot_noise).square()
        bound = _MAX_NOISE_DEVIATIONS * variance.sqrt()
        limited = torch.minimum(torch.maximum(result, reference - bound), reference + bound)
        return torch.lerp(limited, result, _measure_clipping(codes))

    @staticmethod
    def _build_inputs(frames: Tensor, radiances: Tensor, white_levels: Tensor) -> Tensor:
        """Stack the codes, the outer frames' disagreement with the reference, and the reference's noise."""
        short, reference, long = radiances.unbind(1)
        log_reference = _to_log(reference)
        short_difference = _to_log(short.clamp(max=1)) - log_reference
        long_difference = _to_log(long) - torch.minimum(log_reference, _to_log(white_levels[:, 2]))
        channels = [
            frames.flatten(1, 2) * 2 - 1,
            _to_log(short) / 3 + 0.7,
            torch.tanh(2 * short_difference),
            torch.tanh(3 * long_difference),
            torch.tanh(6 * (log_reference - _apply_box_blur(log_reference))),
            (white_levels[:, 0].log2() - 2.3).expand_as(reference[:, :1]),
        ]
        return torch.cat(channels, 1)

    @staticmethod
    def _merge_frames(frames: Tensor, radiances: Tensor, logits: Tensor) -> Tensor:
        """Average the frames, with weights that exclude clipped values and that `logits` (B, 2, H, W) rescale."""
        reference_clipping, long_clipping = _measure_clipping(frames[:, 1:]).unbind(1)
        short_gain, long_gain = (2 * logits).clamp(-12, 12).exp().split(1, 1)
        short_weight = (0.03 + reference_clipping) * short_gain
        reference_weight = 1.003 - reference_clipping
        long_weight = (1 - long_clipping) * (0.3 * long_gain)
        short, reference, long = radiances.unbind(1)
        total = short_weight * short + reference_weight * reference + long_weight * long
        merged: Tensor = total / (short_weight + reference_weight + long_weight)
        return merged

    @staticmethod
    def _denoise(merged: Tensor, logits: Tensor) -> Tensor:
        """Return the logarithm of `merged`, moved towards two blurred copies as far as `logits` (B, 2, H, W) say."""
        narrow_weight, wide_weight = torch.sigmoid(2 * logits - 3).split(1, 1)
        narrow_blur = _apply_box_blur(merged)
        log_merged = _to_log(merged)
        narrow_change = _to_log(narrow_blur) - log_merged
        wide_change = _to_log(_apply_box_blur(narrow_blur)) - log_merged
        denoised: Tensor = log_merged + narrow_weight * narrow_change + wide_weight * wide_change
        return denoised
