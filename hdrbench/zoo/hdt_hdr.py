"""HDT-HDR, reimplemented from its paper, and HDR-Transformer (Liu et al., ECCV 2022), which it extends."""

from typing import Literal

import torch
from torch import Tensor, nn

from hdrbench.zoo.layers.blocks import (
    DeformableConv,
    Float32Conv,
    SpatialMean,
    build_conv,
    compute_attention_gate,
    to_nchw,
    to_nhwc,
)
from hdrbench.zoo.layers.strips import apply_in_strips
from hdrbench.zoo.layers.window_attention import SwinBlock
from hdrbench.zoo.network import (
    BlockStack,
    Network,
    compute_anchor_scale,
    join_frame_channels,
    linearize_frames,
    rescale_to_65536,
)

WIDTH = 60
# With `logarithmic`, linear values enter as (ln(x + floor) - centre) / spread, which is about -2 to 2.
_LOG_FLOOR, _LOG_CENTRE, _LOG_SPREAD = 3e-5, -5, 3
# The radii of the receptive fields of `_embed_frames` (four 3x3 layers) and `_compute_logits` (three, one dilated).
_EMBEDDING_RADIUS, _LOGIT_RADIUS = 4, 4


class LocalContext(nn.Module):
    """HDR-Transformer's local branch: a bottleneck of convolutions, weighted per channel."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            build_conv(WIDTH, 7, 1), build_conv(7, 7), build_conv(7, WIDTH, 1), nn.LeakyReLU(0.2, inplace=True)
        )
        self.mean = SpatialMean()
        self.fc = nn.Sequential(nn.Linear(WIDTH, 7, bias=False), nn.ReLU(), nn.Linear(7, WIDTH, bias=False))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        local = self.conv(x)
        return local, torch.sigmoid(self.fc(self.mean(local)))


class DeformableContext(nn.Module):
    """HDT-HDR's local branch (its Eqs. 10 to 13): deformable convolutions yield a weight for each input channel."""

    def __init__(self) -> None:
        super().__init__()
        layers = build_conv(WIDTH, 6), build_conv(6, 6), DeformableConv(6, 12), DeformableConv(12, 24)
        self.conv = nn.Sequential(*(part for layer in layers for part in (layer, nn.LeakyReLU(0.2, inplace=True))))
        self.mean = SpatialMean()
        self.fc = nn.Linear(24, WIDTH)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, torch.sigmoid(self.fc(self.mean(self.conv(x))))


class DualBlock(SwinBlock):
    """A Swin block beside a local branch, whose features are weighted per channel and added to its result."""

    def __init__(self, *, shifted: bool, deformable: bool) -> None:
        super().__init__(shifted=shifted)
        self.lce = DeformableContext() if deformable else LocalContext()

    def forward(self, x: Tensor) -> Tensor:
        local, weights = self.lce(to_nchw(self.norm1(x)))
        return self.apply_attention(x).addcmul_(to_nhwc(local), weights[:, None, None])


class DualGroup(nn.Module):
    """Six dual blocks and an optional dilated convolution inside a residual connection, on (B, H, W, C)."""

    def __init__(self, *, deformable: bool, dilated: bool) -> None:
        super().__init__()
        blocks = BlockStack(*(DualBlock(shifted=index % 2 == 1, deformable=deformable) for index in range(6)))
        self.residual_group = nn.ModuleDict({"blocks": blocks})
        self.dilated_conv = Float32Conv(WIDTH) if dilated else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return x + to_nhwc(self.dilated_conv(to_nchw(self.residual_group["blocks"](x))))


class HdtHdr(Network):
    """`sar` and `dt` are the two additions of the paper's Table III; `dilated` says where dilated convolutions sit.

    `logarithmic` is not in the paper. It feeds the linear channels as logarithms, which the output's sigmoid undoes.
    """

    multiple = 8
    floats_per_pixel = 480

    def __init__(
        self,
        sar: bool = True,
        dt: bool = True,
        dilated: Literal["once", "per-group"] = "once",
        anchor: float = 1,
        logarithmic: bool = False,
    ) -> None:
        super().__init__()
        if dilated not in ("once", "per-group"):
            raise ValueError(f'dilated must be "once" or "per-group", got {dilated!r}')
        self.sar, self.anchor, self.logarithmic = sar, anchor, logarithmic
        self.conv_f1, self.conv_f2, self.conv_f3 = (build_conv(6, WIDTH) for _ in range(3))
        self.att_module_l, self.att_module_h = (
            nn.ModuleDict({"att1": build_conv(2 * WIDTH, 2 * WIDTH), "att2": build_conv(2 * WIDTH, WIDTH)})
            for _ in range(2)
        )
        self.conv_first = build_conv((3 + sar) * WIDTH, WIDTH)
        self.patch_embed = nn.ModuleDict({"norm": nn.LayerNorm(WIDTH)})
        self.layers = nn.Sequential(*(DualGroup(deformable=dt, dilated=dilated == "per-group") for _ in range(3)))
        self.dilated_conv = Float32Conv(WIDTH) if dilated == "once" else nn.Identity()
        self.norm = nn.LayerNorm(WIDTH)
        self.conv_after_body, self.conv_last = build_conv(WIDTH, WIDTH), build_conv(WIDTH, 3)

    def initialize_weights(self) -> None:
        super().initialize_weights()
        for module in self.modules():
            if isinstance(module, DeformableContext):  # a gate near 0, so that a new block is nearly an identity
                nn.init.constant_(module.fc.bias, -3)
        nn.init.constant_(self.get_parameter("conv_last.bias"), -4)
        if self.logarithmic and self.sar:
            self._initialize_as_merge()

    @torch.no_grad()
    def _initialize_as_merge(self) -> None:
        """Make the first three features the reference plus each other frame's gated difference from it."""
        for layer in (self.conv_f1, self.conv_after_body, self.conv_first, self.conv_last):
            for parameter in layer.parameters():
                parameter[:3] = 0
        for colour in range(3):
            self.conv_f1.weight[colour, colour, 1, 1] = self.conv_after_body.weight[colour, colour, 1, 1] = 1
            self.conv_first.weight[colour, colour::WIDTH, 1, 1] = torch.tensor([1, -2, 1, 0])
            self.conv_last.weight[colour, colour, 1, 1] = _LOG_SPREAD
        for layer in (self.conv_f2, self.conv_f3):
            layer.load_state_dict(self.conv_f1.state_dict())
        self.norm.weight[:3] = 0
        self.get_parameter("conv_last.bias")[:] = _LOG_CENTRE
        for module in (self.att_module_l, self.att_module_h):
            module.get_parameter("att2.bias")[:3] = -2

    def _embed_frames(self, inputs: Tensor) -> Tensor:
        """Map the three frames' inputs (B, 18, H, W) to their fused features, followed by the reference's."""
        parts = [part.contiguous(memory_format=torch.channels_last) for part in inputs.chunk(3, 1)]
        dark, reference, bright = self.conv_f1(parts[0]), self.conv_f2(parts[1]), self.conv_f3(parts[2])
        dark_gate = compute_attention_gate(self.att_module_h["att1"], self.att_module_h["att2"], dark, reference)
        bright_gate = compute_attention_gate(self.att_module_l["att1"], self.att_module_l["att2"], bright, reference)
        dark, bright = dark * dark_gate, bright * bright_gate
        if self.sar:
            features = [dark, reference * (dark_gate + bright_gate).div_(2), bright, reference]
        else:
            features = [dark, reference, bright]
        return torch.cat([self.conv_first(torch.cat(features, 1)), reference], 1)

    def _compute_logits(self, features: Tensor) -> Tensor:
        """Map the blocks' output, followed by the result of `_embed_frames`, to 3 channels."""
        x, embedding, reference = features.chunk(3, 1)
        x = to_nchw(self.norm(to_nhwc(self.dilated_conv(x))))
        logits: Tensor = self.conv_last(reference + self.conv_after_body(x + embedding))
        return logits

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        scale = compute_anchor_scale(times, self.anchor)
        linear = linearize_frames(frames, times * scale)
        if self.logarithmic:
            linear = ((linear + _LOG_FLOOR).log() - _LOG_CENTRE) / _LOG_SPREAD
        inputs = join_frame_channels(linear, frames)
        features = apply_in_strips(self._embed_frames, *inputs, halo_rows=_EMBEDDING_RADIUS)
        x = to_nchw(self.layers(self.patch_embed["norm"](to_nhwc(features[:, :WIDTH]))))
        logits = apply_in_strips(self._compute_logits, x, features, halo_rows=_LOGIT_RADIUS)
        return torch.sigmoid(logits.to(frames.dtype)) * scale[..., None, None]


class HdrTransformer(HdtHdr):
    """HDT-HDR without its two additions, with the input conventions of HDR-Transformer's official code."""

    def __init__(self) -> None:
        super().__init__(sar=False, dt=False, dilated="per-group")

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        return super().forward(rescale_to_65536(frames).flip(2), times).flip(1)  # the official code works in BGR
