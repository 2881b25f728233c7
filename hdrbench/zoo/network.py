"""The base class of networks: what a network declares, so that hdrbench can load, pad, tile, export and train it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

import torch
from torch import Tensor, nn

from hdrbench.data.scene import Frames, Times

GAMMA = 2.2


class Network(nn.Module):
    """A module whose `forward(frames, times)` returns linear RGB (B, 3, H, W).

    `frames` is display-encoded RGB in [0, 1], as (B, F, 3, H, W), from the shortest exposure to the longest. `times`
    is (B, F), relative to the shortest. The attributes below may be set on the class or on an instance.
    """

    multiple = 1
    """The height and the width are padded to a multiple of this."""
    minimum_side = 1
    """The height and the width are padded to at least this."""
    overlap = 32
    """How many pixels a tile extends into each of its neighbours."""
    floats_per_pixel = 600
    """The approximate peak memory of a forward pass. It determines when an image is tiled."""
    max_untiled_pixels: int | None = None
    """The largest image that `tile = "auto"` runs in one piece, if that is not to follow from `floats_per_pixel`."""
    external_step = ""
    """What `prepare_frames` does, such as "homography alignment". An exported file does not contain that step."""
    supports_fast_kernels = True
    """Whether the layers may use the channels-last memory format and the kernels of `hdrbench.zoo.kernels`."""

    def forward_stages(self, frames: Tensor, times: Tensor) -> list[Tensor]:
        """Return every prediction that training may supervise. The last one is the result of `forward`."""
        return [self(frames, times)]

    def prepare_frames(self, frames: Frames, times: Times) -> Frames:
        """Run a NumPy step on the complete frames (F, H, W, 3), outside the graph and before `preprocess`.

        A subclass that overrides this names the step in `external_step`. The result keeps H and W, and may have
        another number of frames or channels. Training on patches does not call it.
        """
        return frames

    def preprocess(self, frames: Tensor) -> Tensor:
        """Transform the complete frames (B, F, 3, H, W), before padding and tiling."""
        return frames

    def postprocess(self, image: Tensor, input_size: tuple[int, int]) -> Tensor:
        """Transform the complete result (B, 3, H, W). `input_size` is the height and width before `preprocess`."""
        return image

    def get_source_module(self) -> nn.Module:
        """Return the module that a checkpoint describes: this one, unless it is an adapter around another."""
        return self

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return a checkpoint's tensors under this class's names, without Swin's stored masks and indices."""
        derived_suffixes = ("attn_mask", "relative_position_index")
        return {name: tensor for name, tensor in published.items() if not name.endswith(derived_suffixes)}

    def initialize_weights(self) -> None:
        """Set the initial weights for training: zeros in the last layer of each residual branch.

        A submodule lists those layers by name in an attribute `branch_ends`.
        """
        for module in self.modules():
            for name in getattr(module, "branch_ends", ()):
                for parameter in module.get_submodule(name).parameters():
                    nn.init.zeros_(parameter)

    def limit_blocks(self, count: int | None) -> None:
        """Run only the first `count` blocks of each `BlockStack`, or all if None, so that training starts cheaply."""
        for module in self.modules():
            if isinstance(module, BlockStack):
                module.active_block_count = count


class BlockStack(nn.Sequential):
    """A sequence of residual blocks that `Network.limit_blocks` can shorten."""

    active_block_count: int | None = None

    def forward(self, input: Tensor) -> Tensor:
        for block in islice(self, self.active_block_count):
            input = block(input)
        return input


class GlobalFeatureCache(nn.Module):
    """An identity layer that marks a feature of the entire image, such as a spatial mean.

    When an image is tiled, the feature is computed once from a subsampled copy, so that all tiles agree in tone.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = False
        self.cached_feature: Tensor | None = None

    def forward(self, feature: Tensor) -> Tensor:
        if not self.is_enabled:
            return feature
        if self.cached_feature is None:
            self.cached_feature = feature
        return self.cached_feature.expand_as(feature)  # tiles may arrive in batches


@contextmanager
def cache_global_features(network: nn.Module) -> Iterator[bool]:
    """Make each `GlobalFeatureCache` keep its first input within the context. Yield whether `network` has any."""
    caches = [module for module in network.modules() if isinstance(module, GlobalFeatureCache)]
    for cache in caches:
        cache.is_enabled = True
    try:
        yield bool(caches)
    finally:
        for cache in caches:
            cache.is_enabled, cache.cached_feature = False, None


def is_on_cpu(network: nn.Module) -> bool:
    """Return whether no parameter of `network` is on an accelerator."""
    return all(parameter.is_cpu for parameter in network.parameters())


def linearize_frames(frames: Tensor, times: Tensor) -> Tensor:
    """Return the linear values of `frames` (B, F, 3, H, W), each divided by its time in `times` (B, F)."""
    return frames**GAMMA / times[..., None, None, None]


def join_frame_channels(*parts: Tensor) -> list[Tensor]:
    """Concatenate the channels of `parts`, each (B, F, C, H, W), and return a channels-last tensor for each frame."""
    return [frame.contiguous(memory_format=torch.channels_last) for frame in torch.cat(parts, dim=2).unbind(1)]


def append_linear_channels(frames: Tensor, times: Tensor, *, linear_first: bool) -> list[Tensor]:
    """Return (B, 6, H, W) for each frame: its codes, and its linear values at the shortest frame's scale."""
    linear = linearize_frames(frames, times)
    return join_frame_channels(linear, frames) if linear_first else join_frame_channels(frames, linear)


def compute_anchor_scale(times: Tensor, anchor: float) -> Tensor:
    """Return the factor (B, 1) that raises the reference frame's time to at least `anchor`.

    A network whose times are scaled by it sees the same reference frame at any exposure spacing. Its result is
    multiplied by the same factor.
    """
    return (anchor / times[:, 1:2]).clamp(min=1)


def rescale_to_65536(frames: Tensor) -> Tensor:
    """Reproduce the official data loaders that divide 16-bit codes by 65536 instead of 65535."""
    return frames * (65535 / 65536)
