"""MaskHDR (Santos et al., ACM TOG 2020): a U-Net that attenuates features computed from clipped pixels."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv
from hdrbench.zoo.layers.published_names import rename_tensors, select_tensors
from hdrbench.zoo.network import Network

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CLIPPING_THRESHOLD = 0.95
_LEVEL_WIDTHS = (3, 64, 128, 256, 512, 512, 512, 512)
_ENCODER_KERNEL_SIZES = (7, 5, 5, 3, 3, 3, 3)
_PUBLISHED_NAMES = {r"^enc_(\d)\.conv\.input_conv": r"encoder.\1", r"^dec_(\d)\.conv\.input_conv": r"decoder.\1"}


def propagate_mask(conv: nn.Conv2d, mask: Tensor) -> Tensor:
    """Return the mask of `conv`'s output: `mask` convolved with the kernel's normalized magnitudes.

    Input channels of `conv` beyond those of `mask` belong to a skip connection and have a mask of 1.
    """
    magnitudes = conv.weight.detach().abs()
    channel_count = mask.shape[1]
    total = F.conv2d(mask, magnitudes[:, :channel_count], None, conv.stride, conv.padding)
    if channel_count < conv.in_channels:
        # Equal channels need only one convolution, with the sum of their kernels.
        skip_magnitudes = magnitudes[:, channel_count:].sum(1, keepdim=True)
        total += F.conv2d(torch.ones_like(mask[:, :1]), skip_magnitudes, None, conv.stride, conv.padding)
    return total.div_(magnitudes.sum((1, 2, 3))[:, None, None] + 1e-6)


def _upsample_nearest(features: Tensor) -> Tensor:
    result: Tensor = F.interpolate(features, scale_factor=2)
    return result


class MaskHDR(Network):
    """MaskHDR. An output of 1 is the input's clipping level; clipped pixels can come out slightly negative."""

    multiple = 128
    overlap = 256
    floats_per_pixel = 280

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleDict(), nn.ModuleDict()
        for level, kernel_size in enumerate(_ENCODER_KERNEL_SIZES, start=1):
            outer_width, inner_width = _LEVEL_WIDTHS[level - 1 : level + 1]
            self.encoder[str(level)] = build_conv(outer_width, inner_width, kernel_size, stride=2, bias=False)
            self.decoder[str(level)] = build_conv(inner_width + outer_width, outer_width, bias=level == 1)

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Keep the feature kernels only. The official code overwrites the stored mask kernels in every call."""
        return select_tensors(rename_tensors(published, _PUBLISHED_NAMES), self.state_dict())

    def predict_log_radiance(self, features: Tensor, mask: Tensor) -> Tensor:
        """Return ln(1 + radiance) from the normalized image and its per-channel mask."""
        skips = []
        for conv in self.encoder.values():
            assert isinstance(conv, nn.Conv2d)
            skips.append(features)
            features, mask = F.relu_(conv(features * mask)), propagate_mask(conv, mask)
        for conv in reversed(list(self.decoder.values())):
            assert isinstance(conv, nn.Conv2d)
            features = conv(torch.cat([_upsample_nearest(features * mask), skips.pop()], 1))
            if skips:
                features, mask = F.leaky_relu_(features, 0.2), propagate_mask(conv, _upsample_nearest(mask))
        return features

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        mask = 1 - ((image - _CLIPPING_THRESHOLD) / (1 - _CLIPPING_THRESHOLD)).clamp(0, 1)
        mean, std = (image.new_tensor(values)[:, None, None] for values in (_IMAGENET_MEAN, _IMAGENET_STD))
        log_radiance = self.predict_log_radiance((image - mean) / std, mask)
        return mask * image**2 + (1 - mask) * (log_radiance.exp() - 1)
