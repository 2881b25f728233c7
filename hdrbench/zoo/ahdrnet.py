"""AHDRNet (Yan et al., CVPR 2019): attention gates, then dilated residual dense blocks."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import DenseBlock, build_conv, compute_attention_gate
from hdrbench.zoo.layers.initialization import initialize_as_identity, initialize_as_linearization
from hdrbench.zoo.layers.strips import apply_in_strips
from hdrbench.zoo.network import Network, append_linear_channels, compute_anchor_scale

_WIDTH = 64
# The radii of the receptive fields of `_merge_frames` and `_compute_logits`: one row for each 3x3 layer in series.
_MERGE_RADIUS, _LOGIT_RADIUS = 4, 3


class AHDRNet(Network):
    """`anchor` is not in the paper: see `compute_anchor_scale`. Its default changes nothing."""

    floats_per_pixel = 490
    overlap = 48
    branch_ends = ("RDB1.conv_1x1", "RDB2.conv_1x1", "RDB3.conv_1x1", "GFF_3x3")
    active_block_count: int | None = None

    def __init__(self, anchor: float = 1) -> None:
        super().__init__()
        self.anchor = anchor
        self.conv1, self.conv2 = build_conv(6, _WIDTH), build_conv(3 * _WIDTH, _WIDTH)
        self.att11, self.att12 = build_conv(2 * _WIDTH, 2 * _WIDTH), build_conv(2 * _WIDTH, _WIDTH)
        self.att31, self.att32 = build_conv(2 * _WIDTH, 2 * _WIDTH), build_conv(2 * _WIDTH, _WIDTH)
        self.RDB1, self.RDB2, self.RDB3 = (DenseBlock(_WIDTH, 6) for _ in range(3))
        self.GFF_1x1, self.GFF_3x3 = build_conv(3 * _WIDTH, _WIDTH, 1), build_conv(_WIDTH, _WIDTH)
        self.conv_up, self.conv3 = build_conv(_WIDTH, _WIDTH), build_conv(_WIDTH, 3)

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Drop the `attConv` layers, which the official class defines and never calls."""
        return {name: tensor for name, tensor in published.items() if not name.startswith("attConv")}

    def initialize_weights(self) -> None:
        super().initialize_weights()
        initialize_as_identity(self.conv_up)
        initialize_as_linearization(self.conv1, self.conv3, slope=0.01, headroom=max(self.anchor, 4))

    def limit_blocks(self, count: int | None) -> None:
        """Run only the first `count` dense blocks, or all if None. The others pass their input through."""
        self.active_block_count = count

    def _merge_frames(self, inputs: Tensor) -> Tensor:
        """Map the three frames' inputs (B, 18, H, W) to their merged features, followed by the reference's."""
        frames = (frame.contiguous(memory_format=torch.channels_last) for frame in inputs.chunk(3, 1))
        dark, reference, bright = (F.leaky_relu_(self.conv1(frame)) for frame in frames)
        dark = dark * compute_attention_gate(self.att11, self.att12, dark, reference)
        bright = bright * compute_attention_gate(self.att31, self.att32, bright, reference)
        return torch.cat([self.conv2(torch.cat([dark, reference, bright], 1)), reference], 1)

    def _compute_logits(self, features: Tensor) -> Tensor:
        """Map the outputs of the three blocks, followed by the reference frame's features, to 3 channels."""
        block_outputs, reference = features.split([3 * _WIDTH, _WIDTH], 1)
        logits: Tensor = self.conv3(self.conv_up(self.GFF_3x3(self.GFF_1x1(block_outputs)) + reference))
        return logits

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        scale = compute_anchor_scale(times, self.anchor)
        # The official data path swaps height and width: MATLAB writes the files that Python reads.
        inputs = append_linear_channels(frames.transpose(3, 4), times * scale, linear_first=False)
        x, reference = apply_in_strips(self._merge_frames, *inputs, halo_rows=_MERGE_RADIUS).chunk(2, 1)
        block_outputs = []
        for index, block in enumerate((self.RDB1, self.RDB2, self.RDB3)):
            if self.active_block_count is None or index < self.active_block_count:
                x = block(x).add_(x)
            block_outputs.append(x)
        logits = apply_in_strips(self._compute_logits, *block_outputs, reference, halo_rows=_LOGIT_RADIUS)
        return torch.sigmoid(logits.to(frames.dtype)).transpose(2, 3) * scale[..., None, None]
