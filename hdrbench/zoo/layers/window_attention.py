"""Shifted-window attention (Liu et al., Swin Transformer, 2021). Feature maps are (B, H, W, C)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hdrbench.zoo.layers.blocks import Mlp, PaddingMode, build_conv, to_nchw, to_nhwc
from hdrbench.zoo.network import BlockStack

MASKED_LOGIT = -100.0


def partition_windows(x: Tensor, window: int) -> Tensor:
    """Split (B, H, W, C) into square windows of side `window`, as (window count, window^2, C)."""
    batch_size, height, width, channel_count = x.shape
    grid = x.reshape(batch_size, height // window, window, width // window, window, channel_count)
    return grid.transpose(2, 3).reshape(-1, window**2, channel_count)


def merge_windows(windows: Tensor, shape: Sequence[int]) -> Tensor:
    """Invert `partition_windows`, for a feature map of `shape` (B, H, W, C)."""
    batch_size, height, width, channel_count = shape
    window = round(windows.shape[1] ** 0.5)
    grid = windows.reshape(batch_size, height // window, width // window, window, window, channel_count)
    return grid.transpose(2, 3).reshape(batch_size, height, width, channel_count)


def build_relative_position_index(window: int) -> Tensor:
    """Return the row of Swin's bias table for each pair of tokens in a window, as (window^2, window^2)."""
    token = torch.arange(window**2)
    table_offset = token // window * (2 * window - 1) + token % window
    return table_offset[:, None] - table_offset + table_offset[-1]


def build_shift_mask(x: Tensor, window: int, shift: int) -> Tensor:
    """Return the logit offsets (window count, 1, window^2, window^2) for the windows of a rolled `x` (B, H, W, C).

    They keep the pixels that wrapped around an edge of the image apart from their new neighbours.
    """
    batch_size, height, width, _ = x.shape
    is_wrapped_row = torch.arange(height, device=x.device) >= height - shift
    is_wrapped_column = torch.arange(width, device=x.device) >= width - shift
    regions = 2 * is_wrapped_row.long()[:, None] + is_wrapped_column.long()
    token_regions = partition_windows(regions[None, :, :, None], window)
    is_masked = token_regions != token_regions.transpose(1, 2)
    return (is_masked.to(x.dtype) * MASKED_LOGIT).repeat(batch_size, 1, 1)[:, None]


class WindowAttention(nn.Module):
    """Multi-head self-attention within each window.

    With `relative`, a learned bias for each relative position is added to the logits. Otherwise a learned vector for
    each position in the window is added to the result.
    """

    relative_position_index: Tensor

    def __init__(self, width: int, head_count: int, window: int, *, relative: bool = True) -> None:
        super().__init__()
        self.head_count, self.token_count, self.relative = head_count, window**2, relative
        if relative:
            table = nn.init.trunc_normal_(torch.empty((2 * window - 1) ** 2, head_count), std=0.02)
            self.relative_position_bias_table = nn.Parameter(table)
            self.register_buffer("relative_position_index", build_relative_position_index(window), persistent=False)
        else:
            self.position = nn.Parameter(torch.zeros(self.token_count, width))
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def compute_position_bias(self) -> Tensor:
        """Return the logit offsets (heads, queries, keys)."""
        if self.relative:
            return self.relative_position_bias_table.T[:, self.relative_position_index]
        return self.position.new_zeros(self.head_count, self.token_count, self.token_count)

    def project_output(self, attended: Tensor) -> Tensor:
        """Map the concatenated heads (windows, tokens, C) to the layer's result."""
        result: Tensor = self.proj(attended)
        return result if self.relative else result + self.position

    def forward(self, windows: Tensor, mask: Tensor | None = None) -> Tensor:
        """Map (windows, tokens, C) to the same shape. `mask` is from `build_shift_mask`."""
        query, key, value = self.qkv(windows).unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4).unbind()
        logits = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3) + self.compute_position_bias()
        attention = F.softmax(logits if mask is None else logits + mask, dim=-1)
        return self.project_output((attention @ value).transpose(1, 2).flatten(2))


class WindowBlock(nn.Module):
    """Pre-norm window attention with a residual connection. Subclasses add their feed-forward part."""

    def __init__(self, width: int, head_count: int, window: int, *, shifted: bool, relative: bool = True) -> None:
        super().__init__()
        self.window, self.shift = window, window // 2 if shifted else 0
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = WindowAttention(width, head_count, window, relative=relative)

    def transform_tokens(self, x: Tensor) -> Tensor:
        """Apply the steps that follow attention and treat each token on its own."""
        return x

    def apply_attention(self, x: Tensor) -> Tensor:
        """Return `transform_tokens(x + attention(norm1(x)))`."""
        normalized, mask = self.norm1(x), None
        if self.shift:
            normalized = normalized.roll((-self.shift, -self.shift), (1, 2))
            mask = build_shift_mask(x, self.window, self.shift)
        attended = merge_windows(self.attn(partition_windows(normalized, self.window), mask), x.shape)
        if self.shift:
            attended = attended.roll((self.shift, self.shift), (1, 2))
        return self.transform_tokens(x + attended)


class SwinBlock(WindowBlock):
    """Attention in 8x8 windows, then an MLP of twice the width."""

    branch_ends: tuple[str, ...] = ("attn.proj", "mlp.fc2")

    def __init__(self, width: int = 60, head_count: int = 6, *, shifted: bool) -> None:
        super().__init__(width, head_count, 8, shifted=shifted)
        self.mlp = Mlp(width, 2 * width)

    def transform_tokens(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.mlp(self.norm2(x))
        return result

    def forward(self, x: Tensor) -> Tensor:
        return self.apply_attention(x)


class SwinGroup(nn.Module):
    """Swin blocks and a 3x3 convolution inside a residual connection: SwinIR's RSTB."""

    def __init__(
        self, width: int = 60, head_count: int = 6, depth: int = 6, padding_mode: PaddingMode = "zeros"
    ) -> None:
        super().__init__()
        blocks = (SwinBlock(width, head_count, shifted=index % 2 == 1) for index in range(depth))
        self.residual_group = nn.ModuleDict({"blocks": BlockStack(*blocks)})
        self.conv = build_conv(width, width, padding_mode=padding_mode)

    def forward(self, x: Tensor) -> Tensor:
        return x + to_nhwc(self.conv(to_nchw(self.residual_group["blocks"](x))))
