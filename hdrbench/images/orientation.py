"""The eight EXIF orientations."""

from hdrbench.images.types import Samples

UPRIGHT = 1
ORIENTATIONS = range(1, 9)
_TRANSPOSED = (5, 6, 7, 8)
_ROWS_REVERSED = (3, 4, 7, 8)
_COLUMNS_REVERSED = (2, 3, 6, 7)
_INVERSES = {6: 8, 8: 6}  # The other orientations are their own inverses.


def is_transposed(orientation: int) -> bool:
    """Return whether `orientation` exchanges the width and the height."""
    return orientation in _TRANSPOSED


def apply_orientation(stored: Samples, orientation: int) -> Samples:
    """Return an upright view of the `stored` samples (H, W, ...)."""
    samples = stored.swapaxes(0, 1) if is_transposed(orientation) else stored
    row_step = -1 if orientation in _ROWS_REVERSED else 1
    column_step = -1 if orientation in _COLUMNS_REVERSED else 1
    return samples[::row_step, ::column_step]


def undo_orientation(upright: Samples, orientation: int) -> Samples:
    """Return the stored view of samples that a decoder has already made `upright`."""
    return apply_orientation(upright, _INVERSES.get(orientation, orientation))
