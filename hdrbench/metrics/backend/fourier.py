"""Filters that multiply the DFT of a plane, padded to twice its size, by a real and even gain.

A gain lists only the non-negative frequencies, so one of (H + 1) x (W + 1) belongs to a DFT of 2H x 2W.
"""

import numpy as np

from hdrbench.metrics.backend.arrays import Array, cast_like, get_namespace, is_tensor
from hdrbench.metrics.backend.correlation import find_smooth_size
from hdrbench.metrics.backend.filters import pad_axis

# Rows in one call of the DFT. It must be even, so that a block of packed columns starts with an imaginary part.
_BLOCK_ROWS = 64
# A DFT whose size is a power of two is a third faster per value, so it is worth this much more padding.
_POWER_OF_TWO_ALLOWANCE = 1.25


def compute_radial_frequencies(plane: Array) -> Array:
    """Return the frequency of each entry of a gain for `plane`, in cycles per pixel."""
    vertical, horizontal = (cast_like(np.linspace(0, 0.5, size + 1) ** 2, plane) for size in plane.shape[-2:])
    return get_namespace(plane).sqrt(vertical[:, None] + horizontal)


class MirroredFilter:
    """Pads a plane with its mirror image, which for arrays turns the DFT into a DCT of the plane's own size."""

    def __init__(self, gain: Array) -> None:
        self._gain = gain

    def apply(self, plane: Array) -> Array:
        """Return the filtered plane. An array `plane` is overwritten."""
        if is_tensor(plane):
            for axis in (-2, -1):
                plane = pad_axis(plane, axis, 0, plane.shape[axis], "symmetric")
            return _filter_tensor(plane, self._gain)
        import scipy.fft

        spectrum = scipy.fft.dctn(plane, overwrite_x=True)
        spectrum *= self._gain[:-1, :-1]
        return scipy.fft.idctn(spectrum, overwrite_x=True)


class ZeroPaddedFilter:
    """Pads a plane with zeros. For arrays, no row that is only padding is transformed."""

    def __init__(self, gain: Array) -> None:
        self._gain = gain if is_tensor(gain) else _pack_gain(gain)

    def apply(self, plane: Array) -> Array:
        """Return the filtered plane. An array `plane` is overwritten."""
        return _filter_tensor(plane, self._gain) if is_tensor(plane) else _filter_array(plane, self._gain)


def _filter_tensor(plane: Array, gain: Array) -> Array:
    fft, height, width = get_namespace(plane).fft, gain.shape[-2] - 1, gain.shape[-1] - 1
    padded_shape = (2 * height, 2 * width)
    spectrum = fft.rfft2(plane, padded_shape) * pad_axis(gain, -2, 0, height - 1, "reflect")
    return fft.irfft2(spectrum, padded_shape)[..., :height, :width]


def _filter_array(plane: Array, packed_gain: Array) -> Array:
    """Filter `plane` in place by a gain from `_pack_gain`.

    A real, even gain treats real and imaginary parts alike. So the vertical pass can take each packed column of the
    horizontal pass as a real signal, and OpenCV's real transforms are by far its fastest.
    """
    import cv2

    forward, inverse = cv2.DFT_ROWS, cv2.DFT_ROWS | cv2.DFT_INVERSE | cv2.DFT_REAL_OUTPUT
    height, width = plane.shape
    padded_height, padded_width = packed_gain.shape[1], 2 * (len(packed_gain) - 1)
    row_blocks = [slice(top, top + _BLOCK_ROWS) for top in range(0, height, _BLOCK_ROWS)]

    spectrum = np.empty((height, padded_width), plane.dtype)
    padded_rows = np.zeros((_BLOCK_ROWS, padded_width), plane.dtype)
    for rows in row_blocks:
        count = len(plane[rows])
        padded_rows[:count, :width] = plane[rows]
        cv2.dft(padded_rows[:count], spectrum[rows], forward)

    padded_columns, column_spectra = np.zeros((2, _BLOCK_ROWS, padded_height), plane.dtype)
    for left in range(0, padded_width, _BLOCK_ROWS):
        columns = spectrum[:, left : left + _BLOCK_ROWS]
        count = columns.shape[1]
        cv2.transpose(columns, padded_columns[:count, :height])
        block = cv2.dft(padded_columns[:count], column_spectra[:count], forward)
        # Packed column i holds the horizontal frequency (i + 1) // 2.
        block[0::2] *= packed_gain[left // 2 :][: count // 2]
        block[1::2] *= packed_gain[left // 2 + 1 :][: count // 2]
        cv2.transpose(cv2.dft(block, block, inverse)[:, :height], columns)

    for rows in row_blocks:
        count = len(plane[rows])
        plane[rows] = cv2.dft(spectrum[rows], padded_rows[:count], inverse)[:, :width]
    return plane


def _pack_gain(gain: Array) -> Array:
    """Convert a gain to fast DFT sizes, transpose it, and order each row as OpenCV packs a real DFT (0, 1, 1, 2, ...).

    The result includes the scale of the inverse DFT.
    """
    import cv2

    height, width = (_choose_dft_size(size - 1) for size in gain.shape)
    if width != gain.shape[1] - 1:
        packed_rows = _resample_gain_rows(gain, width, 1)
        gain = np.hstack([packed_rows[:, :1], packed_rows[:, 1::2]])
    return _resample_gain_rows(cv2.transpose(gain), height, 1 / (4 * height * width))


def _resample_gain_rows(gain: Array, new_size: int, scale: float) -> Array:
    """Return each row's kernel as a packed gain for a DFT of `2 * new_size`. The added taps meet only padding."""
    import cv2

    old_size = gain.shape[1] - 1
    if old_size == new_size:
        return np.repeat(gain * scale, 2, axis=1)[:, 1:-1]
    packed = np.empty((len(gain), 2 * new_size), gain.dtype)
    old_spectra = np.zeros((_BLOCK_ROWS, 2 * old_size), gain.dtype)
    new_kernels = np.zeros((_BLOCK_ROWS, 2 * new_size), gain.dtype)
    for top in range(0, len(gain), _BLOCK_ROWS):
        rows, block = gain[top : top + _BLOCK_ROWS], packed[top : top + _BLOCK_ROWS]
        count = len(rows)
        old_spectra[:count, 0], old_spectra[:count, 1::2] = rows[:, 0], rows[:, 1:]
        kernels = cv2.dft(old_spectra[:count], None, cv2.DFT_ROWS | cv2.DFT_INVERSE | cv2.DFT_REAL_OUTPUT)
        kernels *= scale / (2 * old_size)
        new_kernels[:count, :old_size], new_kernels[:count, -old_size:] = kernels[:, :old_size], kernels[:, old_size:]
        cv2.dft(new_kernels[:count], block, cv2.DFT_ROWS)
        block[:, 2::2] = block[:, 1:-1:2]
    return packed


def _choose_dft_size(length: int) -> int:
    power_of_two = 1 << (length - 1).bit_length()
    return power_of_two if power_of_two <= _POWER_OF_TWO_ALLOWANCE * length else find_smooth_size(length)
