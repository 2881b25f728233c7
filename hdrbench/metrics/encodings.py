"""Transfer functions that make linear values roughly uniform in perception.

Kalantari and Ramamoorthi, "Deep High Dynamic Range Imaging of Dynamic Scenes", 2017 (the mu-law).
Mantiuk and Azimi, "PU21: A novel perceptually uniform encoding for adapting existing quality metrics
for HDR", 2021.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

from hdrbench.metrics.backend.arrays import Array, get_namespace
from hdrbench.metrics.backend.pointwise import clamp_below
from hdrbench.metrics.validation import check_finite, check_positive, convert_to_float

PU21_PEAK = 256.0
"""The data range of metrics on PU21 values: about the code of 100 cd/m2, not the largest code."""

_PU21_NITS_RANGE = (0.005, 10_000)
# p1 to p7 of the variant `banding_glare`.
_PU21_PARAMETERS = (0.353487901, 0.3734658629, 8.277049286e-5, 0.9062562627, 0.09150303166, 0.9099517204, 596.3148142)


def mu_law(x: Any, mu: float = 5000) -> Array:
    """Compute ln(1 + mu x) / ln(1 + mu). Negative values count as 0, and there is no upper limit.

    Args:
        x: Linear values, nominally in [0, 1], as a number, an array or a tensor. Gradients flow.
        mu: The strength of the compression.

    Returns:
        The encoded values, of the same kind and shape as `x`.

    Raises:
        InputError: If `mu` is not positive, or `x` holds NaN or infinity and requires no gradient.

    Example:
        >>> round(mu_law(0.25), 4)
        0.8373
    """
    mu = check_positive(mu, "mu")
    values = _check_values(x, "the mu-law's input")
    encoded = get_namespace(values).log1p(mu * clamp_below(values, 0)) / math.log1p(mu)
    return float(encoded) if isinstance(x, Real) else encoded


def pu21(nits: Any) -> Array:
    """Compute the PU21 encoding (`banding_glare`), which is 0 at 0.005 cd/m2, 595.4 at 10,000, and constant outside.

    Args:
        nits: Values in cd/m2, as a number, an array or a tensor. Gradients flow.

    Returns:
        The encoded values, of the same kind and shape as `nits`.

    Raises:
        InputError: If `nits` holds NaN or infinity and requires no gradient.

    Example:
        >>> round(pu21(100), 1)
        256.4
    """
    encoded = encode_pu21(_check_values(nits, "PU21's input"))
    return float(encoded) if isinstance(nits, Real) else encoded


def encode_pu21(nits: Array, power: Callable[[Array, float], Array] = pow) -> Array:
    """`pu21` without validation. `power` can replace the built-in operator with a faster one."""
    p1, p2, p3, p4, p5, p6, p7 = _PU21_PARAMETERS
    compressed = power(nits.clip(*_PU21_NITS_RANGE), p4)
    ratio = (p1 + p2 * compressed) / (1 + p3 * compressed)
    return clamp_below(p7 * (power(ratio, p5) - p6), 0)


def _check_values(values: Any, name: str) -> Array:
    values = convert_to_float(values, name)
    # Inside a loss, the check would synchronize with the GPU at every step, and NaN means a diverged network.
    if not getattr(values, "requires_grad", False):
        check_finite(values, name)
    return values
