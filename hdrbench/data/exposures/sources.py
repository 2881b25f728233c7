"""Choosing where a bracket's exposures come from, and telling brackets apart by their EXIF."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from hdrbench.console import format_count
from hdrbench.data.exposures.lists import find_list_file, read_list
from hdrbench.data.exposures.sidecars import find_sidecars, read_sidecars
from hdrbench.data.exposures.stops import convert_settings_to_stops, validate_stops
from hdrbench.data.scene_files import list_files, select_frame_files
from hdrbench.errors import InputError
from hdrbench.images import read_header
from hdrbench.images.header import ImageHeader

_MAX_PAUSE_SECONDS = 120


@dataclass(frozen=True)
class DeclaredExposures:
    """The exposures that a user or a camera gives for a bracket.

    Attributes:
        stops: One value per frame.
        origin: Their source, for messages.
        may_be_seconds: Whether they were typed as numbers, so that seconds without a unit are possible.
        exif_stops: The EXIF exposures, if they can stand in for an exposure file that is wrong.
    """

    stops: list[float]
    origin: str
    may_be_seconds: bool = False
    exif_stops: list[float] | None = None


def find_exposures(
    paths: Sequence[Path], headers: Sequence[ImageHeader], stops: Sequence[float] | None
) -> DeclaredExposures:
    """Return the frames' exposures from the first source that has them: `stops`, a list, sidecar files or EXIF.

    Raises:
        InputError: No source has them, the source is invalid, or the EXIF shows several brackets.
    """
    directory = paths[0].parent
    if stops is not None:
        if len(stops) != len(paths):
            counts = f"{format_count(len(stops), 'value')} for {format_count(len(paths), 'frame')}"
            raise InputError(f"{directory}: --stops gives {counts}")
        return DeclaredExposures(validate_stops(stops, "--stops"), f"{directory}: --stops", may_be_seconds=True)
    if len(paths) == 1:
        return DeclaredExposures([0.0], str(directory))

    files = {parent: list_files(parent) for parent in dict.fromkeys(path.parent for path in paths)}
    exif_origin = f"{directory}: EXIF"
    exif_stops = _read_exif_stops(headers, exif_origin)
    if listed := _read_listed_stops(paths, files):
        return DeclaredExposures(*listed, may_be_seconds=True, exif_stops=exif_stops)
    if sidecars := find_sidecars(paths, [path for siblings in files.values() for path in siblings]):
        return DeclaredExposures(read_sidecars(sidecars), str(directory), exif_stops=exif_stops)
    if exif_stops is None:
        raise InputError(
            f"{directory}: no exposure times for its {len(paths)} frames. Give them in stops, in the frames' order, "
            "as --stops=-2,0,2 or one per line in exposure.txt"
        )
    if len(groups := _group_by_exif(headers)) > 1:
        raise InputError(
            f"{directory}: by their EXIF, these frames are {len(groups)} brackets, and the second starts at "
            f"{paths[groups[1][0]].name}. Use a directory per bracket, or pass --stops if they are one"
        )
    return DeclaredExposures(exif_stops, exif_origin)


def split_brackets(paths: Sequence[Path]) -> list[list[Path]]:
    """Split the frames of one directory, in the camera's order, into the brackets that their EXIF shows.

    Frames that have an exposure list or sidecar files are one bracket. So are frames with an unreadable header, which
    is reported when the bracket is read.
    """
    try:
        files = list_files(paths[0].parent)
        if find_list_file(files) or find_sidecars(paths, files):
            return [list(paths)]
        groups = _group_by_exif([read_header(path) for path in paths])
    except InputError:
        return [list(paths)]
    return [[paths[index] for index in group] for group in groups]


def _read_listed_stops(paths: Sequence[Path], files: dict[Path, list[Path]]) -> tuple[list[float], str] | None:
    """Look up each frame in the list of its own directory, and return the stops with the name of the first list."""
    stops_by_path: dict[Path, float] = {}
    list_paths = []
    for directory, siblings in files.items():
        frame_paths, list_path = select_frame_files(siblings), find_list_file(siblings)
        if list_path is None or any(path.parent == directory and path not in frame_paths for path in paths):
            return None
        stops_by_path.update(zip(frame_paths, read_list(list_path, frame_paths), strict=True))
        list_paths.append(list_path)
    return validate_stops([stops_by_path[path] for path in paths], list_paths[0]), str(list_paths[0])


def _read_exif_stops(headers: Sequence[ImageHeader], origin: str) -> list[float] | None:
    """Return the stops of the camera's settings or, without shutter times, of an exposure bias that varies."""
    settings = [header.exposure for header in headers]
    if all(setting.seconds for setting in settings):
        return convert_settings_to_stops(settings, origin)
    biases = [setting.bias for setting in settings if setting.bias is not None]
    return validate_stops(biases, origin) if len(biases) == len(settings) and len(set(biases)) > 1 else None


def _group_by_exif(headers: Sequence[ImageHeader]) -> list[list[int]]:
    """Group frame indices into brackets, which end at a long pause or where the sequence of exposures starts again."""
    bursts = [[0]]
    for index, (previous, header) in enumerate(pairwise(headers), 1):
        if _is_long_pause(previous, header):
            bursts.append([])
        bursts[-1].append(index)
    if len(bursts) == len(headers):  # one bracket, shot slowly
        bursts = [list(range(len(headers)))]
    return [group for burst in bursts for group in _split_repeated_sequence(burst, headers)]


def _is_long_pause(previous: ImageHeader, header: ImageHeader) -> bool:
    if previous.capture_time is None or header.capture_time is None:
        return False
    # Long-exposure noise reduction takes as long again as the exposure.
    busy_seconds = 2 * max(previous.exposure.seconds or 0, header.exposure.seconds or 0)
    return abs((header.capture_time - previous.capture_time).total_seconds()) > _MAX_PAUSE_SECONDS + busy_seconds


def _split_repeated_sequence(indices: list[int], headers: Sequence[ImageHeader]) -> list[list[int]]:
    # Automatic exposure changes the settings from one bracket to the next, but not the biases.
    has_bias_sequence = len({headers[index].exposure.bias for index in indices}) > 1
    keys = {i: headers[i].exposure.bias if has_bias_sequence else headers[i].exposure for i in indices}

    def is_bracket(group: list[int]) -> bool:
        return len({keys[index] for index in group}) > 1

    groups = [indices[:1]]
    for previous, index in pairwise(indices):
        if keys[index] == keys[groups[-1][0]] and keys[index] != keys[previous]:
            groups.append([])
        groups[-1].append(index)
    return groups if all(map(is_bracket, groups)) else [indices]
