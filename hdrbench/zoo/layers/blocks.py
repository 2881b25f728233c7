"""Convolutional layers that several networks share. Attribute names follow the published checkpoints."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.strips import apply_in_strips
from hdrbench.zoo.network import GlobalFeatureCache

type PaddingMode = Literal["zeros", "reflect", "replicate"]


def build_conv(
    in_channels: int,
    out_channels: int,
    size: int = 3,
    *,
    dilation: int = 1,
    bias: bool = True,
    stride: int = 1,
    padding_mode: PaddingMode = "zeros",
) -> nn.Conv2d:
    """Build a convolution that is padded to keep the image size, or to divide it by `stride`."""
    padding = dilation * (size // 2)
    return nn.Conv2d(in_channels, out_channels, size, stride, padding, dilation, bias=bias, padding_mode=padding_mode)


def to_nhwc(x: Tensor) -> Tensor:
    """View (B, C, H, W) as (B, H, W, C). The view of a channels-last tensor is contiguous."""
    return x.permute(0, 2, 3, 1)


def to_nchw(x: Tensor) -> Tensor:
    """View (B, H, W, C) as (B, C, H, W)."""
    return x.permute(0, 3, 1, 2)


def disable_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which operations on `device` keep their inputs' precision."""
    is_enabled = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_enabled else nullcontext()


class Float32Conv(nn.Conv2d):
    """A dilated 3x3 that opts out of autocast: at 60 channels, bfloat16 gets its weight gradients wrong on a CPU."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=2, dilation=2)

    def forward(self, input: Tensor) -> Tensor:
        with disable_autocast(input.device):
            return super().forward(input.to(self.weight.dtype))


class Mlp(nn.Module):
    """Two linear layers with a GELU between them."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, hidden_width), nn.Linear(hidden_width, width)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.fc2(F.gelu(self.fc1(x)))
        return result


class SpatialMean(GlobalFeatureCache):
    """The mean (B, C) of a feature map (B, C, H, W), shared by all tiles of an image."""

    def forward(self, feature: Tensor) -> Tensor:
        return super().forward(feature.mean((2, 3)))


def compute_attention_gate(first: nn.Module, second: nn.Module, other: Tensor, reference: Tensor) -> Tensor:
    """Return AHDRNet's spatial attention: a weight from 0 to 1 for each feature of `other`, from two 3x3 layers."""
    return torch.sigmoid(second(F.leaky_relu_(first(torch.cat([other, reference], 1)))))


class DenseLayer(nn.Module):
    """A 3x3 convolution and a ReLU."""

    def __init__(self, in_channels: int, growth: int, dilation: int, bias: bool) -> None:
        super().__init__()
        self.conv = build_conv(in_channels, growth, dilation=dilation, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu_(self.conv(x))


class DenseBlock(nn.Module):
    """`depth` layers that each read all earlier features and add `growth` channels, then a 1x1 back to `width`."""

    def __init__(self, width: int, depth: int, *, growth: int = 32, dilation: int = 2, bias: bool = True) -> None:
        super().__init__()
        self.dilation = dilation
        layer_widths = range(width, width + depth * growth, growth)
        self.dense_layers = nn.ModuleList(DenseLayer(channels, growth, dilation, bias) for channels in layer_widths)
        self.conv_1x1 = build_conv(width + depth * growth, width, 1, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_dense_layers(x)

    def apply_dense_layers(self, x: Tensor) -> Tensor:
        """Map (B, width, H, W) to the same shape, without a residual connection."""
        features = [x]
        for layer in self.dense_layers:
            features.append(apply_in_strips(layer, *features, halo_rows=self.dilation))
        return apply_in_strips(self.conv_1x1, *features)


def sample_bilinear(x: Tensor, columns: Tensor, rows: Tensor, padding: str) -> Tensor:
    """Sample `x` (B, C, H, W) at the pixel coordinates `columns` and `rows`; `padding` is as in `grid_sample`."""
    height, width = x.shape[2:]
    grid = torch.stack([(2 * columns + 1) / width - 1, (2 * rows + 1) / height - 1], dim=-1)
    return F.grid_sample(x.to(grid.dtype), grid, padding_mode=padding, align_corners=False)


def build_pixel_grid(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the column indices (W) and the row indices (H, 1) of `x` (B, C, H, W), as floats."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    columns, rows = (torch.arange(x.shape[axis], device=x.device).to(dtype) for axis in (3, 2))
    return columns, rows[:, None]


def resize_bilinear(x: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `x` (B, C, H, W) to `size`, a height and a width, without antialiasing."""
    result: Tensor = F.interpolate(x, tuple(size), mode="bilinear", align_corners=False)
    return result


class DeformableConv(nn.Module):
    """A 3x3 convolution whose taps move by learned offsets. It equals torchvision's `deform_conv2d`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.offsets, self.kernel = build_conv(in_channels, 18), build_conv(in_channels, out_channels)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        batch_size, channel_count, height, width = x.shape
        offsets = self.offsets(x).contiguous()  # a row offset and a column offset for each of the nine taps
        columns, rows = build_pixel_grid(x)
        taps = torch.arange(9, device=x.device)[:, None, None]
        tap_columns = offsets[:, 1::2] + (columns + (taps % 3 - 1))
        tap_rows = offsets[:, ::2] + (rows + (taps // 3 - 1))
        samples = sample_bilinear(x.contiguous(), tap_columns.flatten(1, 2), tap_rows.flatten(1, 2), "zeros")
        samples = samples.view(batch_size, 9 * channel_count, height, width)
        return F.conv2d(samples, self.kernel.weight.flatten(1)[..., None, None], self.kernel.bias)
