"""ExpandNet (Marnerides et al., Eurographics 2018): local, dilated and global branches."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv, resize_bilinear
from hdrbench.zoo.layers.strips import apply_in_strips
from hdrbench.zoo.network import GlobalFeatureCache, Network

_MARGIN = 10  # of zeros, as in the official inference script
_RECEPTIVE_RADIUS = 8  # of the four dilated layers
_GLOBAL_BRANCH_SIZE = (256, 256)


def _append_selu(layer: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, nn.SELU(inplace=True))


def _normalize_range(x: Tensor) -> Tensor:
    """Map the values of each item in the batch to the range from 0 to 1. A constant item is left unchanged."""
    axes = tuple(range(1, x.ndim))
    minimum, maximum = x.amin(axes, keepdim=True), x.amax(axes, keepdim=True)
    has_range = maximum > minimum
    return (x - torch.where(has_range, minimum, 0)).div_(torch.where(has_range, maximum - minimum, 1))


class ExpandNet(Network):
    """The input and the result are both normalized to the range from 0 to 1, as in the official code."""

    floats_per_pixel = 400
    overlap = 16

    def __init__(self) -> None:
        super().__init__()
        self.local_net = nn.Sequential(_append_selu(build_conv(3, 64)), _append_selu(build_conv(64, 128)))
        dilated = [build_conv(channels, 64, dilation=2) for channels in (3, 64, 64, 64)]
        self.mid_net = nn.Sequential(*map(_append_selu, dilated[:3]), dilated[3])
        strided = (_append_selu(nn.Conv2d(channels, 64, 3, 2, 1)) for channels in (3, 64, 64, 64, 64, 64))
        self.glob_net = nn.Sequential(*strided, nn.Conv2d(64, 64, 4))
        self.summary_cache = GlobalFeatureCache()
        self.end_net = nn.Sequential(_append_selu(build_conv(256, 64, 1)), build_conv(64, 3, 1))

    def preprocess(self, frames: Tensor) -> Tensor:
        return _normalize_range(frames)

    def postprocess(self, image: Tensor, input_size: tuple[int, int]) -> Tensor:
        return _normalize_range(image)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        summary = self.summary_cache(self.glob_net(resize_bilinear(image, _GLOBAL_BRANCH_SIZE)))

        def fuse_branches(x: Tensor) -> Tensor:
            features = self.local_net(x), self.mid_net(x), summary.expand(-1, -1, *x.shape[2:])
            return apply_in_strips(self.end_net, *features)

        logits = apply_in_strips(fuse_branches, F.pad(image, (_MARGIN,) * 4), halo_rows=_RECEPTIVE_RADIUS)
        return torch.sigmoid(logits[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].to(frames.dtype))
