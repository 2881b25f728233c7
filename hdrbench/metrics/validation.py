"""Validation of the arguments that all metrics share."""

import math
from typing import Any

import numpy as np

from hdrbench.errors import InputError, TooSmallError
from hdrbench.metrics.backend.arrays import Array, get_namespace, is_tensor, to_float64

TEST_NAME, REFERENCE_NAME = "the test image", "the reference"


def convert_to_float(values: Any, name: str) -> Array:
    """Convert the argument `name` to a float32 or float64 array or tensor. Narrower types become float32."""
    if is_tensor(values):
        if values.is_complex():
            raise InputError(f"{name} must hold real numbers, not {values.dtype}")
        return values.double() if values.element_size() > 4 else values.float()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not an array: {error}") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(np.float64 if array.itemsize > 4 else np.float32, copy=False)


def check_finite(values: Array, name: str) -> None:
    """Raise InputError if the argument `name` holds NaN or infinity."""
    # For a tensor, a sum is much faster than a test of each value.
    if is_tensor(values) and values.sum().isfinite():
        return
    is_finite = get_namespace(values).isfinite(values)
    if not is_finite.all():
        raise InputError(f"{name} holds NaN or infinity in {int((~is_finite).sum())} of its values")


def check_positive(value: Any, name: str) -> float:
    """Return the argument `name` as a float, or raise InputError unless it is positive and finite."""
    try:
        number = float(value)
    except TypeError, ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return number


def check_size(height: int, width: int, metric: str, minimum_side: int) -> None:
    """Raise TooSmallError if `height` or `width` is below `minimum_side`."""
    if min(height, width) < minimum_side:
        raise TooSmallError(f"{metric} needs at least {minimum_side}x{minimum_side} pixels, not {height}x{width}")


def check_image(image: Any, name: str, metric: str, minimum_side: int = 1, *, finite: bool = True) -> Array:
    """Return the argument `name` as a detached float image, H x W x 3 or H x W.

    With `finite=False`, the caller must detect NaN and infinity itself.
    """
    image = convert_to_float(image, name)
    shape = tuple(image.shape)
    if len(shape) < 2 or shape[2:] not in ((), (3,)):
        raise InputError(f"{name} has shape {shape}; {metric} takes height x width x 3 or height x width")
    check_size(shape[0], shape[1], metric, minimum_side)
    image = image.detach() if is_tensor(image) else image
    if finite:
        check_finite(image, name)
    return image


def check_match(test: Array, reference: Array) -> None:
    """Raise InputError unless both have the same shape, array type and device."""
    if tuple(test.shape) != tuple(reference.shape):
        raise InputError(f"the shapes differ: test {tuple(test.shape)}, reference {tuple(reference.shape)}")
    if _describe_storage(test) != _describe_storage(reference):
        raise InputError(
            f"{TEST_NAME} is {_describe_storage(test)} but the reference is {_describe_storage(reference)}"
        )


def convert_pair(test: Any, reference: Any) -> tuple[Array, Array]:
    """Convert two arguments to floats of one dtype, and apply `check_match`."""
    test, reference = convert_to_float(test, TEST_NAME), convert_to_float(reference, REFERENCE_NAME)
    check_match(test, reference)
    if test.dtype != reference.dtype:
        return to_float64(test), to_float64(reference)
    return test, reference


def check_pair(
    test: Any, reference: Any, metric: str, minimum_side: int = 1, *, finite: bool = True
) -> tuple[Array, Array]:
    """Apply `convert_pair`, and `check_image` to both images."""
    test, reference = convert_pair(test, reference)
    return (
        check_image(test, TEST_NAME, metric, minimum_side, finite=finite),
        check_image(reference, REFERENCE_NAME, metric, minimum_side, finite=finite),
    )


def _describe_storage(values: Array) -> str:
    return f"a tensor on {values.device}" if is_tensor(values) else "a numpy array"
