"""Scoring predictions against one truth: crop, alignment and metrics."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hdrbench import metrics
from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.errors import InputError, TooSmallError
from hdrbench.images.colour import compute_luminance
from hdrbench.images.types import Image
from hdrbench.metrics.backend.arrays import to_numpy
from hdrbench.scoring import alignment
from hdrbench.scoring.aligned_image import AlignedImage
from hdrbench.scoring.metric_registry import get_metric_function

# A truth whose maximum is below this many cd/m2 is taken to hold relative values.
_MINIMUM_ABSOLUTE_PEAK = 2
# Leaves room in float32 for the conversion to cd/m2.
_MAXIMUM_VALUE = 1e30


@dataclass(frozen=True)
class SceneScores:
    """The scores of one prediction under one protocol."""

    values: dict[str, float]
    gain: float
    """The factor that was applied to the prediction."""
    white: float
    """The value of the truth that became 1."""
    too_small: dict[str, str] = field(default_factory=dict)
    """The error message of each metric for which the image is too small."""


class Scorer:
    """Scores any number of predictions against one truth. Work that depends only on the truth is done once.

    Args:
        protocol: The crop, the alignment and the metrics.
        truth: Linear RGB, H x W x 3. It is not modified.
        device: The torch device on which the metrics run.
        low_memory: Keep none of HDR-VDP's work for the next prediction. The scores are the same.

    Raises:
        InputError: If the truth is black, smaller than the protocol's border, or not in cd/m2 when it must be.
    """

    def __init__(self, protocol: ProtocolCard, truth: Image, device: str = "cpu", *, low_memory: bool = False) -> None:
        self.protocol, self.device = protocol, device
        truth = np.maximum(self.crop_border(truth), 0)
        self.white = protocol.nits if protocol.absolute else 1.0
        if protocol.absolute and truth.max() < _MINIMUM_ABSOLUTE_PEAK:
            raise InputError(
                f"its values (at most {truth.max():.3g}) do not look like cd/m2; use protocol standard instead"
            )
        if protocol.align == "gain":
            luminance = compute_luminance(truth)
            self._midtone_mask = alignment.select_midtones(luminance)
            self._midtone_luminance = luminance[self._midtone_mask]
            self.white = alignment.compute_white_point(luminance, protocol.percentile)
        elif protocol.align == "maximum":
            self.white = float(truth.max())
        if not self.white > 0:
            raise InputError("the truth is black throughout, so it gives no scale")
        self.truth = AlignedImage(_scale_in_place(truth, 1 / self.white), protocol, device, low_memory=low_memory)

    def crop_border[T: np.generic](self, image: NDArray[T]) -> NDArray[T]:
        """Return a view of `image` (H x W or H x W x 3) without the protocol's border."""
        border, (height, width) = self.protocol.border, image.shape[:2]
        if min(height, width) <= 2 * border:
            raise InputError(f"a border of {border} leaves nothing of {width}x{height} pixels")
        return image[border : height - border, border : width - border]

    def align(self, prediction: Image) -> tuple[AlignedImage, float]:
        """Crop and scale `prediction` (H x W x 3) as the protocol specifies. Return the aligned image and the gain."""
        test = np.maximum(self.crop_border(prediction), 0)
        gain = self._fit_gain(test)
        unit = _scale_in_place(test, gain / self.white)
        if self.protocol.curve_correction:
            unit = self.correct_camera_curve(unit)
        return AlignedImage(unit, self.protocol, self.device), gain

    def correct_camera_curve(self, unit: Image) -> Image:
        """Apply the global tone and colour curves that bring `unit`, an aligned image, closest to the truth."""
        nits = self.protocol.nits
        corrected: Image = metrics.correct_camera_curve(unit * nits, self.truth.unit * nits)
        corrected /= nits
        return corrected

    def score(self, prediction: Image) -> SceneScores:
        """Compute the protocol's metrics for `prediction`, which is linear RGB of the truth's shape."""
        return self.score_aligned(*self.align(prediction))

    def score_aligned(self, test: AlignedImage, gain: float) -> SceneScores:
        """Compute the protocol's metrics for the results of `align`. The caller can free the prediction before this."""
        scores = SceneScores({}, gain, self.white)
        for key in self.protocol.metrics:
            try:
                scores.values[key] = get_metric_function(key)(test, self.truth)
            except TooSmallError as error:
                scores.too_small[key] = str(error)
        return scores

    def compute_visibility(self, test: AlignedImage) -> Image:
        """Compute HDR-VDP-2.2's probability, H x W, that an observer sees a difference from the truth."""
        return np.asarray(to_numpy(self.truth.compute_visibility(test)), np.float32)

    def _fit_gain(self, test: Image) -> float:
        if self.protocol.align == "gain":
            return alignment.fit_gain(compute_luminance(test)[self._midtone_mask], self._midtone_luminance)
        if self.protocol.align == "maximum":
            return self.white / (float(test.max()) or self.white)
        return 1.0


def _scale_in_place(image: Image, factor: float) -> Image:
    """Multiply `image` by `factor`, which may be outside float32's range, and clamp the product to that range."""
    with np.errstate(over="ignore"):
        np.multiply(image, np.float64(factor), out=image, casting="same_kind")
    return np.minimum(image, _MAXIMUM_VALUE, out=image)
