"""HDR-VDP 3.0.7, the `quality` task, for the default observer of 24 years.

Mantiuk, Hammou and Hanji, "HDR-VDP-3: A multi-metric for predicting image differences, quality and
contrast distortions in high dynamic range and regular content", 2023.
"""

import math

import numpy as np

from hdrbench.metrics.backend.arrays import (
    Array,
    cast_like,
    compute_plane_mean,
    get_namespace,
    is_tensor,
    map_strips,
    to_float64,
)
from hdrbench.metrics.backend.correlation import correlate_valid
from hdrbench.metrics.backend.filters import correlate_separable, take_indices
from hdrbench.metrics.backend.fourier import MirroredFilter
from hdrbench.metrics.backend.pointwise import (
    add_scaled,
    clamp_below,
    compute_clamped_power,
    compute_exp,
    compute_log,
    compute_plane_sum,
    compute_power,
    compute_weighted_sum,
)
from hdrbench.metrics.backend.resize import resize_plane
from hdrbench.metrics.hdr_vdp.base import ReceptorSignal, VisualModel, VisualResponse
from hdrbench.metrics.hdr_vdp.masking import BandStrip, PyramidComparison
from hdrbench.metrics.hdr_vdp.pyramid import Pyramid, SteerablePyramid
from hdrbench.metrics.hdr_vdp.pyramid_filters import SP0
from hdrbench.metrics.hdr_vdp.vision import LOG_LUMINANCE_RANGE, ContrastSensitivityFunction, ReceptorModel, compute_mtf

_CSF = ContrastSensitivityFunction(
    luminances=(0.0002, 0.002, 0.02, 0.2, 2, 20, 150),
    parameters=(
        (1.26181, 0.893585, 0.84864, 0.699243, 0.530826, 0.459297, 0.312626),
        (4.27832, 4.27832, 3.57253, 3.94545, 4.25337, 3.78765, 4.15264),
        (0.361902, 0.361902, 0.530355, 0.68608, 0.866916, 0.981028, 0.952367),
        (3.11914, 2.18938, 3.12486, 4.41846, 4.65117, 4.33546, 3.22389),
    ),
)
_BT709_TO_NATIVE = (
    (1.110616346508152, 0.003048952433086447, 0.001038426130997261),
    (-0.006644943882086889, 0.977233370784553, -0.002130344455291853),
    (0.003319996939378834, 0.014403365517922054, 0.9903247293467548),
)
_RECEPTOR_MATRICES = {
    # The authors' `led-lcd-srgb` display.
    3: (
        (0.1582537045824601, 0.44757061515764274, 0.041869609863841487),
        (0.0321684220938571, 0.2814425390653604, 0.03869510923683812),
        (0.03795391950599899, 0.6257346224708813, 0.36617348374792014),
    ),
    1: ((0.6529314083502782,), (0.3470685916497218,), (1.01713006795393,)),
}
_RECEPTORS = ReceptorModel(
    joint_peak=315.98,
    joint_knee_nits=6.7977,
    joint_inner_exponent=1.6008,
    joint_outer_exponent=0.25534,
    rod_peak=10**1.8,
    rod_dark_exponent=1.095,
    rod_dark_width=1.32,
    gain=10**0.203943775672,
)
_MINIMUM_NATIVE_NITS = 1e-6
_ADAPTATION_SIGMA_DEGREES = 10**-0.781367
# From this sigma, in pixels, the authors apply the Gaussian through a DFT.
_FOURIER_GAUSSIAN_SIGMA = 4.3
# Nearly all of that filter's weight is within this many sigmas.
_FOURIER_GAUSSIAN_REACH = 5.5
_OBSERVER_AGE, _CALIBRATION_AGE = 24, 28
# The authors' p and q.
_EXCITATION_EXPONENT, _MASKING_EXPONENT = 10**0.3424, 10**0.108934275615
_SELF_MASKING, _NEIGHBOUR_MASKING = 10**1.41846291721, 10**0.136877512403
_POOLING_EXPONENT = 0.8
_ERROR_FLOOR = math.exp(-4)
_BEST_JOD, _JOD_SCALE, _JOD_EXPONENT = 10, 0.52, 1.2812


class HdrVdp3Model(VisualModel):
    """Version 3.0.7: one orientation, local adaptation, a pupil, and optics that mirror the image."""

    name = "HDR-VDP-3"
    pyramid = SteerablePyramid(SP0)
    _receptors = _RECEPTORS
    _optics_type = MirroredFilter
    _receptor_matrices = _RECEPTOR_MATRICES

    def compute_quality(self, test: Array) -> Array:
        """Compute each image's quality in just-objectionable differences (JOD): 10 for no visible change."""
        comparison = self._compare(test)
        errors = [self._pool_error(comparison, band) for band in range(self._level_count + 2)]
        log_error = get_namespace(test).log1p(sum(errors) / len(errors) / _ERROR_FLOOR)
        return _BEST_JOD - _JOD_SCALE * log_error**_JOD_EXPONENT

    def _pool_error(self, comparison: PyramidComparison, band: int) -> Array:
        """Compute the Minkowski mean of the distortion of `band` over the changed pixels."""
        total: Array = 0.0
        for strip in self._iterate_band(comparison, band):
            distortion = _compute_distortion(strip) * abs(strip.change_mask)
            total = total + compute_plane_sum(compute_clamped_power(distortion, _POOLING_EXPONENT))
        return (total / math.prod(comparison.get_shape(band))) ** (1 / _POOLING_EXPONENT)

    def _count_levels(self, height: int, width: int) -> int:
        return min(super()._count_levels(height, width), max(math.ceil(math.log2(self._ppd)) - 2, 0))

    def _decode_strip(self, image: Array) -> list[Array]:
        channels = super()._decode_strip(image)
        if len(channels) == 1:
            return channels
        return [clamp_below(compute_weighted_sum(channels, row), _MINIMUM_NATIVE_NITS) for row in _BT709_TO_NATIVE]

    def _stimulate_receptors(self, blurred: list[Array]) -> ReceptorSignal:
        xp, (height, width) = get_namespace(blurred[0]), blurred[0].shape[-2:]
        (log_luminance,) = map_strips(self._compute_log_luminance, *blurred)
        log_adaptation = _blur_gaussian(log_luminance, _ADAPTATION_SIGMA_DEGREES * self._ppd)
        flux = xp.exp(compute_plane_mean(log_adaptation)) * (height * width / self._ppd / self._ppd)
        diameter_ratio = _compute_pupil_diameter(flux, _OBSERVER_AGE) / _compute_pupil_diameter(flux, _CALIBRATION_AGE)
        response = self._compute_receptor_signal(blurred, 2 * xp.log(diameter_ratio)).response
        return ReceptorSignal(compute_exp(log_adaptation), response)

    def _compute_log_luminance(self, *channels: Array) -> list[Array]:
        absorbed = self._mix_receptors(*channels)
        long_cones, medium_cones = next(absorbed), next(absorbed)
        return [compute_log(long_cones + medium_cones)]

    def _adjust_bands(self, response: VisualResponse, reference: VisualResponse) -> Pyramid:
        """Normalize each band to the image's contrast, and remove the base band's mean."""
        *planes, base = (plane * 0.5**band if band else plane for band, (plane,) in enumerate(response.bands))
        return [[plane] for plane in (*planes, base - compute_plane_mean(base))]

    def _compute_sensitivity(self, frequency: Array, log_luminance: Array) -> Array:
        return _CSF.evaluate(frequency, log_luminance) / compute_mtf(frequency)

    def _compute_base_sensitivity(self, comparison: PyramidComparison) -> Array:
        """Evaluate the sensitivity at the strongest frequency of the difference."""
        (difference,) = comparison.differences[-1]
        frequency = 2 * self._get_band_frequency(self._level_count + 1) * _find_strongest_frequency(difference)
        log_adaptation = resize_plane(comparison.log_adaptation, difference.shape[-2:]).clip(*LOG_LUMINANCE_RANGE)
        return self._compute_sensitivity(frequency, compute_plane_mean(log_adaptation))

    def _get_band_scale(self, band: int) -> float:
        return 1.0


def _compute_distortion(strip: BandStrip) -> Array:
    """Compute |D|, the ratio of the difference to the noise that masks it."""
    masking = compute_power(strip.activities[0], _MASKING_EXPONENT)
    masking *= _SELF_MASKING
    masking = add_scaled(masking, compute_power(strip.neighbour_activities[0], _MASKING_EXPONENT), _NEIGHBOUR_MASKING)
    squared_noise = masking * masking
    squared_noise += compute_power(strip.sensitivity, -2 * _EXCITATION_EXPONENT)
    excitation = compute_clamped_power(abs(strip.differences[0]), _EXCITATION_EXPONENT)
    return excitation / get_namespace(squared_noise).sqrt(squared_noise)


def _find_strongest_frequency(plane: Array) -> Array:
    """Find the radius of each image's strongest non-zero frequency, ... x 1 x 1, with 1 at an axis's highest."""
    height, width = plane.shape[-2:]
    magnitudes = abs(get_namespace(plane).fft.rfft2(to_float64(plane.detach() if is_tensor(plane) else plane)))
    vertical = np.minimum(np.arange(height), height - np.arange(height)) / (height // 2)
    horizontal = np.arange(magnitudes.shape[-1]) / (width // 2)
    radii = cast_like(np.hypot(vertical[:, None], horizontal).ravel()[1:], magnitudes)
    strongest = magnitudes.reshape(*plane.shape[:-2], 1, 1, -1)[..., 1:].argmax(-1)
    return cast_like(radii[strongest], plane)


def _compute_pupil_diameter(flux: Array, age: float) -> Array:
    """Watson and Yellott's formula, in mm, for a flux in cd/m2 times square degrees."""
    compressed_flux = (flux / 846) ** 0.41
    diameter = 7.75 - 5.75 * compressed_flux / (compressed_flux + 2)
    return diameter + (age - 28.58) * (0.02132 - 0.009562 * diameter)


def _blur_gaussian(plane: Array, sigma: float) -> Array:
    height, width = plane.shape[-2:]
    vertical_kernel, row_indices = _build_gaussian_kernel(height, sigma)
    horizontal_kernel, column_indices = _build_gaussian_kernel(width, sigma)
    padded = take_indices(take_indices(plane, row_indices, -2), column_indices, -1)
    if is_tensor(plane):
        return correlate_valid(padded, [np.outer(vertical_kernel, horizontal_kernel)])[0]
    blurred = correlate_separable(padded[None, :, :, None], vertical_kernel, horizontal_kernel)[0, :, :, 0]
    return blurred[len(vertical_kernel) // 2 :, len(horizontal_kernel) // 2 :][:height, :width]


def _build_gaussian_kernel(length: int, sigma: float) -> tuple[Array, Array]:
    """Return a kernel, and the indices that pad an axis of `length` pixels for it."""
    if sigma < _FOURIER_GAUSSIAN_SIGMA:
        radius = math.floor(6 * sigma + 0.5) // 2
        kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        return kernel / kernel.sum(), np.arange(-radius, length + radius).clip(0, length - 1)
    # The authors filter a DFT of twice the length, padded only at the end, so the last pixel also precedes the first.
    periodic_kernel = np.fft.irfft(np.exp(-0.5 * (sigma * np.linspace(0, np.pi, length + 1)) ** 2))
    periodic_kernel[length] /= 2
    radius = min(math.ceil(_FOURIER_GAUSSIAN_REACH * sigma), length)
    indices = np.minimum(np.arange(-radius, length + radius) % (2 * length), length - 1)
    return periodic_kernel[np.arange(-radius, radius + 1)], indices
