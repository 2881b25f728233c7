"""The visual pathway that HDR-VDP 2.2 and 3 share: display, optics, receptors, pyramid and masking."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from hdrbench.metrics.backend.arrays import (
    Array,
    compute_plane_maximum,
    compute_plane_mean,
    get_namespace,
    map_strips,
    select_per_image,
    to_float32,
    to_float64,
)
from hdrbench.metrics.backend.fourier import MirroredFilter, ZeroPaddedFilter
from hdrbench.metrics.backend.pointwise import LookupTable, compute_log, compute_maximum_distance, compute_weighted_sum
from hdrbench.metrics.colour import split_channels
from hdrbench.metrics.hdr_vdp.display import check_encoding, compute_change_mask, decode_channel
from hdrbench.metrics.hdr_vdp.masking import BandStrip, PyramidComparison
from hdrbench.metrics.hdr_vdp.pyramid import Pyramid, SteerablePyramid
from hdrbench.metrics.hdr_vdp.vision import LOG_LUMINANCE_RANGE, LUMINANCE_RANGE, ReceptorModel, compute_optical_gain
from hdrbench.metrics.validation import check_positive

type Matrix = tuple[tuple[float, ...], ...]
type OpticalFilter = MirroredFilter | ZeroPaddedFilter

# The clamp on retinal luminance. The lower bound also surrounds the image, if the optics pad it with a constant.
_DARKEST_NITS, _BRIGHTEST_NITS = 1e-5, 1e10
_SENSITIVITY_TABLE_SIZE = 256


class RetinalImage(NamedTuple):
    """Each channel of the reference in cd/m2, as the display emits it and after the eye's optics."""

    emitted: list[Array]
    blurred: list[Array]
    optics: OpticalFilter


class ReceptorSignal(NamedTuple):
    """The adapting luminance, and the summed response of the receptors without its mean."""

    adaptation: Array
    response: Array


class VisualResponse(NamedTuple):
    """The adapting luminance of one image, and its bands before the base band is filtered."""

    adaptation: Array
    bands: Pyramid


class VisualModel(ABC):
    """Compares test images with one reference. Images have the shape ... x H x W x C and are not validated.

    Args:
        reference: An array, or a tensor that may have batch axes and require a gradient.
        encoding: One of `ENCODINGS`.
        ppd: Pixels per degree of visual angle.
        scale: The factor applied to the pixel values of every image before they are decoded.
        float64: Whether to compute in float64 instead of float32.
        reusable: If False, only one test image can be compared, and the reference's planes are freed along the way.
    """

    name: ClassVar[str]
    pyramid: ClassVar[SteerablePyramid]
    _receptors: ClassVar[ReceptorModel]
    _optics_type: ClassVar[type[OpticalFilter]]
    _receptor_matrices: ClassVar[Mapping[int, Matrix]]
    """By the number of channels: their weights for L cones, M cones and rods."""

    def __init__(
        self,
        reference: Array,
        encoding: str,
        ppd: float,
        *,
        scale: float = 1.0,
        float64: bool = False,
        reusable: bool = False,
    ) -> None:
        check_encoding(encoding, reference.shape[-1])
        self._ppd, self._scale = check_positive(ppd, "ppd"), check_positive(scale, "scale")
        self._encoding = encoding
        zero = get_namespace(reference).zeros_like(reference[..., :1, :1, 0])
        self._like = to_float64(zero) if float64 else to_float32(zero)
        self._level_count = self._count_levels(*reference.shape[-3:-1])
        self._cone_table, self._rod_table = self._receptors.build_tables(self._like)

        emitted = self._decode(reference)
        optics = self._optics_type(compute_optical_gain(emitted[0], self._ppd))
        blurred = [_blur_above_baseline(optics, plane, _DARKEST_NITS, _DARKEST_NITS) for plane in emitted]
        self._reference_image = RetinalImage(emitted, blurred, optics)
        self._reference_response = self._decompose(self._stimulate_receptors(blurred)) if reusable else None

    @abstractmethod
    def compute_quality(self, test: Array) -> Array:
        """Compute the score of each image of `test`, in float64."""

    @abstractmethod
    def _stimulate_receptors(self, blurred: list[Array]) -> ReceptorSignal:
        """Convert the channels on the retina to the receptors' signal."""

    @abstractmethod
    def _adjust_bands(self, response: VisualResponse, reference: VisualResponse) -> Pyramid:
        """Return the bands of `response` as masking takes them, in new lists."""

    @abstractmethod
    def _compute_sensitivity(self, frequency: Array, log_luminance: Array) -> Array:
        """Evaluate the contrast sensitivity function at a plane of frequencies."""

    @abstractmethod
    def _compute_base_sensitivity(self, comparison: PyramidComparison) -> Array:
        """Compute the sensitivity in the base band, with one value for each image."""

    @abstractmethod
    def _get_band_scale(self, band: int) -> float:
        """Return how much larger than the image's contrast the values of `band` are."""

    def _count_levels(self, height: int, width: int) -> int:
        return self.pyramid.count_levels(height, width)

    def _get_band_frequency(self, band: int) -> float:
        """Return the peak frequency of `band` in cycles per degree."""
        return self._ppd / 2.0 ** (band + 1)

    def _decode(self, image: Array) -> list[Array]:
        return map_strips(self._decode_strip, image)

    def _decode_strip(self, image: Array) -> list[Array]:
        scaled = image if self._scale == 1 else image * self._scale
        return [decode_channel(channel, self._encoding, self._like) for channel in split_channels(scaled)]

    def _blur_test(self, emitted: list[Array]) -> list[Array]:
        """Pass the test image's channels through the optics. `emitted` is emptied.

        A DFT's rounding error follows the brightest pixel, and would swamp a faint change in the shadows.
        So where a channel is close to the reference's, only their difference is filtered.
        """
        reference, blurred = self._reference_image, []
        for reference_emitted, reference_blurred in zip(reference.emitted, reference.blurred, strict=True):
            plane = emitted.pop(0)
            is_close = compute_maximum_distance(plane, reference_emitted) < compute_plane_maximum(plane)
            baseline = select_per_image(is_close, reference_emitted, _DARKEST_NITS)
            blurred_baseline = select_per_image(is_close, reference_blurred, _DARKEST_NITS)
            blurred.append(_blur_above_baseline(reference.optics, plane, baseline, blurred_baseline))
        return blurred

    def _mix_receptors(self, *channels: Array) -> Iterator[Array]:
        """Yield the luminance that L cones, M cones and rods absorb."""
        clamped = [channel.clip(_DARKEST_NITS, _BRIGHTEST_NITS) for channel in channels]
        return (compute_weighted_sum(clamped, weights) for weights in self._receptor_matrices[len(channels)])

    def _compute_receptor_signal(self, blurred: list[Array], log_transmission: Array = 0.0) -> ReceptorSignal:
        """`log_transmission` is the log of the fraction of the light that the pupil transmits."""

        def respond(*channels: Array) -> list[Array]:
            long_cones, medium_cones, rods = self._mix_receptors(*channels)
            response = self._cone_table.interpolate(compute_log(long_cones), log_transmission)
            response += self._cone_table.interpolate(compute_log(medium_cones), log_transmission)
            response += self._rod_table.interpolate(compute_log(rods), log_transmission)
            return [long_cones + medium_cones, response]

        luminance, response = map_strips(respond, *blurred)
        response -= compute_plane_mean(response)
        return ReceptorSignal(luminance, response)

    def _decompose(self, signal: ReceptorSignal) -> VisualResponse:
        return VisualResponse(signal.adaptation, self.pyramid.decompose(signal.response, self._level_count))

    def _get_reference_response(self) -> VisualResponse:
        """Unless the model is reusable, the reference's pyramid is built only once its retinal image can be freed."""
        if self._reference_response is not None:
            return self._reference_response
        signal = self._stimulate_receptors(self._reference_image.blurred)
        del self._reference_image
        return self._decompose(signal)

    def _compare(self, test_image: Array) -> PyramidComparison:
        if not hasattr(self, "_reference_image"):
            raise RuntimeError(f"this {self.name} model was created with reusable=False and has been used")
        emitted = self._decode(test_image)
        change_mask = compute_change_mask(emitted, self._reference_image.emitted)
        test_signal = self._stimulate_receptors(self._blur_test(emitted))
        reference = self._get_reference_response()
        test = self._decompose(test_signal)
        del test_signal
        (log_adaptation,) = map_strips(_compute_log_adaptation, test.adaptation, reference.adaptation)
        test_bands, reference_bands = self._adjust_bands(test, reference), self._adjust_bands(reference, reference)
        del test, reference  # so that the comparison can free each band once it has used it
        return PyramidComparison(test_bands, reference_bands, change_mask, log_adaptation)

    def _iterate_band(self, comparison: PyramidComparison, band: int) -> Iterator[BandStrip]:
        if band > self._level_count:
            sensitivity = self._compute_base_sensitivity(comparison)
        else:
            log_luminances = np.linspace(*LOG_LUMINANCE_RANGE, _SENSITIVITY_TABLE_SIZE)
            samples = self._compute_sensitivity(np.full((1, 1), self._get_band_frequency(band)), log_luminances)
            sensitivity = LookupTable(samples[0], *LOG_LUMINANCE_RANGE, self._like)
        # The base band masks no other band.
        neighbours = [other for other in (band - 1, band + 1) if 0 <= other <= self._level_count]
        return comparison.iterate_band(
            band, sensitivity, {other: 1 / self._get_band_scale(other) for other in neighbours}
        )


def _blur_above_baseline(optics: OpticalFilter, plane: Array, baseline: Array, blurred_baseline: Array) -> Array:
    blurred = optics.apply(plane - baseline)
    blurred += blurred_baseline
    return blurred


def _compute_log_adaptation(test: Array, reference: Array) -> list[Array]:
    return [compute_log(((test + reference) * 0.5).clip(*LUMINANCE_RANGE))]
