"""SwinIR (Liang et al., ICCV Workshops 2021), configured to merge three frames.

No HDR configuration is published. This is the official lightweight one at scale 1, with 18 input channels and a
sigmoid output.
"""

import torch
from torch import Tensor, nn

from hdrbench.zoo.layers.blocks import build_conv, to_nchw, to_nhwc
from hdrbench.zoo.layers.window_attention import SwinGroup
from hdrbench.zoo.network import Network, append_linear_channels, rescale_to_65536

_WIDTH, _HEAD_COUNT, _GROUP_COUNT, _GROUP_DEPTH = 60, 6, 4, 6


class SwinIR(Network):
    """Four residual groups of six shifted-window blocks on the concatenated frames."""

    multiple = 8

    def __init__(self) -> None:
        super().__init__()
        self.conv_first = build_conv(18, _WIDTH)
        self.patch_embed = nn.ModuleDict({"norm": nn.LayerNorm(_WIDTH)})
        self.layers = nn.Sequential(*(SwinGroup(_WIDTH, _HEAD_COUNT, _GROUP_DEPTH) for _ in range(_GROUP_COUNT)))
        self.norm, self.conv_after_body = nn.LayerNorm(_WIDTH), build_conv(_WIDTH, _WIDTH)
        self.upsample = nn.Sequential(build_conv(_WIDTH, 3))

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        inputs = append_linear_channels(rescale_to_65536(frames), times, linear_first=True)
        features = self.conv_first(torch.cat(inputs, 1))
        tokens = self.norm(self.layers(self.patch_embed["norm"](to_nhwc(features))))
        logits = self.upsample(self.conv_after_body(to_nchw(tokens)) + features)
        return torch.sigmoid(logits.to(frames.dtype))
