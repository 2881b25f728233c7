"""SingleHDR's linearization network, which estimates the inverse camera response curve of an image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv, to_nchw, to_nhwc

CURVE_SAMPLE_COUNT, CURVE_COMPONENT_COUNT = 1024, 11

_HISTOGRAM_INTERVAL_COUNTS = (4, 8, 16)
_VERTICAL_SOBEL = ((-1.0, -2.0, -1.0), (0.0, 0.0, 0.0), (1.0, 2.0, 1.0))
_INPUT_WIDTH = 102  # 3 colours, 6 Sobel responses and 93 histogram bins


def compute_input_features(image: Tensor) -> Tensor:
    """Concatenate `image` (B, 3, H, W), its Sobel responses and its soft histogram bins to (B, 102, H, W)."""
    sobel = image.new_tensor(_VERTICAL_SOBEL)
    kernels = torch.stack([sobel, sobel.T]).repeat(3, 1, 1)[:, None]
    edges = F.conv2d(F.pad(image, (1, 1, 1, 1), "reflect"), kernels, groups=3)
    bins = [(count, index / count) for count in _HISTOGRAM_INTERVAL_COUNTS for index in range(count + 1)]
    slopes, centres = image.new_tensor(bins).repeat_interleave(3, 0).unbind(1)
    distances = (to_nhwc(image).repeat(1, 1, 1, len(bins)) - centres).abs()
    histograms = F.relu_(1 - slopes * distances)
    return to_nchw(torch.cat([to_nhwc(image), to_nhwc(edges), histograms], -1))


def apply_curve(curve: Tensor, image: Tensor) -> Tensor:
    """Map `image` (B, 3, H, W) in [0, 1] through each batch item's `curve` (B, 1024) by linear interpolation."""
    positions = to_nhwc(image) * (CURVE_SAMPLE_COUNT - 1)
    lower_indices = positions.long().flatten(1)
    upper_indices = (lower_indices + 1).clamp(max=CURVE_SAMPLE_COUNT - 1)
    lower, upper = (curve.gather(1, indices).view(positions.shape) for indices in (lower_indices, upper_indices))
    return to_nchw(lower + (upper - lower) * (positions - positions.floor()))


def _build_batch_norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, eps=1e-3)


def _build_branch(in_width: int, out_width: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    conv = build_conv(in_width, out_width, kernel_size, stride=stride, bias=False)
    return nn.Sequential(conv, _build_batch_norm(out_width))


class BottleneckBlock(nn.Module):
    """A block of the original ResNet-50, which has its stride in the 1x1 convolutions."""

    def __init__(self, in_width: int, out_width: int, stride: int = 1) -> None:
        super().__init__()
        hidden_width = out_width // 4
        self.branch1 = nn.Identity() if in_width == out_width else _build_branch(in_width, out_width, 1, stride)
        self.branch2a = _build_branch(in_width, hidden_width, 1, stride)
        self.branch2b = _build_branch(hidden_width, hidden_width, 3)
        self.branch2c = _build_branch(hidden_width, out_width, 1)

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.relu_(self.branch2b(F.relu_(self.branch2a(features))))
        return F.relu_(self.branch2c(hidden).add_(self.branch1(features)))


class CurveFeatureNetwork(nn.Module):
    """The first five blocks of ResNet-50. Maps an image (B, 3, H, W) with even sides to (B, 512) features."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn_conv1 = nn.Conv2d(_INPUT_WIDTH, 64, 7, 2), _build_batch_norm(64)
        self.blocks = nn.ModuleDict(
            {
                "2a": BottleneckBlock(64, 256),
                "2b": BottleneckBlock(256, 256),
                "2c": BottleneckBlock(256, 256),
                "3a": BottleneckBlock(256, 512, stride=2),
                "3b": BottleneckBlock(512, 512),
            }
        )

    def forward(self, image: Tensor) -> Tensor:
        # Both paddings are TensorFlow's SAME. Zero padding does not affect the maximum of rectified values.
        features = F.relu_(self.bn_conv1(self.conv1(F.pad(compute_input_features(image), (2, 3, 2, 3)))))
        features = F.max_pool2d(F.pad(features, (0, 1, 0, 1)), 3, 2)
        for block in self.blocks.values():
            features = block(features)
        return features.mean((2, 3))


class InverseEmor(nn.Module):
    """Grossberg and Nayar's model of inverse response curves. Its buffers are loaded with the weights."""

    g0: Tensor
    hinv: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("g0", torch.linspace(0, 1, CURVE_SAMPLE_COUNT))
        self.register_buffer("hinv", torch.zeros(CURVE_SAMPLE_COUNT, CURVE_COMPONENT_COUNT))

    def forward(self, coefficients: Tensor) -> Tensor:
        """Return non-decreasing (B, 1024) curves from 0 to 1 for (B, 11) `coefficients`."""
        curve = self.g0 + coefficients @ self.hinv.T
        increments = curve[:, 1:] - curve[:, :-1]
        increments = increments + F.relu(-increments.amin(1, keepdim=True))
        return F.pad((increments / increments.sum(1, keepdim=True)).cumsum(1), (1, 0))
