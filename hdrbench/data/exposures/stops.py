"""Parsing exposure values, and converting times and camera settings to stops."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from hdrbench.errors import InputError
from hdrbench.images.header import ExposureSettings

MAX_STOPS = 40
MAX_FILE_BYTES = 2**16

_MAX_SETTING = 1e9
_MIN_F_NUMBER = 0.01
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
_VALUE = re.compile(rf"(?P<numerator>{_NUMBER})(?:/(?P<denominator>{_NUMBER}))?(?P<unit>s|sec|ev|stops?)?", re.ASCII)


class ExposureValue(NamedTuple):
    """A number from an exposure file. `is_seconds` if it has that unit, or is an unsigned fraction without a unit."""

    number: float
    is_seconds: bool


def parse_value(word: str) -> ExposureValue | None:
    """Parse a lower-case `word` such as "-2", "1,7ev", "1/250" or "0.004s". Return None if it is not a number."""
    if not (match := _VALUE.fullmatch(word)):
        return None
    numerator = float(match["numerator"].replace(",", "."))
    denominator = float((match["denominator"] or "1").replace(",", "."))
    is_unsigned_fraction = bool(match["denominator"]) and not word.startswith(("+", "-"))
    is_seconds = match["unit"] in ("s", "sec") if match["unit"] else is_unsigned_fraction
    return ExposureValue(numerator / denominator if denominator else math.nan, is_seconds)


def validate_stops(stops: Sequence[float], origin: object) -> list[float]:
    """Return `stops` as a list. Raises InputError, naming `origin`, unless they are finite and within `MAX_STOPS`."""
    if not all(map(math.isfinite, stops)) or max(stops) - min(stops) > MAX_STOPS:
        raise InputError(f"{origin}: exposures must be finite and at most {MAX_STOPS} stops apart")
    return list(stops)


def convert_times_to_stops(times: Sequence[float], origin: object) -> list[float]:
    """Return the base-2 logarithms of `times`. Raises InputError, naming `origin`, if they are out of range."""
    if not all(time > 0 for time in times):
        raise InputError(f"{origin}: exposure times must be above 0")
    return validate_stops([math.log2(time) for time in times], origin)


def convert_settings_to_stops(settings: Sequence[ExposureSettings], origin: object) -> list[float]:
    """Return the stops of time x ISO / f-number squared. ISO and f-number count only if every frame has them."""
    isos = _require_all([setting.iso for setting in settings])
    f_numbers = _require_all([setting.f_number for setting in settings])
    exposures = [
        (setting.seconds or 0) * iso / max(f_number, _MIN_F_NUMBER) ** 2
        for setting, iso, f_number in zip(settings, isos, f_numbers, strict=True)
    ]
    return convert_times_to_stops(exposures, origin)


def _require_all(values: list[float | None]) -> list[float]:
    """Return `values` if all are usable, and otherwise ones, which cancel."""
    usable = [value for value in values if value and 0 < value < _MAX_SETTING]
    return usable if len(usable) == len(values) else [1.0] * len(values)
