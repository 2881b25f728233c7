"""The U-Net that SingleHDR uses for dequantization and for refinement."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv

_SKIP_WIDTHS = (16, 32, 64, 128)
_LEVEL_KERNEL_SIZES = (7, 5, 3, 3, 3)


def upsample_like_tensorflow(features: Tensor) -> Tensor:
    """Double both sides as TensorFlow 1's bilinear resize does: even pixels are copies, odd pixels are means."""
    height, width = features.shape[2:]
    extended = F.pad(features, (0, 1, 0, 1), "replicate")
    upsampled: Tensor = F.interpolate(extended, (2 * height + 1, 2 * width + 1), mode="bilinear", align_corners=True)
    return upsampled[..., :-1, :-1]


class UNet(nn.Module):
    """19 convolutions over five levels. `convs` holds them in execution order, as the checkpoint numbers them."""

    def __init__(self, in_width: int, bottleneck_width: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList()
        for width, kernel_size in zip((*_SKIP_WIDTHS, bottleneck_width), _LEVEL_KERNEL_SIZES, strict=True):
            self.convs.extend([build_conv(in_width, width, kernel_size), build_conv(width, width, kernel_size)])
            in_width = width
        for width in reversed(_SKIP_WIDTHS):
            self.convs.extend([build_conv(in_width, width), build_conv(2 * width, width)])
            in_width = width
        self.convs.append(build_conv(in_width, 3))

    def forward(self, features: Tensor) -> Tensor:
        remaining_convs = iter(self.convs)

        def apply_next_conv(features: Tensor) -> Tensor:
            return F.leaky_relu_(next(remaining_convs)(features), 0.1)

        skips = []
        features = apply_next_conv(apply_next_conv(features))
        for _ in _SKIP_WIDTHS:
            skips.append(features)
            features = apply_next_conv(apply_next_conv(F.avg_pool2d(features, 2)))
        for skip in reversed(skips):
            features = apply_next_conv(upsample_like_tensorflow(features))
            features = apply_next_conv(torch.cat([features, skip], 1))
        residual: Tensor = next(remaining_convs)(features)
        return residual
