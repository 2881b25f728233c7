"""KUNet (Wang et al., IJCAI 2022): a U-Net whose blocks imitate the inverse of the image formation model."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.hdrunet import NTIRE_GAMMA, build_pixel_shuffle_upsampler
from hdrbench.zoo.layers.blocks import build_conv
from hdrbench.zoo.layers.published_names import rename_tensors
from hdrbench.zoo.network import Network

_WIDTH = 64
_TRAINING_ONLY_PREFIXES = ("up_KIB", "restoration")
_PUBLISHED_NAMES = {
    r"(\.conv)+\.(weight|bias)$": r".\2",
    r"\.rdb\.layer\.": ".layers.",
    r"\.rdb\.conv1x1\.": ".projection.",
    r"\.conv1x1\.": ".fusion.",
    r"^alpha\.": "gain.",
    r"^belta\.": "offset.",
    r"^gammma": "skip",
    r"\.denosing\.": ".denoiser.",
    r"\.tmo\.": ".tone_mapper.",
    r"\.refin\.": ".refiner.",
    r"^HR_conv": "full_size_conv",
    r"^conv_2\.": "shared_conv.",
}


class RecurrentTrunk(nn.Module):
    """Applies one residual block `repeat_count` times and fuses the results of all repetitions."""

    def __init__(self, repeat_count: int) -> None:
        super().__init__()
        self.repeat_count = repeat_count
        self.layers = nn.ModuleList(build_conv(_WIDTH, _WIDTH) for _ in range(2))
        self.projection = build_conv(_WIDTH, _WIDTH, 1)
        self.fusion = build_conv(repeat_count * _WIDTH, _WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        results = []
        for _ in range(self.repeat_count):
            hidden = features
            for layer in self.layers:
                hidden = hidden + F.relu_(layer(hidden))
            features = self.projection(hidden).add_(features)
            results.append(features)
        fused: Tensor = self.fusion(torch.cat(results, 1))
        return fused


class SimilaritySkip(nn.Module):
    """A skip connection that weights each encoder pixel by its cosine similarity to the decoder's."""

    def __init__(self) -> None:
        super().__init__()
        self.denoiser = build_conv(_WIDTH, _WIDTH)
        self.tone_mapper = nn.ModuleList(build_conv(_WIDTH, _WIDTH) for _ in range(2))
        self.refiner = build_conv(_WIDTH, _WIDTH, 1)

    def forward(self, encoded: Tensor, decoded: Tensor) -> Tensor:
        mapped = encoded + F.relu_(self.denoiser(F.relu_(self.denoiser(encoded))))
        for layer in self.tone_mapper:
            mapped = F.relu_(layer(mapped))
        similarity = F.cosine_similarity(mapped, decoded)[:, None]
        result: Tensor = self.refiner(encoded * similarity).add_(decoded)
        return result


class KUNet(Network):
    """KUNet. An output of 1 is about the input's clipping level.

    Args:
        mask_variant: Build the variant that was trained with the mask loss. It has 3x3 kernels in the gain and offset
            branches, and a residual connection around the second bottleneck block.
    """

    multiple = 4
    overlap = 64
    floats_per_pixel = 480

    def __init__(self, mask_variant: bool = False) -> None:
        super().__init__()
        self.mask_variant = mask_variant
        kernel_size = 3 if mask_variant else 1
        self.conv_first, self.conv_last = build_conv(3, _WIDTH), build_conv(_WIDTH, 3)
        self.shared_conv, self.full_size_conv1, self.full_size_conv2 = (build_conv(_WIDTH, _WIDTH) for _ in range(3))
        self.down_conv1, self.down_conv2 = (build_conv(_WIDTH, _WIDTH, stride=2) for _ in range(2))
        self.up_conv1, self.up_conv2 = (build_pixel_shuffle_upsampler(_WIDTH) for _ in range(2))
        self.recon_trunk1, self.recon_trunk2, self.recon_trunk3 = (RecurrentTrunk(count) for count in (4, 6, 4))
        self.skip1, self.skip2, self.skip3 = (SimilaritySkip() for _ in range(3))
        self.gain = nn.Sequential(*(build_conv(_WIDTH, _WIDTH, kernel_size) for _ in range(2)))
        self.offset = nn.Sequential(*(build_conv(_WIDTH, _WIDTH, kernel_size) for _ in range(2)))

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        used = {name: tensor for name, tensor in published.items() if not name.startswith(_TRAINING_ONLY_PREFIXES)}
        return rename_tensors(used, _PUBLISHED_NAMES)

    def apply_block(self, trunk: RecurrentTrunk, features: Tensor) -> Tensor:
        """Return `trunk(features) * gain + offset`. All blocks share the gain and offset branches."""
        return torch.addcmul(self.offset(features), trunk(features), self.gain(features))

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = frames[:, 0].contiguous(memory_format=torch.channels_last)
        full = F.relu_(self.full_size_conv1(self.shared_conv(F.relu_(self.conv_first(image)))))
        half = self.apply_block(self.recon_trunk1, F.relu_(self.down_conv1(full)))
        quarter = F.relu_(self.down_conv2(half))
        bottleneck = self.apply_block(self.recon_trunk2, quarter)
        decoded = self.apply_block(self.recon_trunk2, bottleneck)
        decoded = self.skip3(quarter, decoded + bottleneck if self.mask_variant else decoded)
        decoded = self.apply_block(self.recon_trunk3, self.skip2(half, F.relu_(self.up_conv1(decoded))))
        decoded = self.skip1(full, F.relu_(self.up_conv2(decoded)))
        encoded = self.conv_last(F.relu_(self.full_size_conv2(self.shared_conv(decoded))))
        return F.relu(encoded) ** NTIRE_GAMMA
