"""Kernels for window attention. One gather replaces the rolls and the partition, and windows share their masks."""

import math
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from hdrbench.zoo.kernels.conditions import is_compiled_inference, is_cpu_inference, to_array
from hdrbench.zoo.layers.window_attention import MASKED_LOGIT, WindowAttention, WindowBlock

# This many tokens at a time pass through all steps of a block: to stay in a CPU's cache, or to bound a GPU's memory.
_CPU_CHUNK_TOKEN_COUNT, _GPU_CHUNK_TOKEN_COUNT = 2048, 2**18
# CUDA's fused attention requires a head size that is a multiple of this. Padding with zeros changes no result.
_CUDA_HEAD_MULTIPLE = 8


@dataclass(frozen=True)
class WindowLayout:
    """The pixels of a feature map in window order, grouped by the mask that their windows need.

    Attributes:
        order: The flat pixel index of each token.
        inverse: The token index of each pixel.
        group_lengths: The number of tokens in each group.
        group_masks: The logit offsets (queries, keys) of each group.
    """

    order: Tensor
    inverse: Tensor
    group_lengths: list[int]
    group_masks: list[Tensor]


@lru_cache(maxsize=24)
@torch.inference_mode(False)  # training may reuse a cached layout
def build_window_layout(shape: tuple[int, int, int], window: int, shift: int, device: torch.device) -> WindowLayout:
    """Lay out the windows of a feature map of `shape` (B, H, W), rolled up and left by `shift` pixels."""
    batch_size, height, width = shape
    pixels = torch.arange(math.prod(shape)).view(shape).roll((-shift, -shift), (1, 2))
    grid = pixels.view(batch_size, height // window, window, width // window, window).transpose(2, 3)
    unmasked = torch.zeros(window**2, window**2, dtype=torch.bool)
    groups = [(grid, unmasked)]
    if shift:  # only the last row and the last column of windows hold pixels that wrapped around
        is_wrapped = torch.arange(window) >= window - shift
        is_wrapped_row, is_wrapped_column = is_wrapped.repeat_interleave(window), is_wrapped.repeat(window)
        row_mask = is_wrapped_row[:, None] != is_wrapped_row
        column_mask = is_wrapped_column[:, None] != is_wrapped_column
        groups = [
            (grid[:, :-1, :-1], unmasked),
            (grid[:, :-1, -1], column_mask),
            (grid[:, -1, :-1], row_mask),
            (grid[:, -1, -1], row_mask | column_mask),
        ]
    groups = [(group, mask) for group, mask in groups if group.numel()]
    order = torch.cat([group.flatten() for group, _ in groups])
    inverse = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)))
    masks = [(mask * MASKED_LOGIT).to(device) for _, mask in groups]
    return WindowLayout(order.to(device), inverse.to(device), [group.numel() for group, _ in groups], masks)


def apply_attention(block: WindowBlock, x: Tensor) -> Tensor:
    """Implement `WindowBlock.apply_attention` on any device, with or without gradients."""
    layout = build_window_layout(tuple(x.shape[:3]), block.window, block.shift, x.device)
    position_bias = block.attn.compute_position_bias()
    biases = [(position_bias + mask).contiguous() for mask in layout.group_masks]
    tokens = x.flatten(0, 2)
    if torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type):
        ordered = _transform_windows(block, tokens.index_select(0, layout.order), layout.group_lengths, biases)
        return ordered.index_select(0, layout.inverse).view(x.shape)
    result = x.new_empty(tokens.shape)
    max_token_count = _CPU_CHUNK_TOKEN_COUNT if x.is_cpu else _GPU_CHUNK_TOKEN_COUNT
    chunk_length = max(max_token_count // block.window**2, 1) * block.window**2
    for group, bias in zip(layout.order.split(layout.group_lengths), biases, strict=True):
        for pixels in group.split(chunk_length):
            chunk = _transform_windows(block, tokens.index_select(0, pixels), [len(pixels)], [bias])
            if is_cpu_inference(x):
                result.numpy()[pixels.numpy()] = chunk.numpy()  # NumPy copies whole rows, which is faster
            else:
                result.index_copy_(0, pixels, chunk)
    return result.view(x.shape)


def _transform_windows(block: WindowBlock, tokens: Tensor, group_lengths: list[int], biases: list[Tensor]) -> Tensor:
    """Apply the block to `tokens` (N, C) in window order. Each group of tokens has its own logit offsets."""
    layer = block.attn
    windows = tokens.view(-1, layer.token_count, tokens.shape[1])
    groups = layer.qkv(block.norm1(windows)).split([length // layer.token_count for length in group_lengths])
    attended = [_compute_attention(layer, qkv, bias) for qkv, bias in zip(groups, biases, strict=True)]
    joined = torch.cat(attended) if len(attended) > 1 else attended[0]
    return block.transform_tokens(windows + layer.project_output(joined)).flatten(0, 1)


def _compute_attention(layer: WindowAttention, qkv: Tensor, bias: Tensor) -> Tensor:
    """Map `qkv` (windows, tokens, 3 C) and `bias` (heads, queries, keys) to (windows, tokens, C)."""
    heads = qkv.unflatten(2, (3, layer.head_count, -1))
    head_size = heads.shape[4]
    if is_compiled_inference(qkv) and head_size % 2 == 0:
        from hdrbench.zoo.kernels.loops.transformer import ATTENTION_LOOPS

        if attend_windows := ATTENTION_LOOPS.get(layer.token_count):
            result = qkv.new_empty(heads[:, :, 0].shape)
            attend_windows(to_array(heads), to_array(bias.mT), result.numpy())
            return result.flatten(2)
    if qkv.is_cuda and head_size % _CUDA_HEAD_MULTIPLE:
        heads = F.pad(heads, (0, -head_size % _CUDA_HEAD_MULTIPLE))
    query, key, value = heads.permute(2, 0, 3, 1, 4)
    bias, scale = bias[None].to(qkv.dtype), head_size**-0.5
    if bias.requires_grad and qkv.is_cpu:  # the fused CPU kernel has no gradient for a bias, and its fallback is slow
        result = torch.softmax((query * scale) @ key.mT + bias, -1) @ value
    else:
        result = F.scaled_dot_product_attention(query, key, value, bias, scale=scale)
    return result[..., :head_size].transpose(1, 2).flatten(2)
