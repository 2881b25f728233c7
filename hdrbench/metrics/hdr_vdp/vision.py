"""Models of the eye: optical blur, receptor responses and contrast sensitivity.

Spatial frequencies are in cycles per degree. Every logarithm of a luminance is the natural one, of cd/m2.
"""

import math
from typing import NamedTuple

import numpy as np

from hdrbench.metrics.backend.arrays import Array, get_namespace, is_tensor, map_strips
from hdrbench.metrics.backend.fourier import compute_radial_frequencies
from hdrbench.metrics.backend.pointwise import (
    LookupTable,
    clamp_below,
    compute_exp,
    compute_weighted_sum,
    interpolate_linearly,
)

LUMINANCE_RANGE = (1e-5, 1e5)
"""The luminances that the lookup tables cover."""
LOG_LUMINANCE_RANGE = (math.log(LUMINANCE_RANGE[0]), math.log(LUMINANCE_RANGE[1]))

# The modulation transfer function is a sum of exponentials. Each term is a weight and a decay in degrees.
_MTF_U, _MTF_V = 0.061466549455263, 0.9972737002377707
_MTF_TERMS = (
    (0.426 * _MTF_V, 0.028),
    (0.574 * _MTF_V, 0.37),
    ((1 - _MTF_V) * _MTF_U, 37),
    ((1 - _MTF_V) * (1 - _MTF_U), 360),
)
# Exponentials below e^-30 are negligible, and those below e^-60 would lead to slow subnormal numbers.
_NEGLIGIBLE_EXPONENT, _LOWEST_EXPONENT = -30, -60

_RESPONSE_TABLE_SIZE = 2048
_ROD_PEAK_NITS = 1.1732
_ROD_BRIGHT_EXPONENT, _ROD_BRIGHT_WIDTH = 2.9899, 0.5547
_MINIMUM_CONE_SENSITIVITY = 1e-3
_CSF_LOW_FREQUENCY_CUTOFF = 7


def compute_mtf(frequency: Array) -> Array:
    """Compute the modulation transfer of the eye's optics at a plane of frequencies."""
    lowest = 0.0 if is_tensor(frequency) else float(frequency.min())
    terms = [(weight, decay) for weight, decay in _MTF_TERMS if -decay * lowest > _NEGLIGIBLE_EXPONENT]
    weights, decays = zip(*(terms or _MTF_TERMS[:1]), strict=True)
    exponentials = [compute_exp(clamp_below(frequency * -decay, _LOWEST_EXPONENT)) for decay in decays]
    return compute_weighted_sum(exponentials, weights)


def compute_optical_gain(plane: Array, ppd: float) -> Array:
    """Compute the gain with which a Fourier filter blurs `plane` as the eye's optics do."""
    return map_strips(lambda frequency: [compute_mtf(frequency * ppd)], compute_radial_frequencies(plane))[0]


class ReceptorModel(NamedTuple):
    """The sensitivity of cones and rods together ("joint"), and of rods alone, as functions of luminance."""

    joint_peak: float
    joint_knee_nits: float
    joint_inner_exponent: float
    joint_outer_exponent: float
    rod_peak: float
    rod_dark_exponent: float
    rod_dark_width: float
    gain: float

    def build_tables(self, like: Array) -> tuple[LookupTable, LookupTable]:
        """Build the responses of a cone and of a rod, from log luminance to just-noticeable differences."""
        log_nits, log_step = np.linspace(*LOG_LUMINANCE_RANGE, _RESPONSE_TABLE_SIZE, retstep=True)
        nits = np.exp(log_nits)
        rod_sensitivity = self._compute_rod_sensitivity(nits)
        knee_term = (self.joint_knee_nits / nits) ** self.joint_inner_exponent
        joint_sensitivity = self.joint_peak * (knee_term + 1) ** -self.joint_outer_exponent
        both_cones = np.maximum(joint_sensitivity - rod_sensitivity, _MINIMUM_CONE_SENSITIVITY)
        cone_sensitivity = np.interp(2 * nits, nits, both_cones) / 2

        def integrate(sensitivity: Array) -> LookupTable:
            trapezoids = (sensitivity[1:] + sensitivity[:-1]) / 2 * log_step
            response = self.gain * np.cumulative_sum(trapezoids, include_initial=True)
            return LookupTable(response, *LOG_LUMINANCE_RANGE, like)

        return integrate(cone_sensitivity), integrate(rod_sensitivity)

    def _compute_rod_sensitivity(self, nits: Array) -> Array:
        decades_from_peak = abs(np.log10(nits / _ROD_PEAK_NITS))
        bright_falloff = decades_from_peak**_ROD_BRIGHT_EXPONENT / _ROD_BRIGHT_WIDTH
        dark_falloff = decades_from_peak**self.rod_dark_exponent / self.rod_dark_width
        return self.rod_peak * np.exp(-np.where(nits > _ROD_PEAK_NITS, bright_falloff, dark_falloff))


class ContrastSensitivityFunction(NamedTuple):
    """The authors' parameters p1 to p4, each fitted at every one of `luminances`."""

    luminances: tuple[float, ...]
    parameters: tuple[tuple[float, ...], ...]

    def evaluate(self, frequency: Array, log_luminance: Array) -> Array:
        """Compute the sensitivity. The arguments broadcast against each other."""
        xp, knots = get_namespace(frequency), [math.log(nits) for nits in self.luminances]
        p1, p2, p3, p4 = (interpolate_linearly(log_luminance, knots, values) for values in self.parameters)
        low_frequency_loss = -xp.expm1(-((frequency / _CSF_LOW_FREQUENCY_CUTOFF) ** 2))
        return p4 * low_frequency_loss ** (p3 / 2) / xp.sqrt(1 + (p1 * frequency) ** p2)
