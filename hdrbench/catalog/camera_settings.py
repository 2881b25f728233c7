"""The parameter ranges of the simulated camera. docs/simulation.md describes each key."""

from typing import Annotated

from pydantic import Field

from hdrbench.catalog.cards import OMIT_IF_FALSY, Fraction, Record, ValueRange

# A setting that is off is omitted from what is hashed, so that it changes no dataset's fingerprint.
OptionalFraction = Annotated[Fraction, OMIT_IF_FALSY]


class CameraSettings(Record):
    """The ranges and probabilities from which the simulator samples the parameters of each scene."""

    clipped: Annotated[ValueRange, Field(description="fraction of pixels that the reference frame clips")] = (
        0.02,
        0.15,
    )
    noise: Annotated[ValueRange, Field(description="variance of shot noise at white")] = (1e-4, 3e-3)
    metering: Annotated[float, Field(ge=0, le=10)] = 0
    """The standard deviation of a single image's exposure, in stops."""
    noiseless: Fraction = 0
    curves: Fraction | None = None
    """The probability of a random response curve instead of gamma 2.2. None is 1 for single images, 0 for brackets."""
    jpeg: Fraction | None = None
    """The probability of JPEG compression. None is 0.5 for single images, 0 for brackets."""
    stops: ValueRange = (2, 3)
    shift: Fraction = 0.015
    motion: Fraction = 0.1
    still: Fraction = 0
    tinted: OptionalFraction = 0

    varied_curves: OptionalFraction = 0
    correlated_noise: OptionalFraction = 0
    sharpened: OptionalFraction = 0
    sixteen_bit: OptionalFraction = 0

    uneven_stops: OptionalFraction = 0
    mistimed: OptionalFraction = 0
    inconsistent: OptionalFraction = 0
    underexposed: OptionalFraction = 0
    slow_motion: OptionalFraction = 0
    turbulent: OptionalFraction = 0
    deformed: OptionalFraction = 0
    irregular: OptionalFraction = 0
    occluding: OptionalFraction = 0
    object_radius: Annotated[ValueRange | None, OMIT_IF_FALSY] = None
