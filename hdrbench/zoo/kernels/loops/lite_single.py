"""The pixel loop of `lite-single`."""

import numpy as np

from hdrbench.compilation import compile_for_signature, compile_inline
from hdrbench.zoo.kernels.loops.vectors import Array


@compile_inline
def _look_up_row(table: Array, values: Array, result: Array) -> None:
    last_index = np.float32(len(table) - 1)
    for index in range(len(values)):
        position = min(max(np.float32(0), values[index] * last_index + np.float32(0.5)), last_index)
        result[index] = table[np.uint32(position)]


@compile_inline
def _find_neighbours(index: int, output_length: int, input_length: int) -> tuple[int, int, float]:
    """Return the two samples between which bilinear upsampling interpolates at `index`, and the second's weight."""
    position = max((index + 0.5) * (input_length / output_length) - 0.5, 0.0)
    first = int(position)
    return first, min(first + 1, input_length - 1), position - first


@compile_for_signature("void(f4[:, :, ::1], f4[::1], f4[::1], f4[:, :, ::1], f4[::1], f4, f4[:, :, ::1])")
def render_image(
    codes: Array,
    linear_table: Array,
    gain_table: Array,
    highlight_gain: Array,
    luminance_weights: Array,
    highlight_threshold: np.float32,
    result: Array,
) -> None:
    """Write the linear RGB of `codes` (H, W, 3) to `result`. `highlight_gain` (h, w, 3) is upsampled where needed."""
    height, width, _ = codes.shape
    red_weight, green_weight, blue_weight = luminance_weights[0], luminance_weights[1], luminance_weights[2]
    linear, luminance_roots = np.empty(3 * width, np.float32), np.empty(width, np.float32)
    gains = np.empty(width, np.float32)
    for row in range(height):
        _look_up_row(linear_table, codes[row].reshape(-1), linear)
        for column in range(width):
            red, green, blue = linear[3 * column], linear[3 * column + 1], linear[3 * column + 2]
            luminance_roots[column] = np.sqrt(red * red_weight + green * green_weight + blue * blue_weight)
        _look_up_row(gain_table, luminance_roots, gains)

        top, bottom, bottom_weight = _find_neighbours(row, height, len(highlight_gain))
        row_gain = highlight_gain[top] + np.float32(bottom_weight) * (highlight_gain[bottom] - highlight_gain[top])
        for column in range(width):
            for channel in range(3):
                value = linear[3 * column + channel]
                if value > highlight_threshold:
                    left, right, right_weight = _find_neighbours(column, width, len(row_gain))
                    gain = row_gain[left, channel] + right_weight * (row_gain[right, channel] - row_gain[left, channel])
                    value += np.float32((value - highlight_threshold) * gain)
                result[row, column, channel] = value * gains[column]
