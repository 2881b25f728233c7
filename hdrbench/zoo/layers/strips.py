"""Local layers whose wide intermediate tensors can be computed in strips of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from hdrbench.strips import split_rows

_MIN_ROWS_PER_HALO_ROW = 32  # limits the rows that are computed twice to 1/16
_strip_pixel_count: ContextVar[int | None] = ContextVar("strip_pixel_count", default=None)


@contextmanager
def use_strips(pixel_count: int) -> Iterator[None]:
    """Make `apply_in_strips` use strips of about `pixel_count` pixels within the context.

    On a CPU, a wide tensor of the entire image costs more in page faults and cache misses than the repeated rows.
    """
    token = _strip_pixel_count.set(pixel_count)
    try:
        yield
    finally:
        _strip_pixel_count.reset(token)


def apply_in_strips(layer: Callable[[Tensor], Tensor], *parts: Tensor, halo_rows: int = 0) -> Tensor:
    """Return `layer(torch.cat(parts, 1))`, computed in strips within `use_strips` and in one piece otherwise.

    Args:
        layer: A function that keeps the image size.
        parts: Feature maps (B, C, H, W).
        halo_rows: How many rows above and below a pixel `layer` reads.
    """
    if torch.compiler.is_compiling() or _strip_pixel_count.get() is None:
        return layer(torch.cat(parts, 1))
    result = None
    for rows, strip in iterate_strips(layer, *parts, halo_rows=halo_rows):
        if result is None:
            batch_size, channel_count, _, width = strip.shape
            result = strip.new_empty(batch_size, parts[0].shape[2], width, channel_count).permute(0, 3, 1, 2)
        result[:, :, rows] = strip
    assert result is not None
    return result


def iterate_strips(
    layer: Callable[[Tensor], Tensor], *parts: Tensor, halo_rows: int = 0
) -> Iterator[tuple[slice, Tensor]]:
    """Yield the rows and the values of each strip of `apply_in_strips`."""
    height, width = parts[0].shape[2:]
    pixel_count = _strip_pixel_count.get() or height * width
    row_count = max(pixel_count // width, _MIN_ROWS_PER_HALO_ROW * halo_rows)
    for rows, padded_rows, inner_rows in split_rows(height, row_count, halo_rows):
        pieces = [part.permute(0, 2, 3, 1)[:, padded_rows] for part in parts]
        joined = torch.cat(pieces, 3) if len(pieces) > 1 else pieces[0]
        yield rows, layer(joined.permute(0, 3, 1, 2))[:, :, inner_rows]
