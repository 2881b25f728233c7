"""Exposure, capture time and orientation from EXIF tags."""

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from hdrbench.images.header import ExposureSettings, ImageHeader
from hdrbench.images.orientation import ORIENTATIONS, UPRIGHT

type ExifTags = Mapping[str, Any]  # by the tag names of the EXIF standard

_SATURATED_ISO = 65_535  # The 16-bit ISO tag holds this for every higher sensitivity.
_ISO_TAGS = ("PhotographicSensitivity", "ISOSpeedRatings")
_HIGH_ISO_TAGS = ("RecommendedExposureIndex", "StandardOutputSensitivity", "ISOSpeed")
_MAX_APEX_STOPS = 40  # Cameras write huge values for "unknown".


def parse_exif_block(block: bytes | None) -> ExifTags:
    """Return the tags of a binary EXIF block. A damaged block gives the tags that precede the damage."""
    import PIL.Image
    from PIL.ExifTags import IFD, TAGS, Interop

    tags: dict[str, Any] = {}
    with suppress(SyntaxError, ValueError, TypeError, KeyError, OSError, struct.error):
        exif = PIL.Image.Exif()
        exif.load(block or b"")
        tags |= {TAGS[code]: value for code, value in exif.items() if code in TAGS}
        tags |= {TAGS[code]: value for code, value in exif.get_ifd(IFD.Exif).items() if code in TAGS}
        tags["InteroperabilityIndex"] = exif.get_ifd(IFD.Interop)[Interop.InteropIndex]
    return tags


def add_exif_fields(header: ImageHeader, tags: ExifTags) -> ImageHeader:
    """Return `header` with the orientation, exposure and capture time of `tags`."""
    orientation = tags.get("Orientation")
    return replace(
        header,
        orientation=int(orientation) if orientation and orientation in ORIENTATIONS else UPRIGHT,
        exposure=_parse_exposure(tags),
        capture_time=_parse_capture_time(tags),
    )


def _get_number(tags: ExifTags, name: str) -> float | None:
    value = tags.get(name, math.nan)
    try:
        number = float(value[0] if isinstance(value, tuple) else value)
    except TypeError, ValueError, IndexError, ZeroDivisionError:
        return None
    return number if math.isfinite(number) else None


def _get_first_positive(tags: ExifTags, *names: str) -> float | None:
    numbers = (_get_number(tags, name) for name in names)
    return next((number for number in numbers if number is not None and number > 0), None)


def _get_stops(tags: ExifTags, name: str) -> float | None:
    stops = _get_number(tags, name)
    return stops if stops is not None and abs(stops) < _MAX_APEX_STOPS else None


def _parse_exposure(tags: ExifTags) -> ExposureSettings:
    seconds = _get_first_positive(tags, "ExposureTime")
    if seconds is None and (time_value := _get_stops(tags, "ShutterSpeedValue")) is not None:
        seconds = 2**-time_value
    f_number = _get_first_positive(tags, "FNumber")
    # With a manual lens, cameras write an ApertureValue of 0, which would otherwise mean f/1.
    if f_number is None and (aperture_value := _get_stops(tags, "ApertureValue")):
        f_number = 2 ** (aperture_value / 2)
    iso = _get_first_positive(tags, *_ISO_TAGS)
    if iso in (None, _SATURATED_ISO):
        iso = _get_first_positive(tags, *_HIGH_ISO_TAGS) or iso
    return ExposureSettings(seconds, iso, f_number, _get_stops(tags, "ExposureBiasValue"))


def _parse_capture_time(tags: ExifTags) -> datetime | None:
    try:
        time = datetime.strptime(str(tags.get("DateTimeOriginal")).strip("\0 "), "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None
    subsecond_digits = str(tags.get("SubsecTimeOriginal")).strip("\0 ")
    return time + timedelta(seconds=float(f"0.{subsecond_digits}")) if subsecond_digits.isdecimal() else time
