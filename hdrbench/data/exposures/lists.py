"""Exposure lists such as `exposure.txt`: a value per frame, alone or beside the frame's file name."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from hdrbench.console import format_count, format_names
from hdrbench.data.exposures.stops import (
    MAX_FILE_BYTES,
    ExposureValue,
    convert_settings_to_stops,
    convert_times_to_stops,
    parse_value,
    validate_stops,
)
from hdrbench.errors import InputError
from hdrbench.files import read_text
from hdrbench.images.header import ExposureSettings
from hdrbench.images.io import RAW_SUFFIXES

_LIST_NAME = re.compile(r"(exposures?|evs?|stops|input_exp|exposure[_ -]?(times|values)|.*image_list)(\.txt|\.csv)+")
_FRAME_SUFFIXES = "|".join(["png", "tiff?", "jpe?g", "ppm", "avif", "hei[cf]", *(s[1:] for s in RAW_SUFFIXES)])
_FRAME_NAME = re.compile(rf"(?:^|[,;\t])(?P<name>[^,;:=\t]*?\.(?:{_FRAME_SUFFIXES}))\b")
_PARENTHESIZED_NUMBER = re.compile(r"(?:^|[,;\t]) ?(?P<number>\([\d.,]+\)) ?(?:$|[,;\t])")
_SPACE_INSIDE_VALUE = re.compile(
    r"(?<=\d) (?=(?:s|sec|ev|stops?)\b)"  # before a unit
    r"|(?<=[-+/]) (?=\d)"  # after a sign or a fraction bar
    r"| (?=/)"  # before a fraction bar
)
_SEPARATOR = r"[\s;:=|\"'\[\]()]+|,(?!\d)"
_COMMA_BETWEEN_DIGITS = re.compile(r"\d,\d")
_COMMA_SEPARATED_NUMBERS = re.compile(r"\d,\d+,-?\d")


class _NamedLine(NamedTuple):
    frame_name: str
    remainder: str


def find_list_file(files: Sequence[Path]) -> Path | None:
    """Return the exposure list among a scene's `files`, if any. Raises InputError if there are several."""
    lists = [path for path in files if _LIST_NAME.fullmatch(path.name.lower())]
    if len(lists) > 1:
        raise InputError(f"{lists[0].parent}: {format_names(path.name for path in lists)} all list exposures; keep one")
    return lists[0] if lists else None


def read_list(path: Path, frame_paths: Sequence[Path]) -> list[float]:
    """Read the stops of each frame.

    Args:
        path: The list. Its values are stops, unless one is written as seconds or its name contains "times".
        frame_paths: The frames that it describes, in the order of its values if it does not name them.

    Raises:
        InputError: A value is unreadable, ambiguous or out of range, or a frame has none.
    """
    lines = _split_lines(read_text(path, MAX_FILE_BYTES))
    _reject_parenthesized_numbers(lines, path)
    named_lines = [
        _NamedLine(match["name"], _FRAME_NAME.sub(" ", line, 1))
        for line in lines
        if (match := _FRAME_NAME.search(line))
    ]
    if named_lines:
        lines = _order_by_frame(named_lines, path, frame_paths)
        if "image_list" in path.name.lower():
            return _parse_debevec_lines(lines, path)

    values = _parse_values(lines, path, len(frame_paths), allow_header=not named_lines)
    numbers = [value.number for value in values]
    is_seconds = any(value.is_seconds for value in values) or "times" in path.name.lower()
    return convert_times_to_stops(numbers, path) if is_seconds else validate_stops(numbers, path)


def _split_lines(text: str) -> list[str]:
    """Return the lower-case lines of `text` that are not empty, without comments and outer separators."""
    text = _normalize_name(text).replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-")
    stripped_lines = (line.partition("#")[0].strip(" \t,;") for line in text.splitlines())
    return [line for line in stripped_lines if line]


def _normalize_name(text: str) -> str:
    return normalize("NFC", text).casefold()


def _reject_parenthesized_numbers(lines: list[str], path: Path) -> None:
    """Spreadsheets write negative numbers in parentheses. A single line in parentheses is a tuple."""
    for line in lines if len(lines) > 1 else ():
        if match := _PARENTHESIZED_NUMBER.search(line):
            raise InputError(
                f"{path}: {match['number']} could be negative or not; write it with a sign and no brackets"
            )


def _order_by_frame(named_lines: list[_NamedLine], path: Path, frame_paths: Sequence[Path]) -> list[str]:
    """Return the text beside each frame's name, in the order of `frame_paths`. Suffixes need not match."""
    text_by_stem = {
        Path(line.frame_name.strip("\"' ")).stem: _strip_remarks(line.remainder.lstrip("\"',; \t"))
        for line in named_lines
    }
    if len(text_by_stem) < len(named_lines):
        raise InputError(f"{path}: a frame is listed twice")
    if missing := [frame.name for frame in frame_paths if _normalize_name(frame.stem) not in text_by_stem]:
        raise InputError(f"{path}: no exposure for {format_names(missing)}")
    return [text_by_stem[_normalize_name(frame.stem)] for frame in frame_paths]


def _strip_remarks(line: str) -> str:
    """Remove the trailing cells that contain no digit."""
    cells = re.split(r"(?=[,;\t])", line)
    while len(cells) > 1 and not re.search(r"\d", cells[-1]):
        cells.pop()
    return "".join(cells)


def _parse_debevec_lines(lines: list[str], path: Path) -> list[float]:
    """Parse Debevec's format, in which the reciprocal of the shutter time and the f-number follow each name."""
    try:
        settings = [ExposureSettings(1 / float(words[0]), f_number=float(words[1])) for words in map(str.split, lines)]
    except ValueError, IndexError, ZeroDivisionError:
        raise InputError(f"{path}: each line needs a name, 1/seconds and an f-number") from None
    return convert_settings_to_stops(settings, path)


def _parse_values(lines: list[str], path: Path, frame_count: int, *, allow_header: bool) -> list[ExposureValue]:
    """Parse `frame_count` values. A comma separates values ("0,2,4") unless the count shows it to be decimal."""
    values = _parse_lines(lines, path, allow_header=allow_header, decimal_comma=False)
    text = "\n".join(lines)
    may_have_decimal_commas = _COMMA_BETWEEN_DIGITS.search(text) and not _COMMA_SEPARATED_NUMBERS.search(text)
    if len(values) != frame_count and may_have_decimal_commas:
        values = _parse_lines(lines, path, allow_header=allow_header, decimal_comma=True)
    if len(values) != frame_count:
        raise InputError(f"{path}: {format_count(len(values), 'exposure')} for {format_count(frame_count, 'frame')}")
    return values


def _parse_lines(lines: list[str], path: Path, *, allow_header: bool, decimal_comma: bool) -> list[ExposureValue]:
    separator = _SEPARATOR if decimal_comma else f"{_SEPARATOR}|,"

    def parse_words(line: str) -> list[ExposureValue | None]:
        return [parse_value(word) for word in re.split(separator, _SPACE_INSIDE_VALUE.sub("", line)) if word]

    values: list[ExposureValue] = []
    for line in dropwhile(lambda line: allow_header and None in parse_words(line), lines):
        if None in (line_values := parse_words(line)):
            raise InputError(f"{path}: cannot read {line[:40]!r} as an exposure; write stops, such as -2, 0, +2")
        values.extend(filter(None, line_values))
    return values
