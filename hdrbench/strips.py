"""Splitting an image into strips of rows, so that temporary arrays stay small."""

from collections.abc import Iterator
from typing import NamedTuple


class RowStrip(NamedTuple):
    """One strip of an image.

    Attributes:
        rows: The strip's rows in the image.
        padded_rows: Those rows with their margins, in the image.
        inner_rows: The strip's rows in a result that was computed from `padded_rows`.
    """

    rows: slice
    padded_rows: slice
    inner_rows: slice


def split_rows(height: int, row_count: int, margin: int = 0) -> Iterator[RowStrip]:
    """Yield strips of `row_count` rows (at least one) that cover `height` rows, each with `margin` rows around it."""
    row_count = max(row_count, 1)
    for top in range(0, height, row_count):
        bottom, padded_top = min(top + row_count, height), max(top - margin, 0)
        inner_rows = slice(top - padded_top, bottom - padded_top)
        yield RowStrip(slice(top, bottom), slice(padded_top, bottom + margin), inner_rows)
