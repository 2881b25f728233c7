"""Every score column: its function, its range, and how it is shown and gated."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hdrbench import metrics
from hdrbench.catalog.registry import build_lookup_error
from hdrbench.errors import InputError
from hdrbench.scoring.aligned_image import AlignedImage

type MetricFunction = Callable[[AlignedImage, AlignedImage], float]
"""Takes the aligned prediction and the aligned truth."""


@dataclass(frozen=True, kw_only=True)
class MetricSpec:
    """One score column."""

    label: str
    """The column heading."""
    description: str
    """One sentence for a reader of a table."""
    function: MetricFunction | None
    """None for a column that needs more than a prediction and a truth, and that no protocol can therefore name."""
    value_range: tuple[float, float]
    """The lowest and highest possible value; either may be infinite."""
    decimals: int
    tolerance: float
    """How far the mean may worsen before the regression gate fails."""
    higher_is_better: bool = True
    extra: str = ""
    """The optional dependency that `function` needs."""
    version: int = 1
    """Part of the cache key. Increment it whenever a change moves the values."""

    @property
    def sign(self) -> int:
        """The factor that turns a value into one for which higher is better."""
        return 1 if self.higher_is_better else -1

    def format_value(self, value: float) -> str:
        """Format `value` with this metric's number of decimals."""
        return f"{value:.{self.decimals}f}"


def _define_psnr(label: str, description: str, function: MetricFunction | None) -> MetricSpec:
    return MetricSpec(
        label=label,
        description=description,
        function=function,
        value_range=(-math.inf, math.inf),
        decimals=2,
        tolerance=0.03,
    )


def _define_ssim(label: str, description: str, function: MetricFunction, *, minimum: float = -1) -> MetricSpec:
    return MetricSpec(
        label=label, description=description, function=function, value_range=(minimum, 1), decimals=4, tolerance=3e-4
    )


def _define_pyiqa(
    name: str, full_name: str, *, maximum: float = 1, decimals: int = 4, tolerance: float = 3e-4
) -> MetricSpec:
    return MetricSpec(
        label=f"PU21-{name.upper().replace('_', '-')}",
        description=f"{full_name} of the PU21-encoded image.",
        function=lambda test, truth: metrics.pyiqa_metric(name, test.nits, truth.nits),
        value_range=(0, maximum),
        decimals=decimals,
        tolerance=tolerance,
        higher_is_better=metrics.PYIQA_METRICS[name],
        extra="pyiqa",
    )


METRICS = {
    "psnr_mu": _define_psnr(
        "PSNR-mu",
        "Peak signal-to-noise ratio in dB after the mu-law, which weights shadows and highlights about equally.",
        lambda test, truth: metrics.psnr(test.mu, truth.mu),
    ),
    "psnr_l": _define_psnr(
        "PSNR-l",
        "Peak signal-to-noise ratio in dB of linear values, which the highlights dominate.",
        lambda test, truth: metrics.psnr(test.linear, truth.linear),
    ),
    "ssim_mu": _define_ssim(
        "SSIM-mu",
        "Structural similarity after the mu-law; 1 means identical.",
        lambda test, truth: metrics.ssim(test.mu, truth.mu),
    ),
    "ssim_l": _define_ssim(
        "SSIM-l",
        "Structural similarity of linear values; 1 means identical.",
        lambda test, truth: metrics.ssim(test.linear, truth.linear),
    ),
    "ms_ssim_mu": _define_ssim(
        "MS-SSIM-mu",
        "Structural similarity at five scales after the mu-law; 1 means identical.",
        lambda test, truth: metrics.ms_ssim(test.mu, truth.mu),
        minimum=0,
    ),
    "pu21_psnr": _define_psnr(
        "PU21-PSNR",
        "Peak signal-to-noise ratio in dB after the perceptually uniform PU21 encoding.",
        lambda test, truth: metrics.pu21_psnr(test.nits, truth.nits),
    ),
    "pu21_ssim": _define_ssim(
        "PU21-SSIM",
        "Structural similarity of PU21-encoded luminance; 1 means identical.",
        lambda test, truth: metrics.pu21_ssim(test.nits, truth.nits),
    ),
    "hdr_vdp2": MetricSpec(
        label="HDR-VDP-2.2",
        description="Quality predicted by a model of human vision; 100 means no visible difference.",
        function=lambda test, truth: truth.compute_hdr_vdp(metrics.HdrVdp2, test),
        value_range=(-math.inf, 100),
        decimals=2,
        tolerance=0.06,
    ),
    "hdr_vdp3": MetricSpec(
        label="HDR-VDP-3",
        description="Quality in just-objectionable differences, from a model of human vision; 10 is the best.",
        function=lambda test, truth: truth.compute_hdr_vdp(metrics.HdrVdp3, test),
        value_range=(-math.inf, 10),
        decimals=3,
        tolerance=0.01,
    ),
    "cvvdp": MetricSpec(
        label="ColorVideoVDP",
        description="Quality in just-objectionable differences, from a model of colour vision; 10 is the best.",
        function=lambda test, truth: metrics.cvvdp(test.nits, truth.nits, truth.protocol.ppd),
        value_range=(-math.inf, 10),
        decimals=3,
        tolerance=0.01,
        extra="cvvdp",
    ),
    "pu21_vsi": _define_pyiqa("vsi", "The visual saliency-induced index"),
    "pu21_piqe": _define_pyiqa("piqe", "The no-reference PIQE score", maximum=100, decimals=2, tolerance=0.3),
    "pu21_fsim": _define_pyiqa("fsim", "The feature similarity"),
    "pu21_vif": _define_pyiqa("vif", "The visual information fidelity", maximum=math.inf, tolerance=1e-3),
    "pu21_cw_ssim": _define_pyiqa("cw_ssim", "The complex wavelet structural similarity", tolerance=1e-3),
    "pu21_gmsd": _define_pyiqa("gmsd", "The gradient magnitude similarity deviation"),
    "pu21_nlpd": _define_pyiqa("nlpd", "The normalized Laplacian pyramid distance", maximum=math.inf, tolerance=1e-3),
    "pu21_mad": _define_pyiqa("mad", "The most apparent distortion", maximum=math.inf, decimals=2, tolerance=0.3),
    "psnr_mu_corrected": _define_psnr(
        "PSNR-mu corrected",
        "PSNR-mu after a global tone and colour curve is fitted, which removes the error of an unknown camera curve.",
        None,
    ),
    "psnr_mu_clipped": _define_psnr(
        "PSNR-mu clipped", "The corrected PSNR-mu over the pixels that the reference frame clips.", None
    ),
    "psnr_mu_moving": _define_psnr(
        "PSNR-mu moving", "PSNR-mu over the pixels whose content moves between the frames of the bracket.", None
    ),
    "flicker": MetricSpec(
        label="Flicker",
        description="The change between consecutive images of a clip that the truth does not have; 0 is the best.",
        function=None,
        value_range=(0, math.inf),
        decimals=4,
        tolerance=3e-4,
        higher_is_better=False,
    ),
}

DIAGNOSTIC_KEYS = ("psnr_mu_corrected", "psnr_mu_clipped", "psnr_mu_moving")
"""The columns of `hdrbench.scoring.diagnostics`, in table order."""


def get_metric(key: str) -> MetricSpec:
    """Look up a score column.

    Raises:
        InputError: If `key` is not in `METRICS`.
    """
    if key not in METRICS:
        raise build_lookup_error("metric", key, METRICS)
    return METRICS[key]


def get_metric_function(key: str) -> MetricFunction:
    """Look up the function of a metric that a protocol can name.

    Raises:
        InputError: If `key` is unknown, or cannot be computed from a prediction and a truth alone.
    """
    function = get_metric(key).function
    if function is None:
        raise InputError(f"metric {key!r} cannot be selected: `hdrbench run` adds it to the scenes that it applies to")
    return function
