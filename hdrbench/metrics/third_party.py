"""Metrics from optional packages: pyiqa and ColorVideoVDP. Images are in cd/m2.

They run on the CPU whatever the images' device, because these packages let a GPU use TF32.
"""

import math
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from hdrbench.errors import InputError
from hdrbench.metrics.backend.arrays import Array, to_numpy
from hdrbench.metrics.encodings import pu21
from hdrbench.metrics.validation import TEST_NAME, check_image, check_pair, check_positive


class _PyiqaMetric(NamedTuple):
    higher_is_better: bool
    minimum_side: int


# pyiqa's PSNR stops at 80 dB and its SSIM and MS-SSIM round to 8 bits, so they are left out, as is every metric that
# downloads weights.
_PYIQA = {
    "cw_ssim": _PyiqaMetric(higher_is_better=True, minimum_side=64),
    "fsim": _PyiqaMetric(higher_is_better=True, minimum_side=16),
    "gmsd": _PyiqaMetric(higher_is_better=False, minimum_side=16),
    "mad": _PyiqaMetric(higher_is_better=False, minimum_side=16),
    "nlpd": _PyiqaMetric(higher_is_better=False, minimum_side=16),
    "piqe": _PyiqaMetric(higher_is_better=False, minimum_side=16),
    "vif": _PyiqaMetric(higher_is_better=True, minimum_side=41),
    "vsi": _PyiqaMetric(higher_is_better=True, minimum_side=16),
}
PYIQA_METRICS = {name: metric.higher_is_better for name, metric in _PYIQA.items()}
"""The names that `pyiqa_metric` takes, and whether a higher score is better."""

_EXTRA_MODULES = {"pyiqa": "pyiqa", "cvvdp": "pycvvdp"}
_PIQE_BLOCK_SIZE = 16
_CVVDP_MINIMUM_SIDE = 16
# cd/m2. High enough to clip nothing; the package's own HDR display stops at 1500.
_CVVDP_PEAK_NITS = 1e10


def require(extra: str) -> None:
    """Raise InputError, with the install command, unless `extra` ("pyiqa" or "cvvdp") is installed. Import nothing."""
    if extra not in _EXTRA_MODULES:
        raise InputError(f"unknown extra {extra!r}; choose from {', '.join(_EXTRA_MODULES)}")
    if find_spec(_EXTRA_MODULES[extra]) is None:
        raise InputError(f'this metric needs {extra}; in the hdrbench checkout, run: pip install ".[{extra}]"')


def pu21_vsi(test: Array, reference: Array) -> float:
    """Compute the visual saliency-induced index, which is 1 for identical images. See `pyiqa_metric`."""
    return pyiqa_metric("vsi", test, reference)


def pu21_piqe(test: Array) -> float:
    """Compute PIQE, which needs no reference, from 0 (best) to 100. See `pyiqa_metric`."""
    require("pyiqa")
    test = to_numpy(check_image(test, TEST_NAME, "PU21-PIQE", _PYIQA["piqe"].minimum_side))
    # pyiqa pads by the remainder instead of up to a complete block, which can drop the last rows and columns.
    padding = [(0, -size % _PIQE_BLOCK_SIZE) for size in test.shape[:2]] + [(0, 0)] * (test.ndim - 2)
    return _run_pyiqa("piqe", np.pad(test, padding, "symmetric"))


def pyiqa_metric(name: str, test: Array, reference: Array) -> float:
    """Compute one of pyiqa's metrics on PU21-encoded images.

    Args:
        name: A key of `PYIQA_METRICS`.
        test: An H x W x 3 or H x W array or tensor, in cd/m2.
        reference: The same shape, array type and device as `test`. `piqe` does not use it.

    Returns:
        The score, on that metric's scale.

    Raises:
        InputError: If pyiqa is not installed, an argument is invalid, or the score is undefined for these images.
        TooSmallError: If a side is below the metric's minimum.
    """
    if name not in _PYIQA:
        raise InputError(f"{name!r} is not offered from pyiqa; choose from {', '.join(_PYIQA)}")
    require("pyiqa")
    test, reference = check_pair(test, reference, f"PU21-{name.upper()}", _PYIQA[name].minimum_side)
    return pu21_piqe(test) if name == "piqe" else _run_pyiqa(name, test, reference)


def cvvdp(test: Array, reference: Array, ppd: float = 30.0) -> float:
    """Compute ColorVideoVDP's quality, on a BT.709 display with no peak in a dark room.

    Args:
        test: An H x W x 3 or H x W array or tensor, in cd/m2.
        reference: The same shape, array type and device as `test`.
        ppd: Pixels per degree of visual angle.

    Returns:
        The quality in just-objectionable differences (JOD): 10 for no visible change, and less for more.

    Raises:
        InputError: If cvvdp is not installed, an argument is invalid, or no value is above 1 cd/m2.
        TooSmallError: If a side is below 16 pixels.
    """
    require("cvvdp")
    ppd = check_positive(ppd, "ppd")
    test, reference = check_pair(test, reference, "ColorVideoVDP", _CVVDP_MINIMUM_SIDE)
    if max(test.max(), reference.max()) <= 1:
        raise InputError("ColorVideoVDP takes cd/m2, but neither image has a value above 1; scale them first")
    import pycvvdp
    import torch

    metric = pycvvdp.cvvdp(
        display_photometry=pycvvdp.vvdp_display_photo_eotf(
            _CVVDP_PEAK_NITS, contrast=math.inf, source_colorspace="BT.709-linear"
        ),
        display_geometry=pycvvdp.vvdp_display_geometry((test.shape[1], test.shape[0]), ppd=ppd),
        device=torch.device("cpu"),
        quiet=True,
    )
    with torch.no_grad():
        score, _ = metric.predict(_convert_to_batch(test), _convert_to_batch(reference), dim_order="BCHW")
    return _check_defined(score, "ColorVideoVDP")


def _run_pyiqa(name: str, *images: Array) -> float:
    # The PU21 authors pass their values, up to 595, to metrics made for 0 to 255, neither scaled nor
    # clipped. pyiqa multiplies by 255.
    score = _create_pyiqa_metric(name)(*(pu21(_convert_to_batch(image)) / 255 for image in images))
    if name == "cw_ssim" and score > 1.001:  # a division by zero that pyiqa turns into a million
        score = score * math.nan
    return _check_defined(score, f"PU21-{name.upper()}")


@cache
def _create_pyiqa_metric(name: str) -> Any:
    import torch

    # Building a metric draws random numbers, which would shift the caller's sequence.
    with torch.random.fork_rng(devices=[]):
        import pyiqa

        return pyiqa.create_metric(name, device="cpu", check_input_range=False)


def _convert_to_batch(image: Array) -> Array:
    """Convert to a new 1 x 3 x H x W float32 tensor on the CPU."""
    import torch

    planes = np.moveaxis(np.atleast_3d(to_numpy(image)), -1, 0)
    return torch.from_numpy(np.broadcast_to(planes, (1, 3, *planes.shape[1:])).astype(np.float32, order="C"))


def _check_defined(score: Array, metric: str) -> float:
    if not math.isfinite(score.item()):
        raise InputError(f"{metric} is undefined for these images, as it is for flat ones")
    return float(score.item())
