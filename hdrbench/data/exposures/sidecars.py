"""Exposures in a text file per frame, as in Tursun's dataset."""

import re
from collections.abc import Sequence
from pathlib import Path

from hdrbench.data.exposures.stops import MAX_FILE_BYTES, convert_settings_to_stops, parse_value
from hdrbench.errors import InputError
from hdrbench.files import read_text
from hdrbench.images.header import ExposureSettings


def find_sidecars(frame_paths: Sequence[Path], files: Sequence[Path]) -> list[Path]:
    """Return the `.txt` file among `files` that has each frame's stem, or nothing unless every frame has one."""
    text_files = {(path.parent, path.stem.casefold()): path for path in files if path.suffix.lower() == ".txt"}
    keys = [(path.parent, path.stem.casefold()) for path in frame_paths]
    return [text_files[key] for key in keys] if all(key in text_files for key in keys) else []


def read_sidecars(paths: Sequence[Path]) -> list[float]:
    """Read the stops of each frame from files with ExposureTime, ISO and FNumber lines.

    Raises:
        InputError: A file has no exposure time, or a value is not a number.
    """
    return convert_settings_to_stops([_read_settings(path) for path in paths], paths[0].parent)


def _read_settings(path: Path) -> ExposureSettings:
    fields = {}
    for line in read_text(path, MAX_FILE_BYTES).casefold().splitlines():
        key, _, value = line.replace("=", ":").partition(":")
        fields[re.sub(r"[\W_]", "", key)] = re.sub(r"[\s\"]|f/", "", value)
    seconds, iso, f_number = (parse_value(fields.get(key, "0")) for key in ("exposuretime", "iso", "fnumber"))
    if not (seconds and seconds.number and iso and f_number):
        raise InputError(f"{path}: needs a line like 'ExposureTime: 1/250', and numbers for ISO and FNumber")
    return ExposureSettings(seconds.number, iso.number, f_number.number)
