"""The tile transforms of Winograd's algorithm. The last axis of each array is contiguous and has at least 8 channels.

Tiles are numbered by image, tile row and tile column. An image may be a ring buffer that holds fewer rows than
`height`: row `r` is stored at `r` modulo the number of stored rows.
"""

import numpy as np

from hdrbench.compilation import compile_for_signature, compile_inline
from hdrbench.zoo.kernels import winograd_tiles
from hdrbench.zoo.kernels.conditions import LANE_COUNT
from hdrbench.zoo.kernels.loops.vectors import (
    Array,
    broadcast,
    load,
    maximum,
    store,
)
from hdrbench.zoo.kernels.winograd_tiles import INPUT_TILE, INPUT_TRANSFORM, OUTPUT_TILE, OUTPUT_TRANSFORM

_count_tiles = compile_inline(winograd_tiles.count_tiles)


@compile_inline
def _locate_tile(tile: int, height: int, width: int, dilation: int) -> tuple[int, int, int]:
    """Return the image index of `tile`, and the row and the column of its first output pixel."""
    stacked_row, column = divmod(tile, _count_tiles(width, dilation))
    index, row = divmod(stacked_row, _count_tiles(height, dilation))
    span = OUTPUT_TILE * dilation
    return index, row // dilation * span + row % dilation, column // dilation * span + column % dilation


@compile_inline
def _transform_columns(matrix: Array, row_count: int, source: Array, destination: Array) -> None:
    """Write `matrix @ source[:, column]` to `destination[column]`. Two such passes transform both axes."""
    channel_count = source.shape[2]
    for column in range(source.shape[1]):
        for start in range(0, channel_count, LANE_COUNT):
            channel = min(start, channel_count - LANE_COUNT)
            values = (
                load(source, (0, column, channel), LANE_COUNT),
                load(source, (1, column, channel), LANE_COUNT),
                load(source, (2, column, channel), LANE_COUNT),
                load(source, (3, column, channel), LANE_COUNT),
                load(source, (4, column, channel), LANE_COUNT),
                load(source, (5, column, channel), LANE_COUNT),
            )
            for row in range(row_count):
                total = broadcast(-0.0, LANE_COUNT)
                for term in range(INPUT_TILE):
                    if matrix[row, term]:  # the compiler unrolls these loops and drops the zeros
                        total += matrix[row, term] * values[term]
                store(destination, (column, row, channel), total)


@compile_for_signature("void(f4[:, :, :, :], i8, i8, i8, f4[:, :, :, :])")
def transform_input_tiles(images: Array, height: int, dilation: int, first_tile: int, coefficients: Array) -> None:
    """Write the transforms of consecutive tiles of `images` (B, rows, W, C) to `coefficients` (6, 6, tiles, C)."""
    _, stored_row_count, width, channel_count = images.shape
    pixels = np.empty((INPUT_TILE, INPUT_TILE, channel_count), np.float32)
    partial = np.empty((INPUT_TILE, INPUT_TILE, channel_count), np.float32)
    for tile in range(coefficients.shape[2]):
        index, top, left = _locate_tile(first_tile + tile, height, width, dilation)
        for tile_row in range(INPUT_TILE):
            row = top + (tile_row - 1) * dilation
            stored_row = row % stored_row_count
            for tile_column in range(INPUT_TILE):
                column = left + (tile_column - 1) * dilation
                is_inside = 0 <= row < height and 0 <= column < width
                for start in range(0, channel_count, LANE_COUNT):
                    channel = min(start, channel_count - LANE_COUNT)
                    value = broadcast(0, LANE_COUNT)
                    if is_inside:
                        value = load(images, (index, stored_row, column, channel), LANE_COUNT)
                    store(pixels, (tile_row, tile_column, channel), value)
        _transform_columns(INPUT_TRANSFORM, INPUT_TILE, pixels, partial)
        _transform_columns(INPUT_TRANSFORM, INPUT_TILE, partial, coefficients[:, :, tile])


@compile_for_signature("void(f4[:, :, :, ::1], f4[::1], f4, i8, i8, i8, f4[:, :, :, :])")
def transform_output_tiles(
    products: Array, bias: Array, minimum: float, height: int, dilation: int, first_tile: int, images: Array
) -> None:
    """Transform `products` (6, 6, tiles, C) to tiles of `images` (B, rows, W, C), add `bias`, clamp at `minimum`."""
    _, stored_row_count, width, channel_count = images.shape
    partial = np.empty((INPUT_TILE, OUTPUT_TILE, channel_count), np.float32)
    pixels = np.empty((OUTPUT_TILE, OUTPUT_TILE, channel_count), np.float32)
    for tile in range(products.shape[2]):
        _transform_columns(OUTPUT_TRANSFORM, OUTPUT_TILE, products[:, :, tile], partial)
        _transform_columns(OUTPUT_TRANSFORM, OUTPUT_TILE, partial, pixels)
        index, top, left = _locate_tile(first_tile + tile, height, width, dilation)
        for tile_row in range(OUTPUT_TILE):
            row = top + tile_row * dilation
            stored_row = row % stored_row_count
            for tile_column in range(OUTPUT_TILE):
                column = left + tile_column * dilation
                if row >= height or column >= width:
                    break
                for start in range(0, channel_count, LANE_COUNT):
                    channel = min(start, channel_count - LANE_COUNT)
                    value = load(pixels, (tile_row, tile_column, channel), LANE_COUNT)
                    value += load(bias, (channel,), LANE_COUNT)
                    store(images, (index, stored_row, column, channel), maximum(value, minimum))
