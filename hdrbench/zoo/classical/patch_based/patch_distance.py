"""PatchMatch's innermost step as a numba intrinsic, because numba does not vectorize a loop as short as a patch row."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

type Codes = NDArray[np.uint8]

_VECTOR_BYTES = 32  # One vector holds a patch row of up to 10 RGB pixels.
_EARLY_EXIT_ROW_COUNT = 3


class ImagePair(NamedTuple):
    """Two flattened RGB images of one size, padded so that a vector can be read at any pixel."""

    target: Codes
    source: Codes
    row_bytes: int
    patch_size: int


def build_image_pair(target: Codes, source: Codes, patch_size: int) -> ImagePair:
    """Prepare two (H, W, 3) images for `compute_patch_distance`. Raise ValueError unless the patch fits both."""
    max_patch_size = min(*target.shape[:2], _VECTOR_BYTES // 3)
    if target.shape != source.shape or not _EARLY_EXIT_ROW_COUNT <= patch_size <= max_patch_size:
        raise ValueError(f"cannot match patches of size {patch_size} between shapes {target.shape} and {source.shape}")
    padding = np.zeros(_VECTOR_BYTES, np.uint8)
    return ImagePair(np.append(target, padding), np.append(source, padding), 3 * target.shape[1], patch_size)


def _generate_patch_distance(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pair, row, column, match_row, match_column, limit = arguments
    target, source, row_bytes, patch_size = cgutils.unpack_tuple(builder, pair)
    index_type, int32 = row.type, cgutils.int32_t
    int8_vector, int16_vector, int32_vector = (ir.VectorType(ir.IntType(bits), _VECTOR_BYTES) for bits in (8, 16, 32))
    sum_vector = ir.VectorType(int32, _VECTOR_BYTES // 2)
    sum_lanes = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(int32, [sum_vector]), f"llvm.vector.reduce.add.v{sum_vector.count}i32"
    )
    first_lane = builder.insert_element(int16_vector(None), builder.trunc(patch_size, ir.IntType(16)), int32(0))
    patch_sizes = builder.shuffle_vector(first_lane, first_lane, int32_vector(None))
    is_in_patch = builder.icmp_signed("<", int16_vector([lane // 3 for lane in range(_VECTOR_BYTES)]), patch_sizes)

    def load_pixels(image: Any, row: Any, column: Any) -> Any:
        offset = builder.add(builder.mul(row, row_bytes), builder.mul(column, index_type(3)))
        address = builder.gep(context.make_array(signature.args[0][0])(context, builder, image).data, [offset])
        return builder.zext(builder.load(builder.bitcast(address, int8_vector.as_pointer()), align=1), int16_vector)

    sums = cgutils.alloca_once_value(builder, sum_vector(None))

    def add_rows(start: Any, stop: Any) -> Any:
        with cgutils.for_range(builder, stop, start) as loop:
            target_pixels = load_pixels(target, builder.add(row, loop.index), column)
            source_pixels = load_pixels(source, builder.add(match_row, loop.index), match_column)
            differences = builder.select(is_in_patch, builder.sub(target_pixels, source_pixels), int16_vector(None))
            widened = builder.sext(differences, int32_vector)
            squares = builder.mul(widened, widened)
            # LLVM turns this sum of adjacent squares into one multiply-add instruction.
            even, odd = (
                builder.shuffle_vector(squares, squares, sum_vector(list(range(parity, _VECTOR_BYTES, 2))))
                for parity in (0, 1)
            )
            builder.store(builder.add(builder.load(sums), builder.add(even, odd)), sums)
        return builder.zext(builder.call(sum_lanes, [builder.load(sums)]), index_type)

    distance = cgutils.alloca_once_value(builder, add_rows(index_type(0), index_type(_EARLY_EXIT_ROW_COUNT)))
    with builder.if_then(builder.icmp_signed("<", builder.load(distance), limit)):
        builder.store(add_rows(index_type(_EARLY_EXIT_ROW_COUNT), patch_size), distance)
    return builder.load(distance)


def _type_patch_distance(
    typing_context: Any, pair: Any, row: Any, column: Any, match_row: Any, match_column: Any, limit: Any
) -> Any:
    return types.intp(pair, *[types.intp] * 5), _generate_patch_distance


compute_patch_distance: Any = intrinsic(_type_patch_distance)
"""`(pair, row, column, match_row, match_column, limit)`, in compiled code only.

Return the sum of squared differences between a target patch and a source patch. If that is at least `limit`, the result
may be any value from `limit` up. Both patches must lie inside the images; nothing checks this.
"""
