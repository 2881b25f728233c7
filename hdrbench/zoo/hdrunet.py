"""HDRUNet (Chen et al., CVPR Workshops 2021): a U-Net whose features are modulated by the input image."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv
from hdrbench.zoo.layers.published_names import rename_tensors
from hdrbench.zoo.network import Network

NTIRE_GAMMA = 2.24
"""The exponent that decodes the targets of the NTIRE 2021 challenge to linear RGB."""

_WIDTH, _CONDITION_WIDTH = 64, 32
_PUBLISHED_NAMES = {
    r"SFT_(scale|shift)_conv0": r"\1.0",
    r"SFT_(scale|shift)_conv1": r"\1.2",
    r"^SFT_layer": "sft",
    r"^CondNet": "condition",
    r"^HR_conv": "full_size_conv",
}


def build_pixel_shuffle_upsampler(width: int) -> nn.Sequential:
    """Build a convolution and pixel shuffle that double both sides and keep `width` channels."""
    return nn.Sequential(build_conv(width, 4 * width), nn.PixelShuffle(2))


def _build_leaky_relu() -> nn.LeakyReLU:
    return nn.LeakyReLU(0.1, inplace=True)


def _build_conv_pair(first: nn.Module, second: nn.Module) -> nn.Sequential:
    return nn.Sequential(first, _build_leaky_relu(), second)


class SpatialFeatureTransform(nn.Module):
    """Scales and shifts each feature by amounts that are predicted from the condition map."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.shift = (
            _build_conv_pair(build_conv(_CONDITION_WIDTH, _CONDITION_WIDTH, 1), build_conv(_CONDITION_WIDTH, _WIDTH, 1))
            for _ in range(2)
        )

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        return torch.addcmul(self.shift(condition), features, self.scale(condition).add_(1))


class ModulatedBlock(nn.Module):
    """A residual block with a spatial feature transform before each convolution."""

    def __init__(self) -> None:
        super().__init__()
        self.sft1, self.sft2 = SpatialFeatureTransform(), SpatialFeatureTransform()
        self.conv1, self.conv2 = build_conv(_WIDTH, _WIDTH), build_conv(_WIDTH, _WIDTH)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        hidden = F.relu_(self.conv1(self.sft1(features, condition)))
        result: Tensor = self.conv2(self.sft2(hidden, condition)).add_(features)
        return result


class ModulatedTrunk(nn.ModuleList):
    """A chain of `ModulatedBlock` that share one condition map."""

    def __init__(self, depth: int) -> None:
        super().__init__(ModulatedBlock() for _ in range(depth))

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        for block in self:
            features = block(features, condition)
        return features


class HDRUNet(Network):
    """HDRUNet. An output of 1 is about the input's clipping level."""

    multiple = 4
    overlap = 64
    floats_per_pixel = 480

    def __init__(self) -> None:
        super().__init__()
        self.cond_first = nn.Sequential(
            *_build_conv_pair(build_conv(3, _WIDTH), build_conv(_WIDTH, _WIDTH, 1)),
            _build_leaky_relu(),
            build_conv(_WIDTH, _WIDTH, 1),
            _build_leaky_relu(),
        )
        self.condition1 = _build_conv_pair(build_conv(_WIDTH, _WIDTH, 1), build_conv(_WIDTH, _CONDITION_WIDTH, 1))
        self.condition2 = _build_conv_pair(
            build_conv(_WIDTH, _WIDTH, stride=2), build_conv(_WIDTH, _CONDITION_WIDTH, 1)
        )
        self.condition3 = _build_conv_pair(
            build_conv(_WIDTH, _WIDTH, stride=2), build_conv(_WIDTH, _CONDITION_WIDTH, stride=2)
        )
        self.conv_first, self.conv_last = build_conv(3, _WIDTH), build_conv(_WIDTH, 3)
        self.sft1, self.sft2 = SpatialFeatureTransform(), SpatialFeatureTransform()
        self.full_size_conv1, self.full_size_conv2 = (build_conv(_WIDTH, _WIDTH) for _ in range(2))
        self.down_conv1, self.down_conv2 = (build_conv(_WIDTH, _WIDTH, stride=2) for _ in range(2))
        self.up_conv1, self.up_conv2 = (build_pixel_shuffle_upsampler(_WIDTH) for _ in range(2))
        self.recon_trunk1, self.recon_trunk2, self.recon_trunk3 = (ModulatedTrunk(depth) for depth in (2, 8, 2))
        self.mask_est = nn.Sequential(
            build_conv(3, _WIDTH),
            nn.ReLU(inplace=True),
            build_conv(_WIDTH, _WIDTH),
            nn.ReLU(inplace=True),
            build_conv(_WIDTH, _WIDTH, 1),
            nn.ReLU(inplace=True),
            build_conv(_WIDTH, 3, 1),
        )

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return rename_tensors(published, _PUBLISHED_NAMES)

    def compute_conditions(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the condition maps at full, half and quarter size."""
        features = self.cond_first(image)
        return self.condition1(features), self.condition2(features), self.condition3(features)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        full_condition, half_condition, quarter_condition = self.compute_conditions(image)
        full = F.relu_(self.full_size_conv1(self.sft1(F.relu_(self.conv_first(image)), full_condition)))
        half = self.recon_trunk1(F.relu_(self.down_conv1(full)), half_condition)
        quarter = F.relu_(self.down_conv2(half))
        decoded = self.recon_trunk2(quarter, quarter_condition) + quarter
        decoded = self.recon_trunk3(F.relu_(self.up_conv1(decoded)) + half, half_condition)
        decoded = F.relu_(self.up_conv2(decoded)) + full
        decoded = F.relu_(self.full_size_conv2(self.sft2(decoded, full_condition)))
        encoded = self.conv_last(decoded) + self.mask_est(image) * image
        return F.relu(encoded) ** NTIRE_GAMMA
