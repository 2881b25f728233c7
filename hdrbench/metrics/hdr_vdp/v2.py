"""HDR-VDP 2.2.2 with its default options.

Mantiuk, Kim, Rempel and Heidrich, "HDR-VDP-2: A calibrated visual metric for visibility and quality
predictions in all luminance conditions", 2011. Narwaria, Mantiuk, Perreira Da Silva and Le Callet,
"HDR-VDP-2.2: A calibrated method for objective quality prediction of high-dynamic range and standard
images", 2015.
"""

import math
from collections.abc import Iterator

import numpy as np

from hdrbench.metrics.backend.arrays import Array, compute_plane_maximum, compute_plane_mean, get_namespace
from hdrbench.metrics.backend.fourier import ZeroPaddedFilter, compute_radial_frequencies
from hdrbench.metrics.backend.pointwise import (
    add_scaled,
    compute_clamped_power,
    compute_plane_dot,
    compute_power,
    compute_root,
)
from hdrbench.metrics.hdr_vdp.base import ReceptorSignal, VisualModel, VisualResponse
from hdrbench.metrics.hdr_vdp.masking import BandStrip, PyramidComparison
from hdrbench.metrics.hdr_vdp.pyramid import Pyramid, SteerablePyramid
from hdrbench.metrics.hdr_vdp.pyramid_filters import SP3
from hdrbench.metrics.hdr_vdp.vision import ContrastSensitivityFunction, ReceptorModel

_CSF = ContrastSensitivityFunction(
    luminances=(0.002, 0.02, 0.2, 2, 20, 150),
    parameters=(
        (0.991265, 0.800889, 0.476505, 0.405782, 0.334278, 0.394533),
        (3.74038, 3.54104, 4.37453, 4.40602, 3.79542, 2.7755),
        (0.50722, 0.682505, 0.750315, 0.935314, 1.07327, 1.16577),
        (4.46044, 4.94958, 5.28678, 5.61425, 6.4635, 7.45665),
    ),
)
_RECEPTOR_MATRICES = {
    # The authors' `ccfl-lcd` display, which both RGB encodings use as it is.
    3: (
        (0.1989961203379287, 0.40476260703812544, 0.05439061925532116),
        (0.04100586040758893, 0.25492330644134564, 0.050012248959300676),
        (0.01437736862111919, 0.4809208410841319, 0.45427589566935994),
    ),
    1: ((0.601847152244699,), (0.31670829557916946,), (0.9046706545995032,)),
}
_RECEPTORS = ReceptorModel(
    joint_peak=30.162,
    joint_knee_nits=4.0627,
    joint_inner_exponent=1.6596,
    joint_outer_exponent=0.2712,
    rod_peak=10**1.1414,
    rod_dark_exponent=1.2167,
    rod_dark_width=1.1478,
    gain=0.006894596 * 10**2.4,
)
# The authors' p and q.
_EXCITATION_EXPONENT, _MASKING_EXPONENT = 10**0.544068, 10**0.49576
_SELF_MASKING, _ORIENTATION_MASKING, _NEIGHBOUR_MASKING = 10**0.189065, 10**0.449199, 10**1.52512
_PSYCHOMETRIC_SLOPE = 3.5
_POOLING_FREQUENCIES = (0.1172, 0.2344, 0.4688, 0.9375, 1.875, 3.75, 7.5, 15, 30, 60)
_POOLING_WEIGHTS = (0, 0, 0.0003, 0.0003, 0.0398, 0.2690, 0.2142, 0.2832, 0.2832, 0)
_EPSILON = 1e-12
_BEST_QUALITY = 100


class HdrVdp2Model(VisualModel):
    """Version 2.2.2: four orientations, and optics that pad the image with black."""

    name = "HDR-VDP-2.2"
    pyramid = SteerablePyramid(SP3)
    _receptors = _RECEPTORS
    _optics_type = ZeroPaddedFilter
    _receptor_matrices = _RECEPTOR_MATRICES

    def compute_quality(self, test: Array) -> Array:
        """Compute Q for each image: 100 for no visible change, and less for more."""
        comparison = self._compare(test)
        frequencies = [self._get_band_frequency(band) for band in range(self._level_count + 2)]
        quality: Array = _BEST_QUALITY
        for band, weight in enumerate(np.interp(frequencies, _POOLING_FREQUENCIES, _POOLING_WEIGHTS).tolist()):
            # The base band is cheap. Including it keeps the result an array even if every weight is 0.
            if weight or band > self._level_count:
                for error in self._pool_errors(comparison, band):
                    quality = quality - weight * get_namespace(test).log1p(error / _EPSILON)
        return quality

    def compute_visibility(self, test: Array) -> Array:
        """Compute P_map, a plane of the probability that an observer sees a difference. It has no gradient."""
        xp = get_namespace(test)
        contrast = abs(self.pyramid.reconstruct(self._compute_visible_bands(test)))
        contrast *= contrast.sum() / (compute_plane_maximum(contrast) + _EPSILON)
        return abs(xp.expm1(contrast * -math.log(2)))

    def _compute_visible_bands(self, test: Array) -> Pyramid:
        """Replace each difference with its signed strength on the psychometric function's scale."""
        comparison, sign = self._compare(test), get_namespace(test).sign
        for band, planes in enumerate(comparison.differences):
            for strip in self._iterate_band(comparison, band):
                for plane, energy in zip(planes, self._compute_energies(strip, band), strict=True):
                    strength = compute_clamped_power(energy, _PSYCHOMETRIC_SLOPE / (2 * _EXCITATION_EXPONENT))
                    plane[strip.rows] = sign(plane[strip.rows]) * (self._get_band_scale(band) * strength)
        return comparison.differences

    def _pool_errors(self, comparison: PyramidComparison, band: int) -> list[Array]:
        """Compute the error of each orientation of `band` over the changed pixels."""
        totals: list[Array] = [0.0] * len(comparison.differences[band])
        for strip in self._iterate_band(comparison, band):
            squared_mask = strip.change_mask * strip.change_mask
            for orientation, energy in enumerate(self._compute_energies(strip, band)):
                totals[orientation] = totals[orientation] + compute_plane_dot(energy, squared_mask)
        # This is not an RMS: the authors divide by the pixel count outside the root.
        scale = self._get_band_scale(band) / math.prod(comparison.get_shape(band))
        return [scale * compute_root(total, 0.5) for total in totals]

    def _compute_energies(self, strip: BandStrip, band: int) -> Iterator[Array]:
        """Yield each orientation's squared ratio of the difference to the noise that masks it: (D / band scale)^2."""
        band_scale = self._get_band_scale(band)
        neighbour_weight = _NEIGHBOUR_MASKING / _SELF_MASKING * band_scale**_MASKING_EXPONENT
        masking_gain = compute_power(strip.sensitivity, _MASKING_EXPONENT)
        masking_gain *= _SELF_MASKING * band_scale ** (1 - _MASKING_EXPONENT)
        neural_noise = compute_power(strip.sensitivity, -2 * _EXCITATION_EXPONENT)
        planes = zip(strip.differences, strip.activities, strip.neighbour_activities, strict=True)
        other_orientations = _sum_other_orientations(strip.activities)
        for orientation, (difference, activity, neighbour_activity) in enumerate(planes):
            masking = compute_power(activity, _MASKING_EXPONENT)
            masking = add_scaled(masking, compute_power(neighbour_activity, _MASKING_EXPONENT), neighbour_weight)
            if other_orientations:
                cross_masking = compute_power(other_orientations[orientation], _MASKING_EXPONENT)
                masking = add_scaled(masking, cross_masking, _ORIENTATION_MASKING / _SELF_MASKING)
            masking *= masking_gain
            noise = masking * masking
            noise += neural_noise
            contrast = abs(difference)
            contrast *= 1 / band_scale
            energy = compute_clamped_power(contrast, 2 * _EXCITATION_EXPONENT)
            energy /= noise
            yield energy

    def _stimulate_receptors(self, blurred: list[Array]) -> ReceptorSignal:
        return self._compute_receptor_signal(blurred)

    def _adjust_bands(self, response: VisualResponse, reference: VisualResponse) -> Pyramid:
        """Filter the base band by the contrast sensitivity, padded with the mean of the reference's base band."""
        *bands, (base,) = response.bands
        base_ppd = 2 * math.sqrt(2) * self._get_band_frequency(self._level_count + 1)
        log_luminance = get_namespace(base).log(compute_plane_mean(response.adaptation))
        gain = _CSF.evaluate(compute_radial_frequencies(base) * base_ppd, log_luminance)
        filtered_base = ZeroPaddedFilter(gain).apply(base - compute_plane_mean(reference.bands[-1][0]))
        return [*(list(planes) for planes in bands), [filtered_base]]

    def _compute_sensitivity(self, frequency: Array, log_luminance: Array) -> Array:
        return _CSF.evaluate(frequency, log_luminance)

    def _compute_base_sensitivity(self, comparison: PyramidComparison) -> Array:
        return 1.0

    def _get_band_scale(self, band: int) -> float:
        return 2.0**band


def _sum_other_orientations(activities: list[Array]) -> list[Array]:
    """For each of four orientations, sum the activities of the other three. A single orientation has no others."""
    if len(activities) == 1:
        return []
    first, second, third, fourth = activities
    first_pair, second_pair = first + second, third + fourth
    return [second + second_pair, first + second_pair, first_pair + fourth, first_pair + third]
