"""The full-resolution steps of `lite-single` as one pass over the pixels."""

import numpy as np
import torch
from torch import Tensor

from hdrbench.zoo.kernels.conditions import is_cpu_inference, to_array
from hdrbench.zoo.layers.blocks import to_nchw, to_nhwc
from hdrbench.zoo.lite_single import HIGHLIGHT_THRESHOLD, LiteSingle


def render_with_tables(
    network: LiteSingle, image: Tensor, linear_table: Tensor, gain_table: Tensor, highlight_gain: Tensor
) -> Tensor:
    """Implement `LiteSingle.render_with_tables` without full-size intermediate tensors."""
    if not is_cpu_inference(image):
        return LiteSingle.render_with_tables(network, image, linear_table, gain_table, highlight_gain)
    from hdrbench.zoo.kernels.loops.lite_single import render_image

    result = torch.empty(to_nhwc(image).shape)
    weights, threshold = to_array(network.luminance_weights), np.float32(HIGHLIGHT_THRESHOLD)
    inputs = (to_array(tensor) for tensor in (to_nhwc(image), linear_table, gain_table, to_nhwc(highlight_gain)))
    for codes, linear_entries, gain_entries, highlights, output in zip(*inputs, result.numpy(), strict=True):
        render_image(codes, linear_entries, gain_entries, highlights, weights, threshold, output)
    return to_nchw(result)
