"""Correlation of a plane with dense kernels: direct for arrays, and through the DFT for tensors."""

from collections.abc import Sequence

import numpy as np

from hdrbench.metrics.backend.arrays import Array, cast_like, get_namespace, is_tensor
from hdrbench.metrics.backend.filters import pad_axis

# For kernels with more taps, `cv2.filter2D` switches to a DFT that is slower than two direct passes.
_MAXIMUM_DIRECT_TAPS = 129


def correlate(plane: Array, kernels: Sequence[Array]) -> list[Array]:
    """Correlate `plane` with each of `kernels`, square NumPy matrices of one odd size, with `reflect` borders."""
    radius = len(kernels[0]) // 2
    if is_tensor(plane):
        for axis in (-2, -1):
            plane = pad_axis(plane, axis, radius, radius, "reflect")
        return correlate_valid(plane, kernels)
    if kernels[0].size <= _MAXIMUM_DIRECT_TAPS:
        import cv2

        return [cv2.filter2D(plane, -1, cast_like(kernel, plane)) for kernel in kernels]
    padded = _pad_array(plane, radius)
    return [np.ascontiguousarray(_correlate_valid_array(padded, kernel)) for kernel in kernels]


def correlate_and_decimate(plane: Array, kernel: Array) -> Array:
    """Compute every other row and column of `correlate`."""
    if is_tensor(plane):
        return correlate(plane, [kernel])[0][..., ::2, ::2]
    padded = _pad_array(plane, len(kernel) // 2)
    total = np.zeros_like(plane[::2, ::2], order="C")
    # Each of the kernel's four phases meets only one phase of the image.
    for row, column in np.ndindex(2, 2):
        phase = np.s_[row::2, column::2]
        filtered = _correlate_valid_array(np.ascontiguousarray(padded[phase]), kernel[phase])
        total += filtered[: total.shape[0], : total.shape[1]]
    return total


def correlate_valid(tensor: Array, kernels: Sequence[Array]) -> list[Array]:
    """Correlate a tensor plane with NumPy kernels, at the positions where the kernel fits inside it."""
    fft, (height, width) = get_namespace(tensor).fft, tensor.shape[-2:]
    shape = (find_smooth_size(height), find_smooth_size(width))
    spectrum = fft.rfft2(tensor, shape)
    results = []
    for kernel in kernels:
        filtered = fft.irfft2(spectrum * fft.rfft2(cast_like(kernel, tensor), shape).conj(), shape)
        results.append(filtered[..., : height - kernel.shape[0] + 1, : width - kernel.shape[1] + 1])
    return results


def find_smooth_size(length: int) -> int:
    """Return the first number from `length` that has no prime factor above 5, at which DFTs are fast."""
    import cv2

    return cv2.getOptimalDFTSize(length)


def _pad_array(plane: Array, radius: int) -> Array:
    import cv2

    return cv2.copyMakeBorder(plane, radius, radius, radius, radius, cv2.BORDER_REFLECT_101)


def _correlate_valid_array(plane: Array, kernel: Array) -> Array:
    import cv2

    if kernel.size > _MAXIMUM_DIRECT_TAPS:
        split = len(kernel) // 2
        total = _correlate_valid_array(plane[: split - len(kernel)], kernel[:split])
        total += _correlate_valid_array(plane[split:], kernel[split:])
        return total
    height, width = plane.shape[0] - kernel.shape[0] + 1, plane.shape[1] - kernel.shape[1] + 1
    return cv2.filter2D(plane, -1, cast_like(kernel, plane), anchor=(0, 0))[:height, :width]
