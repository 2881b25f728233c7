"""HDRCNN (Eilertsen et al., ACM TOG 2017): a VGG-16 encoder and a decoder that works on log values."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import build_conv, disable_autocast
from hdrbench.zoo.layers.initialization import initialize_as_identity
from hdrbench.zoo.layers.strips import apply_in_strips
from hdrbench.zoo.network import Network

_VGG_MEAN_BGR = (103.939, 116.779, 123.68)
_LOG_FLOOR = 1 / 255
_BLEND_RANGE = 0.05  # the prediction fades in over this range of codes below 1


def _append_norm_and_relu(layer: nn.Module, width: int) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _fuse_skip(fusion: nn.Module, decoded: Tensor, skip: Tensor) -> Tensor:
    """Apply the 1x1 `fusion` to the decoder's features and the logarithm of the linearized encoder features."""
    log_skip = torch.log((skip / 255) ** 2 + _LOG_FLOOR).to(decoded.dtype)
    return apply_in_strips(fusion, decoded, log_skip)


class DecoderStage(nn.Module):
    """Upsamples by two and fuses the result with the encoder's features of that size."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.up = _append_norm_and_relu(nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1), out_channels)
        self.fusion = build_conv(2 * out_channels, out_channels, 1)

    def forward(self, x: Tensor, skip: Tensor, repeat_edges: bool) -> Tensor:
        upsampled = self.up(F.pad(x, (1, 1, 1, 1), "replicate"))[..., 2:-2, 2:-2] if repeat_edges else self.up(x)
        return _fuse_skip(self.fusion, upsampled, skip)


class HDRCNN(Network):
    """`width` is the first layer's channels. With `blend`, the prediction replaces only the highlights.

    `gain` and `gamma` are the official script's options: a gain before clipping, and f(x^(1/gamma))^gamma.
    `repeat_edges` pads with the edge, not zeros. Trained on small patches, the network otherwise learns to rely on
    the zeros, and produces a visible border around every image and tile.
    """

    multiple = 32
    overlap = 192

    def __init__(
        self, width: int = 64, blend: bool = True, gain: float = 1, gamma: float = 1, repeat_edges: bool = False
    ) -> None:
        super().__init__()
        if min(width, gain, gamma) <= 0:
            raise ValueError(f"width, gain and gamma must be above 0, got {width}, {gain} and {gamma}")
        self.blend, self.gain, self.gamma, self.repeat_edges = blend, gain, gamma, repeat_edges
        self.floats_per_pixel = 60 + 3 * width
        widths = [width * factor for factor in (1, 2, 4, 8, 8)]
        self.encoder = nn.ModuleList()
        for (in_channels, out_channels), depth in zip(pairwise([3, *widths]), (2, 2, 3, 3, 3), strict=True):
            convs = [build_conv(out_channels if index else in_channels, out_channels) for index in range(depth)]
            self.encoder.append(nn.Sequential(*(part for layer in convs for part in (layer, nn.ReLU(inplace=True)))))
        self.latent = _append_norm_and_relu(build_conv(widths[-1], widths[-1]), widths[-1])
        self.decoder = nn.ModuleList(DecoderStage(*pair) for pair in pairwise([widths[-1], *reversed(widths)]))
        self.colour = _append_norm_and_relu(build_conv(width, 3, 1), 3)
        self.fusion = build_conv(6, 3, 1)
        for module in self.modules():
            if repeat_edges and isinstance(module, nn.Conv2d):
                module.padding_mode = "replicate"

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The official file is a list in TensorFlow's layout, with each batch norm's bias before its scale."""
        names = []
        for prefix, module in self.named_modules():
            if isinstance(module, nn.BatchNorm2d):
                names += [f"{prefix}.{name}" for name in ("bias", "weight", "running_mean", "running_var")]
            elif isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                names += [f"{prefix}.weight", f"{prefix}.bias"]
        name_by_position = {str(position): name for position, name in enumerate(names)}
        converted = {}
        for key, tensor in published.items():
            is_tensorflow_kernel = key in name_by_position and tensor.ndim == 4
            converted[name_by_position.get(key, key)] = tensor.permute(3, 2, 0, 1) if is_tensorflow_kernel else tensor
        return converted

    def initialize_weights(self) -> None:
        """As its authors do: He initialisation, bilinear upsampling, and fusions that add their two inputs."""
        ramp = torch.tensor([0.25, 0.75, 0.75, 0.25])
        for module in self.encoder.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
        for module in self.modules():
            if isinstance(module, nn.ConvTranspose2d):
                module.weight.detach().copy_(torch.eye(*module.weight.shape[:2])[..., None, None] * ramp.outer(ramp))
            if isinstance(module, DecoderStage | HDRCNN):
                initialize_as_identity(module.fusion)
                nn.init.dirac_(module.fusion.weight[:, module.fusion.out_channels :])
        nn.init.constant_(self.get_parameter("colour.1.weight"), 0.1)
        nn.init.constant_(self.get_parameter("colour.1.bias"), 0.3)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        image = (frames[:, 0] * self.gain).clamp(max=1) ** (1 / self.gamma)
        image = image.contiguous(memory_format=torch.channels_last)
        x = 255 * image.flip(1) - image.new_tensor(_VGG_MEAN_BGR)[:, None, None]
        skips = []
        for stage in self.encoder:
            skips.append(stage(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.latent(x)
        for stage in self.decoder:
            x = stage(x, skips.pop(), self.repeat_edges)
        x = self.colour(x)
        with disable_autocast(image.device):
            predicted = torch.exp(_fuse_skip(self.fusion, x.to(image.dtype), 255 * image)) - _LOG_FLOOR
        if self.blend:
            alpha = ((image.amax(1, keepdim=True) - (1 - _BLEND_RANGE)) / _BLEND_RANGE).clamp(0, 1)
            predicted = (1 - alpha) * image**2 + alpha * predicted
        return predicted.clamp(min=0) ** self.gamma
