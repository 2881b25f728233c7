"""MATLAB files up to version 7 that hold one image of linear floating-point values."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hdrbench.console import format_names
from hdrbench.images.formats.npy import arrange_as_image, build_array_header
from hdrbench.images.header import ImageHeader
from hdrbench.images.types import FormatError, Samples

_FLOAT_CLASSES = ("single", "double")


def read_header(path: Path) -> ImageHeader:
    _, shape, matlab_class = _find_image_variable(path)
    return build_array_header("MATLAB", np.broadcast_to(np.zeros((), matlab_class), shape))


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    import scipy.io

    name, _, _ = _find_image_variable(path)
    with _translate_scipy_errors(), path.open("rb") as file:
        return arrange_as_image(scipy.io.loadmat(file, variable_names=[name], mat_dtype=True)[name])


def _find_image_variable(path: Path) -> tuple[str, tuple[int, ...], str]:
    """Return the name, shape and class of the only floating-point variable that is not a scalar or a vector."""
    import scipy.io

    with _translate_scipy_errors(), path.open("rb") as file:
        variables = scipy.io.whosmat(file)
    images = [
        (name, shape, matlab_class)
        for name, shape, matlab_class in variables
        if matlab_class in _FLOAT_CLASSES and sum(length > 1 for length in shape) >= 2
    ]
    if len(images) != 1:
        names = format_names(name for name, _, _ in variables) or "none"
        raise FormatError(f"expected one floating-point image variable, found {len(images)} (variables: {names})")
    return images[0]


@contextmanager
def _translate_scipy_errors() -> Iterator[None]:
    from scipy.io.matlab import MatReadError

    try:
        yield
    except NotImplementedError:
        raise FormatError("MATLAB 7.3 files are not supported; save it with -v7") from None
    except (MatReadError, ValueError, TypeError, IndexError, KeyError, OSError, zlib.error) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
