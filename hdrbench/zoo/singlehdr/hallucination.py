"""SingleHDR's hallucination network, which predicts the radiance that clipping removed."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv

_VGG_MEAN_BGR = (103.939, 116.779, 123.68)
_STAGE_WIDTHS, _STAGE_DEPTHS = (64, 128, 256, 512, 512), (2, 2, 3, 3, 3)


class EncoderStage(nn.ModuleDict):
    """The convolutions of one VGG-16 stage, without its pooling."""

    def __init__(self, in_width: int, out_width: int, depth: int) -> None:
        widths = pairwise([in_width] + [out_width] * depth)
        super().__init__({f"conv_{number}": build_conv(*pair) for number, pair in enumerate(widths, start=1)})

    def forward(self, features: Tensor) -> Tensor:
        for conv in self.values():
            features = F.relu_(conv(features))
        return features


class DecoderStage(nn.Module):
    """Doubles both sides and fuses the result with an encoder stage's features."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.conv, self.norm = build_conv(in_width, out_width, padding_mode="reflect"), nn.BatchNorm2d(out_width)
        self.fusion = build_conv(2 * out_width, out_width, 1)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        features = F.relu_(self.norm(F.relu_(self.conv(F.interpolate(features, scale_factor=2)))))
        fused: Tensor = self.fusion(torch.cat([features, skip / 255], 1))
        return fused


class HallucinationNetwork(nn.Module):
    """A VGG-16 autoencoder on linear RGB (B, 3, H, W). Both sides must be multiples of 32."""

    def __init__(self) -> None:
        super().__init__()
        latent_width = _STAGE_WIDTHS[-1]
        stages = zip(pairwise((3, *_STAGE_WIDTHS)), _STAGE_DEPTHS, strict=True)
        self.encoder = nn.ModuleList(EncoderStage(*widths, depth) for widths, depth in stages)
        self.latent_conv, self.latent_norm = build_conv(latent_width, latent_width), nn.BatchNorm2d(latent_width)
        self.decoder = nn.ModuleList(DecoderStage(*pair) for pair in pairwise([latent_width, *reversed(_STAGE_WIDTHS)]))
        self.output_conv, self.output_norm = build_conv(_STAGE_WIDTHS[0], 3, 1), nn.BatchNorm2d(3)
        self.output_fusion = build_conv(6, 3, 1)

    def forward(self, image: Tensor) -> Tensor:
        features = 255 * image.flip(1) - image.new_tensor(_VGG_MEAN_BGR)[:, None, None]
        skips = []
        for stage in self.encoder:
            skips.append(stage(features))
            features = F.max_pool2d(skips[-1], 2)
        features = F.relu_(self.latent_norm(self.latent_conv(features)))
        for stage in self.decoder:
            features = stage(features, skips.pop())
        colours = F.relu_(self.output_norm(self.output_conv(features)))
        result: Tensor = self.output_fusion(torch.cat([colours, image], 1))
        return result
