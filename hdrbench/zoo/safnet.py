"""SAFNet and SAFNet-S (Kong et al., ECCV 2024): flow and masks from a pyramid, an explicit merge, a refinement."""

import torch
from torch import Tensor, nn

from hdrbench.zoo.layers.blocks import build_conv, build_pixel_grid, resize_bilinear, sample_bilinear
from hdrbench.zoo.network import Network, append_linear_channels, rescale_to_65536

_FLOW_SCALE = 20  # the refinement reads the flows in units of this many pixels


def _build_conv_prelu(
    in_channels: int, out_channels: int, *, stride: int = 1, dilation: int = 1, groups: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, dilation, dilation, groups), nn.PReLU(out_channels)
    )


def _warp_by_flow(x: Tensor, flow: Tensor) -> Tensor:
    """Sample `x` (B, C, H, W) at each pixel displaced by `flow` (B, 2, H, W): columns, then rows."""
    columns, rows = build_pixel_grid(x)
    return sample_bilinear(x, columns + flow[:, 0], rows + flow[:, 1], "border")


class Decoder(nn.Module):
    """Refines a state of two flows and two mask logits (B, 6, H, W), and doubles its size."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _build_conv_prelu(126, 120)
        self.conv2, self.conv3, self.conv4 = (_build_conv_prelu(120, 120, groups=3) for _ in range(3))
        self.conv5, self.conv6 = _build_conv_prelu(120, 120), nn.ConvTranspose2d(120, 6, 4, 2, 1)

    def forward(self, dark: Tensor, reference: Tensor, bright: Tensor, state: Tensor) -> Tensor:
        x = self.conv1(
            torch.cat([_warp_by_flow(dark, state[:, :2]), reference, _warp_by_flow(bright, state[:, 2:4]), state], 1)
        )
        for layer in (self.conv2, self.conv3, self.conv4):
            x = layer(x).unflatten(1, (3, -1)).transpose(1, 2).flatten(1, 2)  # channel shuffle
        step: Tensor = self.conv6(self.conv5(x))
        return step + resize_bilinear(state, step.shape[2:]) * state.new_tensor([2, 2, 2, 2, 1, 1])[:, None, None]


class ResidualBlock(nn.Module):
    """Two dilated 3x3 convolutions inside a residual connection."""

    branch_ends = ("conv2",)

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _build_conv_prelu(80, 80, dilation=dilation), build_conv(80, 80, dilation=dilation)
        self.prelu = nn.PReLU(80)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.prelu(x + self.conv2(self.conv1(x)))
        return result


class Refiner(nn.Module):
    """SAFNet's refinement: predicts a residual for the merge from each frame's warped features."""

    branch_ends = ("conv3",)

    def __init__(self) -> None:
        super().__init__()
        self.conv0, self.conv1, self.conv2 = (
            nn.Sequential(_build_conv_prelu(inputs, width), _build_conv_prelu(width, width))
            for inputs, width in ((6, 20), (15, 40), (6, 20))
        )
        for index, dilation in enumerate((1, 2, 4, 2, 1), 1):
            self.add_module(f"resblock{index}", ResidualBlock(dilation))
        self.conv3 = build_conv(80, 3)

    def forward(self, frames: list[Tensor], flows: list[Tensor], guidance: Tensor) -> Tensor:
        dark, bright = _warp_by_flow(self.conv0(frames[0]), flows[0]), _warp_by_flow(self.conv2(frames[2]), flows[1])
        x = torch.cat([dark, self.conv1(torch.cat([frames[1], guidance], 1)), bright], 1)
        for layer in list(self.children())[3:]:
            x = layer(x)
        return x


class SmallRefiner(nn.Module):
    """SAFNet-S's refinement: predicts a residual for the merge from the warped frames."""

    branch_ends = ("conv7",)

    def __init__(self) -> None:
        super().__init__()
        for index, dilation in enumerate((1, 1, 2, 4, 2, 1), 1):
            self.add_module(f"conv{index}", _build_conv_prelu(27 if index == 1 else 32, 32, dilation=dilation))
        self.conv7 = build_conv(32, 3)

    def forward(self, frames: list[Tensor], flows: list[Tensor], guidance: Tensor) -> Tensor:
        x = torch.cat([_warp_by_flow(frames[0], flows[0]), frames[1], _warp_by_flow(frames[2], flows[1]), guidance], 1)
        for layer in self.children():
            x = layer(x)
        return x


class SAFNet(Network):
    """SAFNet, or SAFNet-S with `small`."""

    overlap = 128

    def __init__(self, small: bool = False) -> None:
        super().__init__()
        self.floats_per_pixel = 180 if small else 380
        levels = (
            nn.Sequential(_build_conv_prelu(inputs, 40, stride=2), _build_conv_prelu(40, 40))
            for inputs in (6, 40, 40, 40)
        )
        self.encoder = nn.ModuleDict({f"pyramid{index}": level for index, level in enumerate(levels, 1)})
        self.decoder = Decoder()
        self.refinenet = SmallRefiner() if small else Refiner()

    def _estimate_motion(self, inputs: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Return the flows (B, 2, H, W) to the dark and the bright frame, in pixels, and their masks (B, 2, H, W)."""
        height, width = inputs[0].shape[2:]
        size = 16 * ((height + 31) // 32), 16 * ((width + 31) // 32)  # half size, rounded up for four halvings
        x = torch.cat([resize_bilinear(frame, size) for frame in inputs])
        pyramid = []
        for stage in self.encoder.values():
            x = stage(x)
            pyramid.append(x)
        state = inputs[0].new_zeros(len(inputs[0]), 6, *x.shape[2:])
        for level in reversed(pyramid):
            state = self.decoder(*level.chunk(3), state)
        state = resize_bilinear(state, (height, width))
        flows = [
            torch.stack([state[:, first] * width / size[1], state[:, first + 1] * height / size[0]], 1)
            for first in (0, 2)
        ]
        return flows, torch.sigmoid(state[:, 4:])

    def forward_stages(self, frames: Tensor, times: Tensor) -> list[Tensor]:
        inputs = append_linear_channels(rescale_to_65536(frames), times, linear_first=True)
        flows, masks = self._estimate_motion(inputs)
        contrast = 2 * inputs[1][:, 3:] - 1
        dark_weight = contrast.clamp(min=0) * masks[:, :1]
        bright_weight = (-contrast).clamp(min=0) * masks[:, 1:]
        dark, bright = _warp_by_flow(inputs[0][:, :3], flows[0]), _warp_by_flow(inputs[2][:, :3], flows[1])
        merged = dark_weight * dark + bright_weight * bright + (1 - dark_weight - bright_weight) * inputs[1][:, :3]
        guidance = torch.cat([flows[0] / _FLOW_SCALE, flows[1] / _FLOW_SCALE, masks, merged], 1)
        residual = self.refinenet(inputs, flows, guidance)
        return [merged, (merged + residual).clamp(0, 1)]

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        return self.forward_stages(frames, times)[-1]
