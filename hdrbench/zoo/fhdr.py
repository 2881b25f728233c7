"""FHDR (Khan et al., GlobalSIP 2019): a feedback block, run several times."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import DenseBlock, build_conv
from hdrbench.zoo.network import Network


class FeedbackDenseBlock(DenseBlock):
    """A dense block whose input is its predecessor's result beside its own result of the previous iteration."""

    def __init__(self) -> None:
        super().__init__(64, 4, bias=False)
        self.compress = build_conv(128, 64, 1)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.compress(x))


class FHDR(Network):
    """The hidden states are reset for each image. The official code carries them over from the previous image."""

    floats_per_pixel = 1000
    overlap = 64
    minimum_side = 2  # for reflection

    def __init__(self, iterations: int = 2) -> None:
        super().__init__()
        if iterations < 1:
            raise ValueError(f"iterations must be at least 1, got {iterations}")
        self.iterations = iterations
        self.feb1, self.feb2 = build_conv(3, 64, padding_mode="reflect"), build_conv(64, 64)
        dense = {f"DRDB{index}": FeedbackDenseBlock() for index in (1, 2, 3)}
        self.feedback_block = nn.ModuleDict(
            {"compress_in": build_conv(128, 64, 1), **dense, "GFF_3x3": build_conv(64, 64)}
        )
        self.hrb1, self.hrb2 = build_conv(64, 64), build_conv(64, 3, padding_mode="reflect")

    def forward_stages(self, frames: Tensor, times: Tensor) -> list[Tensor]:
        image = (2 * frames[:, 0] - 1).contiguous(memory_format=torch.channels_last)
        shallow = F.relu(self.feb1(image))
        hidden = deep = F.relu(self.feb2(shallow))
        states: dict[str, Tensor] = {}
        results = []
        for iteration in range(self.iterations):
            x = self.feedback_block["compress_in"](torch.cat([deep, hidden.detach() if iteration else hidden], 1))
            for name in ("DRDB1", "DRDB2", "DRDB3"):
                x = self.feedback_block[name](torch.cat([x, states.get(name, x)], 1))
                states[name] = x.detach()
            hidden = F.relu(self.feedback_block["GFF_3x3"](x))
            decoded = F.relu(self.hrb1(hidden + shallow))
            bgr = torch.tanh(self.hrb2(decoded).to(frames.dtype))
            results.append((bgr.flip(1) + 1) / 2)
        return results

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        return self.forward_stages(frames, times)[-1]
