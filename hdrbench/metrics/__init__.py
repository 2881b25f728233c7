"""Image quality metrics: pure functions of a test image and a reference.

Images are H x W x 3 or H x W, as NumPy arrays or as torch tensors on any device. Scores are Python floats.
`hdrbench.metrics.batched` has differentiable versions for batches; it is the only part that imports torch.
"""

from importlib import import_module
from types import ModuleType

from hdrbench.errors import TooSmallError
from hdrbench.metrics.camera_curve import correct_camera_curve
from hdrbench.metrics.encodings import mu_law, pu21
from hdrbench.metrics.hdr_vdp.api import HdrVdp2, HdrVdp3, hdr_vdp2, hdr_vdp2_map, hdr_vdp3
from hdrbench.metrics.hdr_vdp.display import ENCODINGS
from hdrbench.metrics.psnr_metric import psnr
from hdrbench.metrics.pu21_metrics import pu21_psnr, pu21_ssim
from hdrbench.metrics.ssim_metrics import ms_ssim, ssim
from hdrbench.metrics.third_party import PYIQA_METRICS, cvvdp, pu21_piqe, pu21_vsi, pyiqa_metric, require

__all__ = [
    "ENCODINGS",
    "PYIQA_METRICS",
    "HdrVdp2",
    "HdrVdp3",
    "TooSmallError",
    "correct_camera_curve",
    "cvvdp",
    "hdr_vdp2",
    "hdr_vdp2_map",
    "hdr_vdp3",
    "ms_ssim",
    "mu_law",
    "psnr",
    "pu21",
    "pu21_piqe",
    "pu21_psnr",
    "pu21_ssim",
    "pu21_vsi",
    "pyiqa_metric",
    "require",
    "ssim",
]


def __getattr__(name: str) -> ModuleType:
    if name != "batched":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.batched")
