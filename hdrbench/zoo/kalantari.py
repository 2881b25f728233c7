"""Kalantari and Ramamoorthi (ACM TOG 2017): optical flow, then a network that predicts the merging weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.data.scene import Frames, Times
from hdrbench.zoo.layers.published_names import convert_kernel_layout, rename_tensors
from hdrbench.zoo.network import Network, linearize_frames

_RECEPTIVE_RADIUS = 6


class Kalantari(Network):
    """The weight-estimator architecture. The official result lacks a 6-pixel border, which is mirror-padded here.

    Args:
        flow: Align the frames with Liu's optical flow first. Turn this off for frames that are already aligned.
    """

    minimum_side = _RECEPTIVE_RADIUS + 1
    overlap = 4 * _RECEPTIVE_RADIUS
    floats_per_pixel = 300

    def __init__(self, flow: bool = True) -> None:
        super().__init__()
        self.flow = flow
        self.external_step = "optical flow" if flow else ""
        self.weight_estimator = nn.Sequential(
            nn.Conv2d(18, 100, 7),
            nn.ReLU(inplace=True),
            nn.Conv2d(100, 100, 5),
            nn.ReLU(inplace=True),
            nn.Conv2d(100, 50, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(50, 9, 1),
            nn.Sigmoid(),
        )

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Convert MatConvNet's (height, width, in, out) kernels and its biases, which are column vectors."""
        if not any(name.startswith("layers.") for name in published):
            return dict(published)
        tensors = {
            name: tensor.flatten() if name.endswith(".bias") else convert_kernel_layout(tensor)
            for name, tensor in published.items()
        }
        return rename_tensors(tensors, {r"^layers\.": "weight_estimator."})

    def prepare_frames(self, frames: Frames, times: Times) -> Frames:
        if not self.flow:
            return frames
        from hdrbench.zoo.classical.liu_flow.alignment import align_by_flow  # Importing numba is slow.

        return align_by_flow(frames, times, torch.get_num_threads())

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        linear = linearize_frames(frames, times)
        features = torch.cat([frames, linear], 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        weights = self.weight_estimator(F.pad(features, (_RECEPTIVE_RADIUS,) * 4, "reflect")).unflatten(1, (3, 3))
        merged: Tensor = (weights * linear).sum(1) / (weights.sum(1) + 1e-6)
        return merged
