"""Writing a clip as a directory of numbered HDR files."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hdrbench.errors import InputError
from hdrbench.images import is_generated_file, write_image
from hdrbench.images.io import HDR_SUFFIXES
from hdrbench.video.clip import ClipFormat, ClipFrame

INDEX_NAME = "timestamps.csv"
_INDEX_HEADER = "file,seconds,duration_seconds\n"
_FRAME_STEM = re.compile(r"frame_\d{6,}")


def write_frame_directory(directory: Path, frames: Iterable[ClipFrame], clip_format: ClipFormat, suffix: str) -> None:
    """Write `frame_000000.exr` and so on, and their times in `timestamps.csv`.

    The files appear only after the last frame, and replace those of an earlier conversion.

    Args:
        directory: The output directory. Files with other names are left unchanged.
        frames: Frames in linear BT.709 RGB.
        clip_format: Gives the time base.
        suffix: ".exr", ".hdr" or ".pfm".

    Raises:
        InputError: `suffix` is another, or a file with one of these names was not written by hdrbench.
    """
    if suffix not in HDR_SUFFIXES:
        raise InputError(f"the frames of a clip cannot be written as {suffix}; use .exr, .hdr or .pfm")
    previous_files = _list_previous_files(directory)
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(".part", ".", directory) as staging_name:
            staging_directory = Path(staging_name)
            _write_frames(staging_directory, frames, clip_format, suffix)
            for path in previous_files:
                path.unlink(missing_ok=True)
            for path in sorted(staging_directory.iterdir()):  # The index sorts last, so it marks a complete clip.
                path.rename(directory / path.name)
    finally:
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                directory.rmdir()


def _list_previous_files(directory: Path) -> list[Path]:
    """Return the index, then the frames, of an earlier conversion."""
    if not directory.exists():
        return []
    if not directory.is_dir():
        raise InputError(f"{directory} is a file; name a directory, or an .mp4, .mov or .mkv file")
    frame_paths = [path for path in directory.iterdir() if _FRAME_STEM.fullmatch(path.stem)]
    foreign_paths = [path for path in frame_paths if not is_generated_file(path)]
    index_path = directory / INDEX_NAME
    if index_path.exists() and not _is_generated_index(index_path):
        foreign_paths.append(index_path)
    if foreign_paths:
        raise InputError(f"{min(foreign_paths)} was not written by hdrbench, and would be replaced; choose another -o")
    return [index_path, *frame_paths]


def _is_generated_index(path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.readline() == _INDEX_HEADER and file.readline().startswith("frame_000000.")


def _write_frames(directory: Path, frames: Iterable[ClipFrame], clip_format: ClipFormat, suffix: str) -> None:
    with (directory / INDEX_NAME).open("w", encoding="utf-8") as index_file:
        index_file.write(_INDEX_HEADER)
        for index, frame in enumerate(frames):
            name = f"frame_{index:06}{suffix}"
            write_image(directory / name, frame.image, mark_generated=True)
            seconds, duration = (float(units * clip_format.time_base) for units in (frame.timestamp, frame.duration))
            index_file.write(f"{name},{seconds:.6f},{duration:.6f}\n")
