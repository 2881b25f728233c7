"""A kernel for HDRFormer's feed-forward network, whose hidden features are weighted by a function of their mean."""

import torch
from torch import Tensor

from hdrbench.strips import split_rows
from hdrbench.zoo.hdrformer import LASwinBlock
from hdrbench.zoo.kernels.conditions import is_compiled_inference, to_array
from hdrbench.zoo.kernels.operators import apply_gelu, compute_linear
from hdrbench.zoo.layers.blocks import to_nchw, to_nhwc
from hdrbench.zoo.layers.strips import iterate_strips

_STRIP_PIXEL_COUNT = 2048


def apply_excited_feed_forward(block: LASwinBlock, x: Tensor) -> Tensor:
    """Implement `LASwinBlock.apply_feed_forward` in strips, with the excitation folded into the last layer."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type) or len(x) > 1:
        return LASwinBlock.apply_feed_forward(block, x)
    if is_compiled_inference(x):
        strips, feature_sum = _expand_with_compiled_loops(block, x[0])
    else:
        strips = [
            (rows, to_nhwc(strip)[0]) for rows, strip in iterate_strips(block.expand_features, to_nchw(x), halo_rows=1)
        ]
        feature_sum = torch.stack([strip.sum((0, 1)) for _, strip in strips]).sum(0)
    weight = block.reduce.weight * block.compute_excitation(feature_sum[None] / (x.shape[1] * x.shape[2]))
    result = torch.empty_like(x)
    for rows, strip in strips:
        torch.add(x[0, rows], compute_linear(strip, weight, block.reduce.bias), out=result[0, rows])
    return result


def _expand_with_compiled_loops(block: LASwinBlock, image: Tensor) -> tuple[list[tuple[slice, Tensor]], Tensor]:
    """Return the hidden features of `image` (H, W, C) as strips of rows, and their spatial sum (4 C)."""
    from hdrbench.zoo.kernels.loops.transformer import apply_depthwise_gelu

    height, width = image.shape[:2]
    weight = to_array(block.depthwise.weight[:, 0].permute(1, 2, 0))
    bias = to_array(block.depthwise.get_parameter("bias"))
    row_sums = image.new_zeros(height, len(bias))
    expanded, next_row, strips = image.new_empty(0, width, len(bias)), 0, []
    for rows, padded_rows, inner_rows in split_rows(height, _STRIP_PIXEL_COUNT // width, 1):
        shared_rows = expanded[len(expanded) - (next_row - padded_rows.start) :]  # from the previous strip
        new_rows = image[next_row : padded_rows.stop]
        expanded = torch.cat([shared_rows, apply_gelu(block.expand(block.norm2(new_rows)))])
        next_row += len(new_rows)
        strip = image.new_empty(rows.stop - rows.start, width, len(bias))
        apply_depthwise_gelu(expanded.numpy(), weight, bias, inner_rows.start, strip.numpy(), row_sums[rows].numpy())
        strips.append((rows, strip))
    return strips, row_sums.sum(0)
