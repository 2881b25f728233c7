"""Running a network on an image of any size: padded, in one piece or in tiles, and cropped again."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, groupby, product
from typing import Literal, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from hdrbench.data.scene import Frames, Times
from hdrbench.processes import release_freed_memory
from hdrbench.zoo.kernels import use_fast_kernels
from hdrbench.zoo.network import Network, cache_global_features, is_on_cpu

type Tile = int | Literal["auto", "whole", "authors"]

# These are fixed, and not measured from the machine, so that an image gets the same score everywhere.
MEMORY_BUDGET_BYTES = 3.1e9
_MIN_TILE_BYTES = 0.8e9
_LARGE_TILE_BYTES = 0.4e9  # larger tiles fragment the heap, by about a gigabyte for a 24-megapixel image
_FLOAT32_BYTES = 4
_IMAGE_COPY_COUNT = 3  # of the complete frames and result, which the budget leaves room for beside a tile
_MIN_OVERVIEW_SIDE, _MAX_OVERVIEW_SIDE = 256, 512
_AUTHORS_TILE_SIDE, _AUTHORS_FILL_VALUE = 256, 65536 / 65535


class Span(NamedTuple):
    """The extent of a tile along one axis, and the blending weight of each of its pixels."""

    pixels: slice
    weights: Tensor


@contextmanager
def use_cuda_precision(precision: Literal["ieee", "tf32"]) -> Iterator[None]:
    """Set CUDA's float32 precision. Its default for convolutions, TF32, speeds up training but would change scores."""
    backends = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    previous_precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = precision
    try:
        yield
    finally:
        for backend, previous in zip(backends, previous_precisions, strict=True):
            backend.fp32_precision = previous


@contextmanager
def use_evaluation_mode(network: Network) -> Iterator[None]:
    """Take the layers of `network` out of training mode within the context, in case its owner is fine-tuning it."""
    training_modules = [module for module in network.modules() if module.training]
    if training_modules:
        network.eval()
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


def predict(network: Network, frames: Frames, times: Times, tile: Tile = "auto") -> NDArray[np.float32]:
    """Run `network.prepare_frames` and `reconstruct` on arrays: `frames` (F, H, W, 3) in, linear RGB (H, W, 3) out."""
    return predict_batch(network, [(frames, times)], tile)[0]


def predict_batch(network: Network, brackets: Sequence[tuple[Frames, Times]], tile: Tile) -> list[NDArray[np.float32]]:
    """Return `predict` of each of `brackets`, which have one shape. On a GPU, they share forward passes."""
    arrays = (np.require(network.prepare_frames(*bracket), np.float32, ["C", "W"]) for bracket in brackets)
    frame_batch = _join([torch.from_numpy(array)[None] for array in arrays]).permute(0, 1, 4, 2, 3)
    time_batch = torch.tensor(np.stack([times for _, times in brackets]), dtype=torch.float32)
    with use_evaluation_mode(network):
        images = reconstruct(network, frame_batch, time_batch, tile)
    return list(images.permute(0, 2, 3, 1).numpy())


def reconstruct(
    network: Network, frames: Tensor, times: Tensor, tile: Tile = "auto", *, batch_size: int | None = None
) -> Tensor:
    """Reconstruct scenes of one size. The network's device holds only one batch of scenes or tiles at a time.

    Args:
        network: A network in evaluation mode, on any device.
        frames: Display-encoded RGB (B, F, 3, H, W), on any device.
        times: The exposure times (B, F).
        tile: "auto", "whole", "authors" or the side of a tile in pixels; see docs/models.md.
        batch_size: The scenes or tiles per forward pass. By default it is 1 on a CPU, and otherwise what the memory
            budget holds.

    Returns:
        Linear RGB (B, 3, H, W), on the device of `frames`.
    """
    input_size = frames.shape[3], frames.shape[4]
    with torch.inference_mode(), use_cuda_precision("ieee"), use_fast_kernels(network):
        frames = network.preprocess(frames)
        images = _run_scenes(network, frames, times, tile, batch_size)
        return network.postprocess(_join(images), input_size)


def _run_scenes(network: Network, frames: Tensor, times: Tensor, tile: Tile, batch_size: int | None) -> list[Tensor]:
    """Return the results of consecutive groups of scenes: one scene in tiles, or a batch of untiled scenes."""
    scenes = zip(frames.split(1), times.split(1), strict=True)
    if tile == "authors":
        return [_run_authors_tiles(network, *scene, batch_size) for scene in scenes]
    height, width = frames.shape[3:]
    tile_height, tile_width = choose_tile_size(network, frames[:1].shape, tile)
    if tile_height < height or tile_width < width:
        return [_run_blended_tiles(network, *scene, (tile_height, tile_width), batch_size) for scene in scenes]
    scene_count = batch_size or choose_batch_size(network, height * width)
    batches = zip(frames.split(scene_count), times.split(scene_count), strict=True)
    return [_run_padded(network, *batch) for batch in batches]


def _join(batches: Sequence[Tensor]) -> Tensor:
    """Concatenate along the first axis, without copying a single tensor."""
    return torch.cat(list(batches)) if len(batches) > 1 else batches[0]


def choose_batch_size(network: Network, pixel_count: int) -> int:
    """Return the number of images of `pixel_count` pixels for one forward pass. A CPU gains nothing from batches."""
    if is_on_cpu(network):
        return 1
    return max(int(MEMORY_BUDGET_BYTES / (_FLOAT32_BYTES * network.floats_per_pixel * pixel_count)), 1)


def choose_tile_size(network: Network, shape: Sequence[int], tile: int | Literal["auto", "whole"]) -> tuple[int, int]:
    """Return the height and the width of a tile for frames of `shape` (1, F, C, H, W).

    With "auto", that is the size that computes the fewest pixels within the memory budget.
    """
    height, width = shape[3:]
    if isinstance(tile, int):
        return tile, tile
    pixel_bytes = _FLOAT32_BYTES * network.floats_per_pixel
    if tile == "whole" or height * width <= (network.max_untiled_pixels or MEMORY_BUDGET_BYTES / pixel_bytes):
        return height, width
    image_bytes = _FLOAT32_BYTES * (math.prod(shape) + 3 * height * width)
    max_tile_pixels = max(MEMORY_BUDGET_BYTES - _IMAGE_COPY_COUNT * image_bytes, _MIN_TILE_BYTES) / pixel_bytes
    candidates = [
        (row_count * tile_height * column_count * tile_width, tile_height, tile_width)
        for row_count, tile_height in _list_even_splits(network, height)
        for column_count, tile_width in _list_even_splits(network, width)
        if tile_height * tile_width <= max_tile_pixels
    ]
    if not candidates:  # the budget is too small for the network's full overlap
        return math.isqrt(int(max_tile_pixels)), math.isqrt(int(max_tile_pixels))
    return min(candidates)[1:]


def _list_even_splits(network: Network, length: int) -> Iterator[tuple[int, int]]:
    """Yield the tile counts that can cover `length` pixels with the network's full overlap, and their tile sides."""
    yield 1, length
    shared_length = _round_up(2 * network.overlap, network.multiple)
    min_step = max(shared_length, network.multiple, 32)
    for count in range(2, (length - shared_length) // min_step + 1):
        yield count, _round_up(math.ceil((length - shared_length) / count), network.multiple) + shared_length


def _round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def pad_to_multiple(frames: Tensor, multiple: int, minimum_side: int = 1) -> Tensor:
    """Pad the last two axes to a multiple of `multiple`, and to at least `minimum_side`.

    The bottom and right edges are mirrored, repeatedly if the image is smaller than the padding.
    """
    if multiple == minimum_side == 1:
        return frames
    for axis in (-2, -1):
        side = frames.shape[axis]
        raised_side = cast(int, torch.sym_max(side, minimum_side)) if minimum_side > 1 else side  # symbolic in export
        padded_side = _round_up(raised_side, multiple)
        if torch.compiler.is_exporting() or padded_side != side:
            period = torch.full((), 2 * side - 2, device=frames.device).clamp(min=1)
            phase = torch.arange(padded_side, device=frames.device) % period
            frames = frames.index_select(axis, torch.minimum(phase, period - phase))
    return frames


def _run_padded(network: Network, frames: Tensor, times: Tensor) -> Tensor:
    """Run one forward pass on the network's device, and return the cropped result on the device of `frames`."""
    device = next(network.parameters(), frames).device
    padded = pad_to_multiple(frames.to(device), network.multiple, network.minimum_side)
    image: Tensor = network(padded, times.to(device).expand(len(frames), -1))
    return image[..., : frames.shape[3], : frames.shape[4]].to(frames.device)


def _run_batches(network: Network, tiles: Iterator[Tensor], times: Tensor, batch_size: int | None) -> Iterator[Tensor]:
    """Yield the result (3, h, w) of each tile (1, F, C, h, w). Consecutive tiles of one size share a forward pass."""
    for shape, equal_tiles in groupby(tiles, key=lambda tile: tile.shape):
        tile_count = batch_size or choose_batch_size(network, shape[3] * shape[4])
        for batch in batched(equal_tiles, tile_count, strict=False):
            yield from _run_padded(network, _join(batch), times)


def _run_authors_tiles(network: Network, frames: Tensor, times: Tensor, batch_size: int | None) -> Tensor:
    """Reproduce HDR-Transformer's test script: 256-pixel tiles without overlap, padded with white."""
    height, width = frames.shape[3:]
    side = _AUTHORS_TILE_SIDE
    padded = F.pad(frames, (0, -width % side, 0, -height % side), value=_AUTHORS_FILL_VALUE)
    corners = product(range(0, height, side), range(0, width, side))
    regions = [(slice(top, top + side), slice(left, left + side)) for top, left in corners]
    image = frames.new_empty(1, 3, *padded.shape[3:])
    tiles = (padded[..., rows, columns] for rows, columns in regions)
    for (rows, columns), result in zip(regions, _run_batches(network, tiles, times, batch_size), strict=True):
        image[0, :, rows, columns] = result
    return image[..., :height, :width]


def split_axis(network: Network, length: int, tile_side: int) -> list[Span]:
    """Cover `length` pixels with tiles. Each tile ignores its outer quarter of an overlap, and fades over the half.

    Tiles start on multiples of `network.multiple`, so that windows and poolings fall as they do in the entire image.
    """
    if tile_side >= length:
        return [Span(slice(0, length), torch.ones(length))]
    multiple = network.multiple
    tile_side = max(tile_side // multiple, 2) * multiple
    step = max((tile_side - min(2 * network.overlap, tile_side // 2)) // multiple, 1) * multiple
    shared_length = tile_side - step
    starts = range(0, max(length - shared_length, 1), step)
    fade_in = ((torch.arange(shared_length) + 0.5) / max(shared_length, 1) * 2 - 0.5).clamp(0, 1)
    spans = []
    for start in starts:
        weights = torch.ones(min(tile_side, length - start))
        if start != starts[0]:
            weights[:shared_length] = fade_in
        if start != starts[-1]:
            weights[step:] = 1 - fade_in
        spans.append(Span(slice(start, start + tile_side), weights))
    return spans


def _run_blended_tiles(
    network: Network, frames: Tensor, times: Tensor, tile_size: tuple[int, int], batch_size: int | None
) -> Tensor:
    height, width = frames.shape[3:]
    spans = list(product(split_axis(network, height, tile_size[0]), split_axis(network, width, tile_size[1])))
    image = frames.new_zeros(1, height, width, 3).permute(0, 3, 1, 2)
    tile_bytes = _FLOAT32_BYTES * network.floats_per_pixel * math.prod(tile_size)
    with cache_global_features(network) as has_global_features:
        if has_global_features:
            overview_side = min(max(math.sqrt(math.prod(tile_size)), _MIN_OVERVIEW_SIDE), _MAX_OVERVIEW_SIDE)
            stride = math.ceil(math.sqrt(height * width) / overview_side)
            _run_padded(network, frames[..., ::stride, ::stride], times)
        tiles = (frames[..., rows.pixels, columns.pixels] for rows, columns in spans)
        for (rows, columns), result in zip(spans, _run_batches(network, tiles, times, batch_size), strict=True):
            weights = (rows.weights[:, None] * columns.weights).to(image.device)
            image[0, :, rows.pixels, columns.pixels] += result * weights
            if tile_bytes > _LARGE_TILE_BYTES:
                release_freed_memory()
    return image
