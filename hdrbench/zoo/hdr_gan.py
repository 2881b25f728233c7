"""HDR-GAN's generator (Niu et al., IEEE TIP 2021): per-frame encoders, dilated merging and a nested U-Net decoder."""

import math
import re
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv
from hdrbench.zoo.layers.published_names import (
    convert_tensorflow_scope,
    has_tensorflow_names,
    rename_tensors,
    select_tensors,
)
from hdrbench.zoo.network import Network, join_frame_channels, linearize_frames

_MU = 5000
_LEVEL_WIDTHS = (32, 64, 128)
_UNNORMALIZED_KERNEL = re.compile(r"\.up_\d+\.weight$")
_PUBLISHED_NAMES = {
    r"^backbone_(\d)\.SR_(\d)": r"encoders.\1.blocks.\2",
    r"^backbone_(\d)\.down_(\d)": r"encoders.\1.downsamplers.\2",
    r"^merge\.merge_net_(\d)\.cov_?": r"mergers.\1.conv",
    r"^(merge|decoders)\.up_": "upsampler_",
    r"^decoders\.SR_": "decoder_",
    r"\.cov_btn": ".shortcut",
    r"\.cov_": ".conv",
}


def _build_reflecting_conv(in_width: int, out_width: int, *, stride: int = 1, dilation: int = 1) -> nn.Conv2d:
    return build_conv(in_width, out_width, stride=stride, dilation=dilation, padding_mode="reflect")


def _upsample(conv: nn.Module, features: Tensor) -> Tensor:
    return F.relu_(conv(F.interpolate(features, scale_factor=2)))


def normalize_spectrally(kernel: Tensor, singular_vector: Tensor) -> Tensor:
    """Divide `kernel` (out, in, height, width) by its spectral norm, estimated by one power iteration."""
    matrix = kernel.flatten(1).double()
    right_vector = F.normalize(singular_vector.flatten().double() @ matrix, dim=0)
    result: Tensor = kernel / (matrix @ right_vector).norm().to(kernel.dtype)
    return result


class ResidualUnit(nn.Module):
    """Two 3x3 convolutions with a 1x1 shortcut."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.conv0 = _build_reflecting_conv(in_width, out_width)
        self.conv1 = _build_reflecting_conv(out_width, out_width)
        self.shortcut = build_conv(in_width, out_width, 1)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu_(self.conv1(F.relu_(self.conv0(features))).add_(self.shortcut(features)))


class FrameEncoder(nn.Module):
    """Computes one frame's features at full, half and quarter size."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ResidualUnit(*widths) for widths in pairwise((6, *_LEVEL_WIDTHS)))
        self.downsamplers = nn.ModuleList(
            _build_reflecting_conv(width, width, stride=2) for width in _LEVEL_WIDTHS[:-1]
        )

    def forward(self, frame: Tensor) -> list[Tensor]:
        levels = [self.blocks[0](frame)]
        for downsampler, block in zip(self.downsamplers, self.blocks[1:], strict=True):
            levels.append(block(F.relu_(downsampler(levels[-1]))))
        return levels


class LevelMerger(nn.Module):
    """Merges the three frames' features of one level into a residual for the reference frame's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = _build_reflecting_conv(3 * width, width, dilation=2)
        self.conv2, self.conv3, self.conv4 = (_build_reflecting_conv(width, width, dilation=2) for _ in range(3))

    def forward(self, dark: Tensor, reference: Tensor, bright: Tensor) -> Tensor:
        features = torch.cat([dark, reference, bright], 1)
        for conv in (self.conv1, self.conv2, self.conv3):
            features = F.relu_(conv(features))
        return F.relu_(self.conv4(features).add_(reference))


class HdrGan(Network):
    """HDR-GAN's generator. It works on frames rounded to 8 bits, and returns the deeper of its two outputs."""

    multiple = 4
    minimum_side = 12
    overlap = 64
    floats_per_pixel = 640

    def __init__(self) -> None:
        super().__init__()
        full_width, half_width, quarter_width = _LEVEL_WIDTHS
        self.encoders = nn.ModuleList(FrameEncoder() for _ in range(3))
        self.mergers = nn.ModuleList(map(LevelMerger, _LEVEL_WIDTHS))
        self.upsampler_1, self.upsampler_11 = (_build_reflecting_conv(half_width, full_width) for _ in range(2))
        self.upsampler_2 = _build_reflecting_conv(quarter_width, half_width)
        self.decoder_10 = ResidualUnit(3 * full_width, full_width)
        self.decoder_11 = ResidualUnit(3 * half_width, half_width)
        self.decoder_20 = ResidualUnit(4 * full_width, full_width)
        self.output_1, self.output_2 = (build_conv(full_width, 3, 1) for _ in range(2))

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Apply spectral normalization once. A kernel without a valid vector `u` is reported as missing."""
        if not has_tensorflow_names(published):
            return dict(published)
        tensors = convert_tensorflow_scope(published, "UnetppGeneratorS")
        for name in [name for name in tensors if name.endswith(".weight") and not _UNNORMALIZED_KERNEL.search(name)]:
            kernel, vector = tensors.pop(name), tensors.get(name.removesuffix("weight") + "u")
            if vector is not None and kernel.ndim == 4 and vector.numel() == len(kernel):
                tensors[name] = normalize_spectrally(kernel, vector)
        return select_tensors(rename_tensors(tensors, _PUBLISHED_NAMES), self.state_dict())

    def merge_frames(self, frames: Tensor, times: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the merged features and the reference frame's features, each from full to quarter size."""
        codes = (frames * 255).round() / 255
        compressed = torch.log1p(_MU * linearize_frames(codes, times)) / math.log1p(_MU)
        inputs = join_frame_channels(2 * codes - 1, 2 * compressed - 1)
        dark, reference, bright = (encoder(frame) for encoder, frame in zip(self.encoders, inputs, strict=True))
        merged = [merger(*level) for merger, *level in zip(self.mergers, dark, reference, bright, strict=True)]
        return merged, reference

    def forward_stages(self, frames: Tensor, times: Tensor) -> list[Tensor]:
        merged, reference = self.merge_frames(frames, times)
        shallow = self.decoder_10(torch.cat([_upsample(self.upsampler_1, merged[1]), merged[0], reference[0]], 1))
        half = self.decoder_11(torch.cat([_upsample(self.upsampler_2, merged[2]), merged[1], reference[1]], 1))
        deep = self.decoder_20(torch.cat([_upsample(self.upsampler_11, half), merged[0], reference[0], shallow], 1))
        outputs = (torch.tanh(self.output_1(shallow)), torch.tanh(self.output_2(deep)))
        return [(torch.exp((output + 1) / 2 * math.log1p(_MU)) - 1) / _MU for output in outputs]

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        return self.forward_stages(frames, times)[-1]
