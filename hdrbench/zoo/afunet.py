"""AFUNet (Li et al., ICCV 2025): four unfolded iterations that alternate alignment and fusion."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import Mlp, build_conv, to_nchw, to_nhwc
from hdrbench.zoo.layers.channel_attention import ChannelAttention
from hdrbench.zoo.layers.published_names import rename_tensors
from hdrbench.zoo.layers.window_attention import (
    SwinGroup,
    build_relative_position_index,
    merge_windows,
    partition_windows,
)
from hdrbench.zoo.network import Network, append_linear_channels, rescale_to_65536

_WIDTH, _HEAD_COUNT, _WINDOW_SIZE, _STAGE_COUNT = 24, 2, 8, 4
_STAGE_MEMBERS = {
    "A1": "dark_projection",
    "A3": "bright_projection",
    "A2_T": "reference_projection",
    "a_12": "dark_alignment",
    "a_32": "bright_alignment",
    "f_12": "dark_fusion",
    "f_32": "bright_fusion",
    "beta1": "dark_weight",
    "beta2": "bright_weight",
    "SFM": "spatial_fusion",
    "inv": "inversion",
    "mlps_end": "output_projection",
}
_PUBLISHED_NAMES = {
    r"^(a_\d\d\.\d)\.residual_group\.blocks\.0\.attn": r"\1",
    r"^(a_\d\d\.\d)\.residual_group\.blocks\.0\.mlp": r"\1.conv",
    **{rf"^{published}\.(\d)": rf"stages.\1.{member}" for published, member in _STAGE_MEMBERS.items()},
    r"^(conv\d|out)\.0": r"\1",
    r"^patch_embed\.norm": "norm",
}


def _build_depthwise_conv() -> nn.Conv2d:
    return nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1, groups=_WIDTH, padding_mode="reflect")


def _add_residuals(conv: nn.Module, estimate: Tensor, update: Tensor) -> Tensor:
    """Return `estimate + updated + conv(updated)` with `updated = estimate + update`, all (B, H, W, C)."""
    updated = estimate + update
    return to_nhwc(conv(to_nchw(updated))).add_(updated).add_(estimate)


class SpatialAlignment(nn.Module):
    """Cross-attention within unshifted windows, from a frame's features to their sum with the current estimate."""

    relative_position_index: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * _WINDOW_SIZE - 1) ** 2, _HEAD_COUNT))
        self.register_buffer("relative_position_index", build_relative_position_index(_WINDOW_SIZE), persistent=False)
        self.q, self.kv, self.proj = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.conv = _build_depthwise_conv()

    def forward(self, estimate: Tensor, frame: Tensor) -> Tensor:
        queries = self.q(partition_windows(frame, _WINDOW_SIZE)).unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2)
        keys_and_values = self.kv(partition_windows(estimate + frame, _WINDOW_SIZE)).unflatten(2, (2, _HEAD_COUNT, -1))
        keys, values = keys_and_values.permute(2, 0, 3, 1, 4).unbind()
        bias = self.relative_position_bias_table.T[None, :, self.relative_position_index].contiguous()
        attended = F.scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
        update = merge_windows(self.proj(attended.transpose(1, 2).flatten(2)), frame.shape)
        return _add_residuals(self.conv, estimate, update)


class ChannelFusion(nn.Module):
    """Cross-attention between channels. Its weights are sums over all pixels, so padding and tiling affect them."""

    def __init__(self) -> None:
        super().__init__()
        self.attn, self.conv = ChannelAttention(_WIDTH, _HEAD_COUNT), _build_depthwise_conv()

    def forward(self, estimate: Tensor, frame: Tensor) -> Tensor:
        return _add_residuals(self.conv, estimate, self.attn(frame, estimate + frame))


class UnfoldingStage(nn.Module):
    """One iteration. All tensors are (B, H, W, 24)."""

    def __init__(self) -> None:
        super().__init__()
        self.dark_projection, self.reference_projection, self.bright_projection, self.inversion = (
            Mlp(_WIDTH, 2 * _WIDTH) for _ in range(4)
        )
        self.dark_alignment, self.bright_alignment = SpatialAlignment(), SpatialAlignment()
        self.spatial_fusion = SwinGroup(3 * _WIDTH, head_count=4, depth=5, padding_mode="reflect")
        self.dark_fusion, self.bright_fusion = ChannelFusion(), ChannelFusion()
        self.dark_weight, self.bright_weight = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))
        self.output_projection = nn.ModuleDict(
            {"fc1": nn.Linear(3 * _WIDTH, 2 * _WIDTH), "fc2": nn.Linear(2 * _WIDTH, _WIDTH)}
        )

    def align_features(self, estimate: Tensor, dark: Tensor, bright: Tensor) -> tuple[Tensor, Tensor]:
        """Return the dark and bright features aligned with `estimate`."""
        return (
            self.dark_alignment(self.dark_projection(estimate), dark),
            self.bright_alignment(self.bright_projection(estimate), bright),
        )

    def forward(self, estimate: Tensor, dark: Tensor, reference: Tensor, bright: Tensor) -> Tensor:
        """Return the next estimate from the aligned features."""
        dark, residual, bright = self.spatial_fusion(torch.cat([dark, estimate, bright], -1)).chunk(3, -1)
        dark, bright = self.dark_fusion(estimate, dark), self.bright_fusion(estimate, bright)
        fused = self.reference_projection(reference) + self.dark_weight * dark + self.bright_weight * bright
        hidden = self.output_projection["fc1"](torch.cat([dark, self.inversion(fused), bright], -1))
        result: Tensor = self.output_projection["fc2"](F.gelu(hidden)).add_(residual)
        return result


class AFUNet(Network):
    """AFUNet.

    Args:
        multiple: The frames are padded to a multiple of this. The authors' test uses 128.
    """

    floats_per_pixel = 480
    max_untiled_pixels = 1024 * 1536  # Kalantari's scenes run untiled, as in the authors' test.

    def __init__(self, multiple: int = _WINDOW_SIZE) -> None:
        super().__init__()
        if type(multiple) is not int or not 0 < multiple <= 1024 or multiple % _WINDOW_SIZE:
            raise ValueError(f"multiple must be a multiple of {_WINDOW_SIZE} from 8 to 1024, got {multiple!r}")
        self.multiple = multiple
        self.conv1, self.conv2, self.conv3 = (build_conv(6, _WIDTH, padding_mode="reflect") for _ in range(3))
        self.norm = nn.LayerNorm(3 * _WIDTH)
        self.stages = nn.ModuleList(UnfoldingStage() for _ in range(_STAGE_COUNT))
        self.conv_skip = build_conv(_WIDTH, _WIDTH, padding_mode="reflect")
        self.out = build_conv(_WIDTH, 3, padding_mode="reflect")

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = rename_tensors(super().convert_state_dict(published), _PUBLISHED_NAMES)
        return {name: tensor for name, tensor in tensors.items() if not name.startswith("patch_embed_div3.")}

    def embed_frames(self, inputs: list[Tensor]) -> list[Tensor]:
        """Return the jointly normalized (B, H, W, 24) features of the three frames."""
        features = [conv(frame) for conv, frame in zip((self.conv1, self.conv2, self.conv3), inputs, strict=True)]
        return [part.contiguous() for part in self.norm(to_nhwc(torch.cat(features, 1))).chunk(3, -1)]

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        inputs = append_linear_channels(rescale_to_65536(frames), times, linear_first=True)
        dark, reference, bright = self.embed_frames(inputs)
        estimate = reference
        for stage in self.stages:
            assert isinstance(stage, UnfoldingStage)
            dark, bright = stage.align_features(estimate, dark, bright)
            estimate = stage(estimate, dark, reference, bright)
        logits = self.out(to_nchw(estimate) + self.conv_skip(self.conv2(inputs[1])))
        return torch.sigmoid(logits.to(frames.dtype))
