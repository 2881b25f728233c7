"""What calibration found, in the form that a prepared set stores."""

from itertools import pairwise
from typing import Literal

from pydantic import BaseModel, ConfigDict

from hdrbench.data.scene import get_reference_index

type ResponseOption = Literal["auto", "gamma", "srgb", "linear"]

_RESPONSE_DESCRIPTIONS = {
    "gamma": "gamma 2.2",
    "srgb": "the sRGB curve",
    "linear": "linear values",
    "estimated": "an estimated response curve",
}


class Calibration(BaseModel):
    """The response and the exposures with which a bracket was converted to gamma 2.2.

    Attributes:
        response: The curve that the frames were found, or declared, to have.
        is_measured: False if the frames were too uniform or too unlike to measure, or if the user gave the response.
        declared_stops: Each frame's exposure as its files or the user gave it, relative to the shortest.
        stops: The exposures that are used.
        white_level: The 16-bit code at which the frames clip, if it is below the largest code.
        black_level: The red, green and blue codes in [0, 1] without light, if they are above zero.
        curve: For an estimated response, the linear values of 17 evenly spaced codes from black to white.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    response: Literal["gamma", "srgb", "linear", "estimated"]
    is_measured: bool
    declared_stops: tuple[float, ...]
    stops: tuple[float, ...]
    white_level: int | None = None
    black_level: tuple[float, ...] | None = None
    curve: tuple[float, ...] | None = None

    @property
    def reference_gain(self) -> float:
        """The factor that takes a prediction from the scale of `stops` to that of `declared_stops`."""
        reference = get_reference_index(len(self.stops))
        return float(2 ** (self.stops[reference] - self.declared_stops[reference]))

    def describe(self) -> str:
        """Summarise the calibration in one line."""
        parts = [f"{'found' if self.is_measured else 'assumed'} {_RESPONSE_DESCRIPTIONS[self.response]}"]
        if self.white_level:
            parts.append(f"white level {self.white_level}")
        if self.black_level:
            parts.append(f"black level {', '.join(f'{level:.1%}' for level in self.black_level)}")
        steps, declared_steps = _format_steps(self.stops), _format_steps(self.declared_stops)
        if steps != declared_steps:
            parts.append(f"measured steps of {steps} stops (declared: {declared_steps})")
        elif steps:
            parts.append(f"steps of {steps} stops, as declared")
        return "; ".join(parts)


def _format_steps(stops: tuple[float, ...]) -> str:
    steps = [round(longer - shorter, 2) for shorter, longer in pairwise(stops)]
    if len(steps) <= 4:
        return ", ".join(f"{step:g}" for step in steps)
    return f"{min(steps):g} to {max(steps):g}" if min(steps) < max(steps) else f"{steps[0]:g}"
