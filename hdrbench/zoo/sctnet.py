"""SCTNet (Tel et al., ICCV 2023): window attention over all frames, channel attention between them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from hdrbench.zoo.layers.blocks import Mlp, build_conv, to_nchw, to_nhwc
from hdrbench.zoo.layers.channel_attention import ChannelAttention
from hdrbench.zoo.layers.window_attention import SwinGroup
from hdrbench.zoo.network import Network, append_linear_channels, rescale_to_65536

_WIDTH, _HEAD_COUNT = 20, 4  # of one frame's features, and of the attention between frames


class CrossBlock(nn.Module):
    """Channel attention from the reference frame to another frame, then an MLP, on (B, H, W, C)."""

    branch_ends = ("attn.project_out", "ffn.fc2")

    def __init__(self) -> None:
        super().__init__()
        self.norm1_x, self.norm1_y, self.norm2 = (nn.LayerNorm(_WIDTH) for _ in range(3))
        self.attn, self.ffn = ChannelAttention(_WIDTH, _HEAD_COUNT), Mlp(_WIDTH, 4 * _WIDTH)

    def forward(self, reference: Tensor, other: Tensor) -> Tensor:
        x = reference + self.attn(self.norm1_x(reference), self.norm1_y(other))
        result: Tensor = x + self.ffn(self.norm2(x))
        return result


class SCTNet(Network):
    """Each frame has 20 of the 60 channels. Four stages alternate between the two kinds of attention."""

    multiple = 8

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = (build_conv(6, _WIDTH) for _ in range(3))
        self.conv_end, self.conv_first = build_conv(_WIDTH, 60), Mlp(60, 60)
        self.patch_embed = nn.ModuleDict({"norm": nn.LayerNorm(60)})
        self.layers = nn.ModuleList(SwinGroup() for _ in range(4))
        self.channel_layers_lm = nn.ModuleList(CrossBlock() for _ in range(4))
        self.channel_layers_rm = nn.ModuleList(CrossBlock() for _ in range(4))
        self.mlps = nn.ModuleList(Mlp(60, 60) for _ in range(4))
        self.norm, self.conv_after_body = nn.LayerNorm(60), build_conv(60, 60)
        self.upsample = nn.Sequential(build_conv(60, 3))

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name.replace(".body.", "."): value for name, value in super().convert_state_dict(published).items()}

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        bgr_frames = rescale_to_65536(frames).flip(2)  # the official code works in BGR
        inputs = append_linear_channels(bgr_frames, times, linear_first=True)
        features = [layer(x) for layer, x in zip((self.conv1, self.conv2, self.conv3), inputs, strict=True)]
        embedding = self.patch_embed["norm"](to_nhwc(torch.cat(features, 1)))
        x = self.conv_first(embedding)
        for group, left, right, mlp in zip(
            self.layers, self.channel_layers_lm, self.channel_layers_rm, self.mlps, strict=True
        ):
            dark, reference, bright = (group(x) + embedding).chunk(3, -1)
            x = mlp(torch.cat([left(reference, dark), reference, right(reference, bright)], -1))
        logits = self.upsample(self.conv_after_body(to_nchw(self.norm(x))) + self.conv_end(features[1]))
        return torch.sigmoid(logits.to(frames.dtype)).flip(1)
