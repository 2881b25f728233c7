"""NHDRRNet (Yan et al., IEEE TIP 2020): a U-Net with a local and a non-local branch at its bottleneck.

No official code exists. The architecture is that of the third-party port ytZhang99/NHDRRNet-PyTorch.
"""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv, to_nchw, to_nhwc
from hdrbench.zoo.layers.published_names import rename_tensors
from hdrbench.zoo.network import Network, append_linear_channels, rescale_to_65536

_ENCODER_WIDTHS = (6, 32, 64, 128, 256)
_DECODER_WIDTHS = ((512, 128), (512, 64), (256, 32), (128, 32))
_WIDTH = _ENCODER_WIDTHS[-1]
_TRIPLE_PASS_COUNT, _POOLED_SIZE = 10, 32
_PUBLISHED_NAMES = {
    **{
        rf"^encoder_{letter}{level + 1}\.conv": f"encoders.{frame_index}.{level}"
        for frame_index, letter in enumerate("umo")
        for level in range(4)
    },
    **{rf"^decoder_{level + 1}\.deconv": f"decoder.{level}" for level in range(4)},
    r"^triple_pass_module\.(\d)triple_pass_layer\.(\w+)\.0": r"local_branch.\1.\2",
    r"^non_local_module\.1": "global_branch",
    r"^global_branch\.W": "global_branch.projection",
    r"^reconstruction\.0": "reconstruction",
}


def _append_normalization(*layers: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(*layers, nn.BatchNorm2d(width), nn.LeakyReLU(inplace=True))


def _build_encoder() -> nn.ModuleList:
    return nn.ModuleList(
        _append_normalization(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(in_width, out_width, 3, 2), width=out_width)
        for in_width, out_width in pairwise(_ENCODER_WIDTHS)
    )


class TriplePassBlock(nn.Module):
    """A residual block with parallel 1x1, 3x3 and 5x5 convolutions."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_small, self.conv_middle, self.conv_large = (build_conv(_WIDTH, _WIDTH, size) for size in (1, 3, 5))
        self.conv_compress = build_conv(3 * _WIDTH, _WIDTH)

    def forward(self, features: Tensor) -> Tensor:
        branches = [conv(features) for conv in (self.conv_small, self.conv_middle, self.conv_large)]
        return features + F.relu_(self.conv_compress(F.relu_(torch.cat(branches, 1))))


class NonLocalBlock(nn.Module):
    """Unscaled self-attention over the features pooled to 32x32, resized back by nearest neighbour."""

    def __init__(self) -> None:
        super().__init__()
        self.theta, self.phi, self.g = (build_conv(_WIDTH, _WIDTH // 2, 1) for _ in range(3))
        self.projection = build_conv(_WIDTH // 2, _WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = F.adaptive_avg_pool2d(features, _POOLED_SIZE)
        queries, keys, values = (
            to_nhwc(conv(pooled)).flatten(1, 2)[:, None] for conv in (self.theta, self.phi, self.g)
        )
        attended = F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
        pooled = pooled + self.projection(to_nchw(attended[:, 0].unflatten(1, (_POOLED_SIZE, _POOLED_SIZE))))
        result: Tensor = F.interpolate(pooled, features.shape[2:])
        return result


class NHDRRNet(Network):
    """NHDRRNet. Its non-local branch sees only the current tile of a tiled image."""

    multiple = 16
    overlap = 128
    floats_per_pixel = 180

    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(_build_encoder() for _ in range(3))
        self.cat_conv = _append_normalization(build_conv(3 * _WIDTH, _WIDTH), width=_WIDTH)
        self.local_branch = nn.Sequential(*(TriplePassBlock() for _ in range(_TRIPLE_PASS_COUNT)))
        self.global_branch = NonLocalBlock()
        self.decoder = nn.ModuleList(
            _append_normalization(nn.ConvTranspose2d(in_width, out_width, 4, 2, 1), width=out_width)
            for in_width, out_width in _DECODER_WIDTHS
        )
        self.reconstruction = build_conv(_DECODER_WIDTHS[-1][1], 3)

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return rename_tensors(published, _PUBLISHED_NAMES)

    def initialize_weights(self) -> None:
        """Start from a constant positive output, because the final ReLU passes no gradient for negative ones."""
        nn.init.zeros_(self.reconstruction.weight)
        nn.init.constant_(self.get_parameter("reconstruction.bias"), 0.05)

    def preprocess(self, frames: Tensor) -> Tensor:
        """Pad with zeros, as the port does."""
        height, width = frames.shape[-2:]
        return F.pad(frames, (0, -width % self.multiple, 0, -height % self.multiple))

    def postprocess(self, image: Tensor, input_size: tuple[int, int]) -> Tensor:
        height, width = input_size
        return image[..., :height, :width].clamp(max=1)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        bgr_frames = rescale_to_65536(frames).flip(2)
        features = append_linear_channels(bgr_frames, times, linear_first=False)
        skips = []
        for level_layers in zip(*self.encoders, strict=True):
            features = [layer(frame) for layer, frame in zip(level_layers, features, strict=True)]
            skips.append(features)
        merged = self.cat_conv(torch.cat(skips.pop(), 1))
        skips.append([self.local_branch(merged)])
        decoded = self.global_branch(merged)
        for layer in self.decoder:
            decoded = layer(torch.cat([*skips.pop(), decoded], 1))
        return F.relu(self.reconstruction(decoded).to(frames.dtype)).flip(1)
