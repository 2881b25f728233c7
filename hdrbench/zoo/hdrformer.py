"""HDRFormer (Electronics 12(22):4625, 2023), reimplemented from its paper. docs/models.md lists the readings."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import DenseBlock, build_conv, disable_autocast, resize_bilinear, to_nchw, to_nhwc
from hdrbench.zoo.layers.initialization import initialize_as_identity, initialize_as_linearization
from hdrbench.zoo.layers.window_attention import WindowBlock
from hdrbench.zoo.network import BlockStack, GlobalFeatureCache, Network

WIDTH = 32
_LEVEL_COUNT = 3
_BOX_SIZE = 5
_HEAD_SIZE, _WINDOW = 32, 4
_EXPANSION, _EXCITATION_REDUCTION = 4, 16


def _compute_box_sum(x: Tensor) -> Tensor:
    channel_count = x.shape[1]
    kernel = x.new_ones(channel_count, 1, _BOX_SIZE, _BOX_SIZE)
    return F.conv2d(x, kernel, padding=_BOX_SIZE // 2, groups=channel_count)


def apply_guided_filter(features: Tensor, guide: Tensor, epsilon: float) -> Tensor:
    """Filter `features` (B, C, H, W) by `guide` (B, 1, H, W): He et al.'s guided filter with radius 2.

    Each mean is over those pixels of a 5x5 box that lie inside the image.
    """
    with disable_autocast(features.device):  # the variances are differences of nearly equal means
        pixel_counts = _compute_box_sum(torch.ones_like(guide[:1]))

        def compute_mean(x: Tensor) -> Tensor:
            return _compute_box_sum(x) / pixel_counts

        features = features.to(guide.dtype)
        mean_guide, mean_features = compute_mean(guide), compute_mean(features)
        variance = compute_mean(guide * guide) - mean_guide**2
        slope = (compute_mean(features * guide) - mean_features * mean_guide) / (variance + epsilon)
        return compute_mean(slope) * guide + compute_mean(mean_features - slope * mean_guide)


class EdgeBlock(nn.Module):
    """The paper's ERB: a 3x3 fuses the features with their guided-filtered copy, at 1 / `reduction` of full size."""

    def __init__(self, width: int, reduction: int, epsilon: float) -> None:
        super().__init__()
        self.reduction, self.epsilon = reduction, epsilon
        self.fuse = build_conv(2 * width, width)

    def forward(self, x: Tensor, grey: Tensor) -> Tensor:
        filtered = apply_guided_filter(x, F.avg_pool2d(grey, self.reduction), self.epsilon)
        result: Tensor = self.fuse(torch.cat([x, filtered.to(x.dtype)], 1))
        return result


class LASwinBlock(WindowBlock):
    """Window attention, then a feed-forward network with a depthwise convolution and squeeze-excitation."""

    branch_ends = ("attn.proj", "reduce")

    def __init__(self, width: int, *, shifted: bool, relative: bool) -> None:
        super().__init__(width, width // _HEAD_SIZE, _WINDOW, shifted=shifted, relative=relative)
        hidden_width = _EXPANSION * width
        squeezed_width = hidden_width // _EXCITATION_REDUCTION
        self.expand, self.reduce = nn.Linear(width, hidden_width), nn.Linear(hidden_width, width)
        self.depthwise = nn.Conv2d(hidden_width, hidden_width, 3, padding=1, groups=hidden_width)
        self.mean_cache = GlobalFeatureCache()
        self.excite = nn.Sequential(
            nn.Linear(hidden_width, squeezed_width), nn.GELU(), nn.Linear(squeezed_width, hidden_width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return to_nchw(self.apply_feed_forward(self.apply_attention(to_nhwc(x))))

    def apply_feed_forward(self, x: Tensor) -> Tensor:
        """Map (B, H, W, C) to the same shape, with a residual connection."""
        hidden = to_nhwc(self.expand_features(to_nchw(x)))
        excitation = self.compute_excitation(hidden.mean((1, 2)))
        result: Tensor = x + self.reduce(hidden * excitation[:, None, None])
        return result

    def expand_features(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) to the hidden features (B, 4 C, H, W)."""
        expanded = F.gelu(self.expand(self.norm2(to_nhwc(x))))
        return to_nchw(F.gelu(to_nhwc(self.depthwise(to_nchw(expanded)))))  # GELU is faster on a contiguous view

    def compute_excitation(self, mean: Tensor) -> Tensor:
        """Map the hidden features' spatial mean (B, 4 C) to a weight from 0 to 1 for each."""
        return torch.sigmoid(self.excite(self.mean_cache(mean)))


class WeightedAttention(nn.Module):
    """The paper's WAM: an early prediction, supervised where the input is saturated, gates a dense refinement."""

    branch_ends = ("refine.1",)

    def __init__(self) -> None:
        super().__init__()
        self.early, self.mask = build_conv(WIDTH, 3), build_conv(3, WIDTH, 1)
        self.refine = nn.Sequential(DenseBlock(WIDTH, 3, dilation=1), build_conv(WIDTH, WIDTH))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        early = torch.sigmoid(self.early(x))
        return x + torch.sigmoid(self.mask(early)) * self.refine(x), early


class HDRFormer(Network):
    """`laswin`, `erb` and `wam` are the columns of the paper's Table 2. Without `laswin`, it is a plain U-Net."""

    multiple = 32
    overlap = 96
    floats_per_pixel = 360

    def __init__(
        self,
        laswin: bool = True,
        erb: bool = True,
        wam: bool = True,
        epsilon: float = 1e-4,
        position: Literal["relative", "absolute"] = "relative",
    ) -> None:
        super().__init__()
        if position not in ("relative", "absolute"):
            raise ValueError(f'position must be "relative" or "absolute", got {position!r}')

        def build_stage(width: int) -> nn.Module:
            if not laswin:
                return nn.Sequential(build_conv(width, width), nn.ReLU(), build_conv(width, width), nn.ReLU())
            relative = position == "relative"
            return BlockStack(*(LASwinBlock(width, shifted=shifted, relative=relative) for shifted in (False, True)))

        widths = [WIDTH * 2**level for level in range(_LEVEL_COUNT)]
        self.first, self.last = build_conv(3, WIDTH), build_conv(WIDTH, 3)
        self.encoder, self.decoder = (nn.ModuleList(map(build_stage, widths)) for _ in range(2))
        self.bottleneck = build_stage(2 * widths[-1])
        self.down = nn.ModuleList(nn.Conv2d(width, 2 * width, 4, 2, 1) for width in widths)
        self.up = nn.ModuleList(build_conv(2 * width, width) for width in widths)
        self.merge = nn.ModuleList(build_conv(2 * width, width, 1) for width in widths)
        self.edges_down, self.edges_up = (
            nn.ModuleList(EdgeBlock(width, width // WIDTH, epsilon) for width in widths[1:] if erb) for _ in range(2)
        )
        self.wam = WeightedAttention() if wam else None

    def initialize_weights(self) -> None:
        """Make the network return its linearized input, with five stops of headroom."""
        super().initialize_weights()
        if isinstance(merge := self.merge[0], nn.Conv2d):
            initialize_as_identity(merge, WIDTH)
        for module in self.modules():
            if isinstance(module, EdgeBlock):
                initialize_as_identity(module.fuse)
        for head in (self.last, *([self.wam.early] if self.wam else [])):
            initialize_as_linearization(self.first, head, slope=0.01, headroom=32)

    def forward_stages(self, frames: Tensor, times: Tensor) -> list[Tensor]:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        grey = 0.299 * image[:, :1] + 0.587 * image[:, 1:2] + 0.114 * image[:, 2:]
        x, skips = F.leaky_relu(self.first(image)), []
        for level in range(_LEVEL_COUNT):
            skips.append(self.encoder[level](x))
            x = self.down[level](skips[-1])
            if level < len(self.edges_down):
                x = self.edges_down[level](x, grey)
        x = self.bottleneck(x)
        for level in reversed(range(_LEVEL_COUNT)):
            if level < len(self.edges_up):
                x = self.edges_up[level](x, grey)
            x = self.up[level](resize_bilinear(x, skips[-1].shape[2:]))
            x = self.decoder[level](self.merge[level](torch.cat([x, skips.pop()], 1)))
        stages = []
        if self.wam:
            x, early_prediction = self.wam(x)
            stages.append(early_prediction.to(frames.dtype))
        return [*stages, torch.sigmoid(self.last(x).to(frames.dtype))]

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        return self.forward_stages(frames, times)[-1]
