"""The steps of transformer blocks other than their linear layers. Arrays are C-contiguous."""

import math
from collections.abc import Callable

import numpy as np

from hdrbench.compilation import compile_for_signature, compile_inline
from hdrbench.zoo.kernels.conditions import LANE_COUNT
from hdrbench.zoo.kernels.loops.vectors import (
    Array,
    Vector,
    broadcast,
    compute_exp2,
    load,
    maximum,
    store,
    sum_lanes,
)

GELU_LANE_COUNT = 4 * LANE_COUNT  # independent registers hide the latency of its long chain of operations
_MAX_QUERY_LANE_COUNT = 4 * LANE_COUNT  # two such sums fill half of the registers
_LOG2_E = 1 / math.log(2)
# Abramowitz and Stegun's formula 7.1.26 for erfc, within 1.5e-7, scaled to the tail of the normal distribution.
_TAIL_SLOPE = 0.3275911 / math.sqrt(2)
_TAIL_COEFFICIENTS = tuple(value / 2 for value in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592))


@compile_for_signature("void(f4[:, ::1], f4[::1], f4[::1], f4, f4[:, ::1])")
def normalize_rows(rows: Array, weight: Array, bias: Array, epsilon: float, result: Array) -> None:
    """Write the layer normalization of `rows` (N, C) to `result`. C is at least `LANE_COUNT`."""
    row_count, width = rows.shape
    last_start = width - LANE_COUNT
    lane_mask = np.empty(LANE_COUNT, np.float32)  # the last vector may overlap the one before it
    for lane in range(LANE_COUNT):
        lane_mask[lane] = lane >= -width % LANE_COUNT
    is_new_lane, inverse_width = load(lane_mask, (0,), LANE_COUNT), np.float32(1 / width)
    means, gains = np.empty(row_count, np.float32), np.empty(row_count, np.float32)
    # Separate passes let the processor overlap the sums of consecutive rows.
    for row in range(row_count):
        total = load(rows, (row, last_start), LANE_COUNT) * is_new_lane
        for column in range(0, last_start, LANE_COUNT):
            total += load(rows, (row, column), LANE_COUNT)
        means[row] = sum_lanes(total) * inverse_width
    for row in range(row_count):
        deviation = (load(rows, (row, last_start), LANE_COUNT) - means[row]) * is_new_lane
        total = deviation * deviation
        for column in range(0, last_start, LANE_COUNT):
            deviation = load(rows, (row, column), LANE_COUNT) - means[row]
            total += deviation * deviation
        gains[row] = np.float32(1) / np.sqrt(sum_lanes(total) * inverse_width + epsilon)
    for row in range(row_count):
        for start in range(0, width, LANE_COUNT):
            column = min(start, last_start)
            normalized = (load(rows, (row, column), LANE_COUNT) - means[row]) * gains[row]
            scaled = normalized * load(weight, (column,), LANE_COUNT) + load(bias, (column,), LANE_COUNT)
            store(result, (row, column), scaled)


@compile_inline
def _compute_gelu(x: Vector) -> Vector:
    magnitude = maximum(x, 0 - x)
    ratio = 1 / (1 + _TAIL_SLOPE * magnitude)
    series = ratio * _TAIL_COEFFICIENTS[0]
    for index in range(1, len(_TAIL_COEFFICIENTS)):
        series = (series + _TAIL_COEFFICIENTS[index]) * ratio
    return maximum(x, 0) - magnitude * series * compute_exp2(x * x * (-_LOG2_E / 2))


@compile_for_signature("void(f4[::1])")
def apply_gelu(values: Array) -> None:
    """Apply GELU in place. The number of `values` is a multiple of `GELU_LANE_COUNT`."""
    for start in range(0, len(values), GELU_LANE_COUNT):
        store(values, (start,), _compute_gelu(load(values, (start,), GELU_LANE_COUNT)))


@compile_for_signature("void(f4[:, :, ::1], f4[:, :, ::1], f4[::1], i8, f4[:, :, ::1], f4[:, ::1])")
def apply_depthwise_gelu(image: Array, weight: Array, bias: Array, first_row: int, result: Array, sums: Array) -> None:
    """Write GELU of a zero-padded depthwise convolution to `result` (rows, W, C), and its row sums to `sums` (rows, C).

    Args:
        image: (H, W, C), where C is a multiple of `GELU_LANE_COUNT`.
        weight: (3, 3, C).
        bias: (C).
        first_row: The row of `image` that `result[0]` belongs to.
        result: The output.
        sums: The output, which holds zeros at first.
    """
    height, width, channel_count = image.shape
    for row in range(len(result)):
        top = first_row + row - 1
        for column in range(width):
            for channel in range(0, channel_count, GELU_LANE_COUNT):
                total = load(bias, (channel,), GELU_LANE_COUNT)
                for tap_row in range(3):
                    for tap_column in range(3):
                        if 0 <= top + tap_row < height and 0 <= column + tap_column - 1 < width:
                            value = load(image, (top + tap_row, column + tap_column - 1, channel), GELU_LANE_COUNT)
                            total += value * load(weight, (tap_row, tap_column, channel), GELU_LANE_COUNT)
                activation = _compute_gelu(total)
                store(result, (row, column, channel), activation)
                store(sums, (row, channel), load(sums, (row, channel), GELU_LANE_COUNT) + activation)


def _compile_attention(token_count: int) -> Callable[[Array, Array, Array], None]:
    """Compile softmax attention for one window size. The lanes of a vector are queries, so none is reduced.

    The result takes `qkv` (windows, tokens, 3, heads, head size), the logit offsets (heads, keys, queries) and the
    output (windows, tokens, heads, head size). The head size is even: two sums at a time share each load.
    """
    lane_count = min(token_count, _MAX_QUERY_LANE_COUNT)

    @compile_for_signature("void(f4[:, :, :, :, ::1], f4[:, :, ::1], f4[:, :, :, ::1])")
    def attend_windows(qkv: Array, bias: Array, result: Array) -> None:
        window_count, _, _, head_count, head_size = qkv.shape
        scale = np.float32(head_size**-0.5)
        features = np.empty((head_size, lane_count), np.float32)
        weights = np.empty((token_count, lane_count), np.float32)
        for window, head, query_block in np.ndindex(window_count, head_count, token_count // lane_count):
            first_query = query_block * lane_count
            for feature in range(head_size):
                for lane in range(lane_count):
                    features[feature, lane] = qkv[window, np.uint64(first_query + lane), 0, head, feature] * scale
            maxima = broadcast(-np.inf, lane_count)
            for key in range(0, token_count, 2):
                first = load(bias, (head, key, first_query), lane_count)
                second = load(bias, (head, key + 1, first_query), lane_count)
                for feature in range(head_size):
                    queries = load(features, (feature, 0), lane_count)
                    first += queries * qkv[window, key, 1, head, feature]
                    second += queries * qkv[window, key + 1, 1, head, feature]
                store(weights, (key, 0), first)
                store(weights, (key + 1, 0), second)
                maxima = maximum(maximum(first, second), maxima)
            totals = broadcast(0, lane_count)
            for key in range(token_count):
                exponentials = compute_exp2((load(weights, (key, 0), lane_count) - maxima) * _LOG2_E)
                store(weights, (key, 0), exponentials)
                totals += exponentials
            gains = 1 / totals
            for feature in range(0, head_size, 2):
                first = second = broadcast(0, lane_count)
                for key in range(token_count):
                    exponentials = load(weights, (key, 0), lane_count)
                    first += exponentials * qkv[window, key, 2, head, np.uint64(feature)]
                    second += exponentials * qkv[window, key, 2, head, np.uint64(feature + 1)]
                store(features, (feature, 0), first * gains)
                store(features, (feature + 1, 0), second * gains)
            for feature in range(head_size):
                for lane in range(lane_count):
                    result[window, np.uint64(first_query + lane), head, feature] = features[feature, lane]

    return attend_windows


ATTENTION_LOOPS = {token_count: _compile_attention(token_count) for token_count in (16, 64)}
"""The compiled attention for each number of tokens per window that a network of the zoo has."""
