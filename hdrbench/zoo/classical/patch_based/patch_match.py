"""PatchMatch (Barnes et al., ACM TOG 2009): a randomized search for each patch's nearest neighbour in another image.

A patch is indexed by its top-left pixel and lies entirely inside the image. A field holds, for each patch of the
target, the (row, column) offset of its match in the source. Distances are sums of squared differences of 8-bit RGB.
"""

import numpy as np
from numpy.typing import NDArray

from hdrbench.compilation import compile_inline, compile_loop
from hdrbench.images.types import Image
from hdrbench.zoo.classical.patch_based.patch_distance import Codes, ImagePair, build_image_pair, compute_patch_distance

type Field = NDArray[np.int32]
type Distances = NDArray[np.int32]
type Mask = NDArray[np.bool_]

_SWEEP_COUNT, _REFINEMENT_SWEEP_COUNT = 5, 2
_MAX_DISTANCE = np.iinfo(np.int32).max
_LCG_MULTIPLIER, _LCG_INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's MMIX generator
_RANDOM_BITS = 24


def quantize_image(image: Image) -> Codes:
    """Clamp `image` to [0, 1] and truncate it to 8 bits, such that k / 255 gives k."""
    return np.asarray(np.clip(image * 255 + 1e-4, 0, 255), np.uint8)


def search_field(
    target: Codes,
    source: Codes,
    patch_size: int,
    rng: np.random.Generator,
    *,
    previous: Field | None = None,
    is_active: Mask | None = None,
    radius: int | None = None,
    max_offset: int | None = None,
) -> tuple[Field, Distances]:
    """Find a similar patch in `source` for each patch of `target`.

    Args:
        target: (H, W, 3) codes.
        source: Codes of the same shape.
        patch_size: The side of a patch, at most 10.
        rng: The source of the search's seeds.
        previous: An earlier field. The search still starts at random, and then keeps the better of the two matches.
        is_active: Which patches to search for; all by default. The others get an offset and a distance of 0.
        radius: The largest radius of the random search; the longer side by default.
        max_offset: The largest offset along each axis; unlimited by default.

    Returns:
        The field (H - patch_size + 1, W - patch_size + 1, 2) and the distance of each match.
    """
    pair = build_image_pair(target, source, patch_size)
    shape = target.shape[0] - patch_size + 1, target.shape[1] - patch_size + 1
    is_active = np.ones(shape, bool) if is_active is None else is_active
    radius, max_offset = (max(target.shape[:2]) if value is None else value for value in (radius, max_offset))
    field, distances = np.zeros((*shape, 2), np.int32), np.zeros(shape, np.int32)

    def draw_seed() -> int:
        return int(rng.integers(2**63))

    _initialize_randomly(pair, is_active, field, distances, max_offset, draw_seed())
    for index in range(_SWEEP_COUNT):
        _sweep(pair, is_active, field, distances, max_offset, radius, (-1) ** index, draw_seed())
    if previous is not None:
        _keep_better_matches(pair, is_active, field, distances, clamp_field(previous))
        for index in range(_REFINEMENT_SWEEP_COUNT):
            _sweep(pair, is_active, field, distances, max_offset, 1, (-1) ** index, draw_seed())
    return field, distances


def compute_distances(target: Codes, source: Codes, patch_size: int, field: Field) -> Distances:
    """Return the distance of each patch of `target` to the patch of `source` that `field` assigns to it."""
    distances = np.full(field.shape[:2], _MAX_DISTANCE, np.int32)
    pair, is_active = build_image_pair(target, source, patch_size), np.ones(distances.shape, bool)
    _keep_better_matches(pair, is_active, np.empty(field.shape, np.int32), distances, clamp_field(field))
    return distances


def clamp_field(field: Field) -> Field:
    """Return a copy of `field` in which every match is a valid patch."""
    clamped = np.empty(field.shape, np.int32)
    rows, columns = (np.arange(side, dtype=np.int32) for side in field.shape[:2])
    for axis, positions in enumerate((rows[:, None], columns)):
        np.clip(field[..., axis], -positions, field.shape[axis] - 1 - positions, out=clamped[..., axis])
    return clamped


@compile_inline
def _draw_position(state: int, top: int, bottom: int, left: int, right: int) -> tuple[int, int, int]:
    """Return the generator's next state, and a row and a column within the inclusive bounds."""
    state = state * _LCG_MULTIPLIER + _LCG_INCREMENT
    mask = (1 << _RANDOM_BITS) - 1
    row_bits, column_bits = (state >> (64 - _RANDOM_BITS)) & mask, (state >> (64 - 2 * _RANDOM_BITS)) & mask
    row = top + (row_bits * (bottom - top + 1) >> _RANDOM_BITS)
    return state, row, left + (column_bits * (right - left + 1) >> _RANDOM_BITS)


@compile_loop
def _initialize_randomly(
    pair: ImagePair, is_active: Mask, field: Field, distances: Distances, max_offset: int, state: int
) -> None:
    height, width = is_active.shape
    for row in range(height):
        top, bottom = max(row - max_offset, 0), min(row + max_offset, height - 1)
        for column in range(width):
            if is_active[row, column]:
                left, right = max(column - max_offset, 0), min(column + max_offset, width - 1)
                state, match_row, match_column = _draw_position(state, top, bottom, left, right)
                field[row, column, 0], field[row, column, 1] = match_row - row, match_column - column
                distances[row, column] = compute_patch_distance(
                    pair, row, column, match_row, match_column, _MAX_DISTANCE
                )


@compile_loop
def _keep_better_matches(pair: ImagePair, is_active: Mask, field: Field, distances: Distances, other: Field) -> None:
    height, width = is_active.shape
    for row in range(height):
        for column in range(width):
            if is_active[row, column]:
                row_offset, column_offset, best = other[row, column, 0], other[row, column, 1], distances[row, column]
                distance = compute_patch_distance(pair, row, column, row + row_offset, column + column_offset, best)
                if distance < best:
                    field[row, column, 0], field[row, column, 1] = row_offset, column_offset
                    distances[row, column] = distance


@compile_loop
def _sweep(
    pair: ImagePair,
    is_active: Mask,
    field: Field,
    distances: Distances,
    max_offset: int,
    max_radius: int,
    step: int,
    state: int,
) -> None:
    """Visit the patches in row-major order (`step` 1) or in reverse (-1), with propagation and random search."""
    height, width = is_active.shape
    for row in range(height) if step > 0 else range(height - 1, -1, -1):
        top, bottom = max(row - max_offset, 0), min(row + max_offset, height - 1)
        for column in range(width) if step > 0 else range(width - 1, -1, -1):
            best = int(distances[row, column])
            if best == 0:  # The patch is inactive, or its match cannot improve.
                continue
            left, right = max(column - max_offset, 0), min(column + max_offset, width - 1)
            best_row, best_column = row + field[row, column, 0], column + field[row, column, 1]

            for neighbour_row, neighbour_column in ((row, column - step), (row - step, column)):
                if not (0 <= neighbour_row < height and 0 <= neighbour_column < width):
                    continue
                match_row = row + field[neighbour_row, neighbour_column, 0]
                match_column = column + field[neighbour_row, neighbour_column, 1]
                is_valid = top <= match_row <= bottom and left <= match_column <= right
                is_new = match_row != best_row or match_column != best_column
                if is_valid and is_new and is_active[neighbour_row, neighbour_column]:
                    distance = compute_patch_distance(pair, row, column, match_row, match_column, best)
                    if distance < best:
                        best, best_row, best_column = distance, match_row, match_column

            radius = max_radius
            while radius > 0:
                state, match_row, match_column = _draw_position(
                    state,
                    max(best_row - radius, top),
                    min(best_row + radius, bottom),
                    max(best_column - radius, left),
                    min(best_column + radius, right),
                )
                distance = compute_patch_distance(pair, row, column, match_row, match_column, best)
                if distance < best:
                    best, best_row, best_column = distance, match_row, match_column
                    # A store keeps this a branch, so the CPU can start on the next candidate before this one is done.
                    distances[row, column] = best
                radius >>= 1
            field[row, column, 0], field[row, column, 1] = best_row - row, best_column - column
            distances[row, column] = best
