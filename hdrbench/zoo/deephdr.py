"""DeepHDR (Wu et al., ECCV 2018): homography alignment, then per-frame encoders, residual blocks and a decoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.data.scene import Frames, Times
from hdrbench.zoo.classical.homography import align_by_homography
from hdrbench.zoo.layers.blocks import build_conv
from hdrbench.zoo.layers.published_names import (
    convert_tensorflow_scope,
    has_tensorflow_names,
    rename_tensors,
    select_tensors,
)
from hdrbench.zoo.network import Network, append_linear_channels

_LEAKY_SLOPE = 0.2
_BOTTLENECK_WIDTH, _RESIDUAL_BLOCK_COUNT = 256, 9
_PUBLISHED_NAMES = {
    **{rf"^encoder{index + 1}\.": f"encoders.{index}." for index in range(3)},
    **{rf"^merger\.g_r{index + 1}_": f"residual_blocks.{index}." for index in range(_RESIDUAL_BLOCK_COUNT)},
    **{rf"^decoder\.g_d{index + 1}\.": f"decoder.{index}.conv." for index in range(3)},
    **{rf"^decoder\.g_d{index + 1}_bn\.": f"decoder.{index}.norm." for index in range(3)},
    r"^decoder\.g_d_out_conv": "output_conv",
    r"^merger\.g_e3_conv": "merge_conv",
    r"^merger\.g_e3_bn": "merge_norm",
    r"\.g_e(\d)_conv": r".conv\1",
    r"\.g_e2_bn": ".norm",
    r"\.c(\d)\.": r".conv\1.",
    r"\.bn(\d)\.": r".norm\1.",
}


def _downsample(conv: nn.Module, features: Tensor) -> Tensor:
    """Apply an unpadded 5x5 convolution of stride 2 after the official, asymmetric reflection padding."""
    result: Tensor = conv(F.pad(features, (1, 2, 1, 2), "reflect"))
    return result


class FrameEncoder(nn.Module):
    """Computes one frame's features at half and quarter size, both before their activation."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2, self.norm = nn.Conv2d(6, 64, 5, 2), nn.Conv2d(64, 128, 5, 2), nn.BatchNorm2d(128)

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        half = _downsample(self.conv1, frame)
        return half, self.norm(_downsample(self.conv2, F.leaky_relu(half, _LEAKY_SLOPE)))


class ResidualBlock(nn.Module):
    """A residual block whose shortcut carries the rectified input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = (build_conv(width, width, padding_mode="reflect") for _ in range(2))
        self.norm1, self.norm2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, features: Tensor) -> Tensor:
        features = F.relu(features)
        result: Tensor = features + self.norm2(self.conv2(F.relu_(self.norm1(self.conv1(features)))))
        return result


class Upsampler(nn.Module):
    """ReLU, a transposed 5x5 convolution with TensorFlow's `SAME` alignment, and batch normalization."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.conv, self.norm = nn.ConvTranspose2d(in_width, out_width, 5, 2, padding=1), nn.BatchNorm2d(out_width)

    def forward(self, *features: Tensor) -> Tensor:
        upsampled = self.conv(F.relu_(torch.cat(features, 1)))[..., :-1, :-1]
        result: Tensor = self.norm(upsampled.contiguous(memory_format=torch.channels_last))
        return result


class DeepHDR(Network):
    """DeepHDR. It works on frames rounded to 8 bits.

    Args:
        homography: Align the frames first. Turn this off for frames that are already aligned.
    """

    multiple = 8
    minimum_side = 16
    overlap = 192
    floats_per_pixel = 300

    def __init__(self, homography: bool = True) -> None:
        super().__init__()
        self.homography = homography
        self.external_step = "homography alignment" if homography else ""
        self.encoders = nn.ModuleList(FrameEncoder() for _ in range(3))
        self.merge_conv, self.merge_norm = nn.Conv2d(384, _BOTTLENECK_WIDTH, 5, 2), nn.BatchNorm2d(_BOTTLENECK_WIDTH)
        self.residual_blocks = nn.Sequential(*(ResidualBlock(_BOTTLENECK_WIDTH) for _ in range(_RESIDUAL_BLOCK_COUNT)))
        self.decoder = nn.ModuleList([Upsampler(512, 128), Upsampler(512, 64), Upsampler(256, 64)])
        self.output_conv = build_conv(64, 3, 5, padding_mode="reflect")

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if not has_tensorflow_names(published):
            return dict(published)
        tensors = rename_tensors(convert_tensorflow_scope(published, "generator"), _PUBLISHED_NAMES)
        return select_tensors(tensors, self.state_dict())

    def prepare_frames(self, frames: Frames, times: Times) -> Frames:
        return align_by_homography(frames, times) if self.homography else frames

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        inputs = append_linear_channels((frames * 255).round() / 255, times, linear_first=False)
        encoded = [encoder(2 * frame - 1) for encoder, frame in zip(self.encoders, inputs, strict=True)]
        halves, quarters = zip(*encoded, strict=True)
        merged = self.merge_norm(_downsample(self.merge_conv, F.leaky_relu_(torch.cat(quarters, 1), _LEAKY_SLOPE)))
        decoded = self.residual_blocks(merged)
        for upsampler, skips in zip(self.decoder, ([merged], quarters, halves), strict=True):
            decoded = upsampler(decoded, *skips)
        return (torch.tanh(self.output_conv(F.relu_(decoded))) + 1) / 2
