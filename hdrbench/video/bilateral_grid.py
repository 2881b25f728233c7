"""A bilateral grid: values on a coarse lattice over an image's rows, columns and luma."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from hdrbench.compilation import compile_loop
from hdrbench.images.colour import LUMINANCE_WEIGHTS, compute_luminance
from hdrbench.images.types import Image

GRID_SHAPE = ROW_COUNT, COLUMN_COUNT, LEVEL_COUNT = 12, 16, 32
LEVEL_LUMAS = np.linspace(0, 1, LEVEL_COUNT, dtype=np.float32)
_SMOOTHING_SIGMA = 0.5  # in nodes
_PRIOR_WEIGHT = 0.2  # The weight of a 0 that every node averages in, so that one without samples gets 0.
_MIN_SAMPLES_PER_LEVEL = 8


def find_nearest_nodes(frame: Image) -> NDArray[np.intp]:
    """Return the flat index of the nearest node for each pixel of a display-encoded `frame` (H, W, 3)."""
    rows = np.linspace(0, ROW_COUNT - 1, frame.shape[0])[:, None]
    columns = np.linspace(0, COLUMN_COUNT - 1, frame.shape[1])
    levels = compute_luminance(frame) * (LEVEL_COUNT - 1)
    indices = tuple(np.rint(positions).astype(np.intp) for positions in (rows, columns, levels))
    return np.asarray(np.ravel_multi_index(indices, GRID_SHAPE, mode="clip"))


def compute_level_medians(values: Image, nodes: NDArray[np.intp]) -> Image:
    """Return the median of `values` (N) at each luma level. Levels with too few samples are interpolated."""
    levels = (nodes % LEVEL_COUNT).astype(np.uint8)
    populated = np.flatnonzero(np.bincount(levels) >= _MIN_SAMPLES_PER_LEVEL)
    if not populated.size:
        return np.zeros(LEVEL_COUNT, np.float32)
    medians = [np.median(values[levels == level]) for level in populated]
    return np.asarray(np.interp(np.arange(LEVEL_COUNT), populated, medians), np.float32)


def compute_local_means(values: Image, nodes: NDArray[np.intp]) -> Image:
    """Return the grid of the weighted means of `values` (N) around each node."""
    sums, counts = (
        gaussian_filter(
            np.bincount(nodes, weights, np.prod(GRID_SHAPE)).reshape(GRID_SHAPE), _SMOOTHING_SIGMA, output=float
        )
        for weights in (values, None)
    )
    return np.asarray(sums / (counts + _PRIOR_WEIGHT), np.float32)


def apply_gain_grid(image: Image, frame: Image, gains: Image) -> Image:
    """Multiply `image` (H, W, 3) by `gains`, interpolated at the position and luma of each pixel of `frame`.

    Negative values become 0.
    """
    result = np.empty(image.shape, np.float32)
    image_rows, frame_rows = (
        np.ascontiguousarray(array, np.float32).reshape(len(image), -1) for array in (image, frame)
    )
    _multiply_rows(image_rows, frame_rows, np.ascontiguousarray(gains, np.float32), result.reshape(len(image), -1))
    return result


@compile_loop
def _split_position(position: np.float32, node_count: int) -> tuple[np.uint64, np.float32]:
    """Return the node before `position`, and the weight of the node after it."""
    index = min(max(int(position), 0), node_count - 2)
    return np.uint64(index), np.float32(position - np.float32(index))


@compile_loop
def _multiply_rows(image: Image, frame: Image, gains: Image, result: Image) -> None:
    """Implement `apply_gain_grid` on images of shape (H, 3 W)."""
    height, width = len(image), image.shape[1] // 3
    row_step, column_step = (ROW_COUNT - 1) / max(height - 1, 1), np.float32((COLUMN_COUNT - 1) / max(width - 1, 1))
    red_weight, green_weight, blue_weight = LUMINANCE_WEIGHTS * np.float32(LEVEL_COUNT - 1)
    one = np.uint64(1)
    for row in range(height):
        top, down = _split_position(np.float32(row * row_step), ROW_COUNT)
        plane = gains[top] + down * (gains[top + one] - gains[top])
        codes, pixels, scaled = frame[row], image[row], result[row]
        for column in range(width):
            red, green, blue = np.uint64(3 * column), np.uint64(3 * column + 1), np.uint64(3 * column + 2)
            luma = red_weight * codes[red] + green_weight * codes[green] + blue_weight * codes[blue]
            level, brighter = _split_position(luma, LEVEL_COUNT)
            left, across = _split_position(np.float32(column) * column_step, COLUMN_COUNT)
            right, next_level = left + one, level + one
            left_gain = plane[left, level] + brighter * (plane[left, next_level] - plane[left, level])
            right_gain = plane[right, level] + brighter * (plane[right, next_level] - plane[right, level])
            gain = left_gain + across * (right_gain - left_gain)
            for channel in (red, green, blue):
                scaled[channel] = max(pixels[channel] * gain, np.float32(0))
