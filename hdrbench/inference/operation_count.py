"""Counting a model's multiply-accumulates (MACs) in convolutions, matrix products and attention.

The count describes the plain layers on an untiled image. It leaves out pointwise steps, resampling and optical flow.
"""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from hdrbench.inference.model import Model, get_example_frame_count
from hdrbench.inference.onnx_network import ExportedNetwork
from hdrbench.inference.tiling import pad_to_multiple
from hdrbench.zoo.network import Network

_EXECUTED_SIZE = (128, 128)  # for a model that has to compute real values


def count_macs_per_pixel(model: Model, size: tuple[int, int]) -> float | None:
    """Return the MACs per pixel for an image of `size` (height, width); None if there are none or the model fails.

    A network is traced on torch's meta device, which computes only shapes. A model that needs real values, such as a
    user's object with a `predict` method, is run once at 128x128 instead.
    """
    frame_count = get_example_frame_count(model.frames)
    network = model.network
    if isinstance(network, ExportedNetwork):
        return network.metadata.macs_per_pixel
    if network is not None:
        with suppress(Exception):  # a user's module can depend on values or devices in any way
            return _count_network_macs(_copy_to_meta_device(network), frame_count, size)
    with suppress(Exception):  # a failure is reported when the model runs on a scene
        if network is not None and network.supports_fast_kernels:  # those would hide operations from the counter
            return _count_network_macs(copy.deepcopy(network), frame_count, _EXECUTED_SIZE)
        frames = np.random.default_rng(0).random((frame_count, *_EXECUTED_SIZE, 3), np.float32)
        return _count_call_macs(lambda: model.predict(frames, 4.0 ** np.arange(frame_count)), _EXECUTED_SIZE)
    return None


def _copy_to_meta_device(network: Network) -> Network:
    replacements: dict[int, Any] = {id(buffer): buffer.to("meta") for buffer in network.buffers()}
    replacements |= {id(weight): nn.Parameter(weight.to("meta"), False) for weight in network.parameters()}
    return copy.deepcopy(network, replacements)


def _count_network_macs(network: Network, frame_count: int, size: tuple[int, int]) -> float | None:
    device = next(network.parameters()).device
    frames, times = (
        torch.full((1, frame_count, 3, *size), 0.5, device=device),
        torch.ones(1, frame_count, device=device),
    )
    with torch.no_grad():
        padded = pad_to_multiple(network.preprocess(frames), network.multiple, network.minimum_side)
        return _count_call_macs(lambda: network.eval()(padded, times), size)


def _count_attention_flops(
    query_shape: torch.Size, key_shape: torch.Size, value_shape: torch.Size, *_: Any, **__: Any
) -> int:
    return 2 * math.prod(query_shape[:-1]) * key_shape[-2] * (query_shape[-1] + value_shape[-1])


def _count_call_macs(call: Callable[[], object], size: tuple[int, int]) -> float | None:
    # torch's counter has a formula for each fused attention except the CPU's.
    formulas = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _count_attention_flops}
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        call()
    return counter.get_total_flops() / 2 / math.prod(size) or None
