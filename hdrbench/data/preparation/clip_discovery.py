"""Finding a user's clips: each is a directory of LDR frames and a directory of their HDR truths."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from hdrbench.console import format_names
from hdrbench.data.clips import MIN_CLIP_LENGTH
from hdrbench.data.preparation.source import FileTree, Source
from hdrbench.errors import InputError
from hdrbench.files import get_natural_sort_key
from hdrbench.images import is_generated_file, is_hdr

type ImageDirectories = dict[PurePosixPath, list[Path]]
"""The images of each directory in order, by its display path."""


def find_clips(images: FileTree) -> Iterator[Source]:
    """Pair each directory of frames with the directory of truths whose path is most alike, which may be itself.

    Raises:
        InputError: A directory has no partner or several, or the two do not hold the same sequence.
    """
    frame_directories: ImageDirectories = defaultdict(list)
    truth_directories: ImageDirectories = defaultdict(list)
    for path in sorted(images, key=lambda path: get_natural_sort_key(images[path])):
        if not is_generated_file(path):
            (truth_directories if is_hdr(path) else frame_directories)[PurePosixPath(images[path]).parent].append(path)
    unused_directories = set(truth_directories)
    for directory, frames in frame_directories.items():
        truth_directory = _find_truth_directory(directory, list(truth_directories))
        if truth_directory not in unused_directories:
            raise InputError(f"{directory}: it has no directory of HDR truths of its own; add one, or pass --exclude")
        unused_directories.remove(truth_directory)
        truths = truth_directories[truth_directory]
        _validate_sequence(frames, truths)
        name = (_list_common_parts(directory, truth_directory) or directory.parts)[-1]
        yield Source(name, str(directory), "clips", tuple(frames), truths[len(truths) // 2], clip_truths=tuple(truths))
    if unused_directories:
        raise InputError(f"no directory of LDR frames for {format_names(sorted(unused_directories))}; pass --exclude")


def _list_common_parts(first: PurePosixPath, second: PurePosixPath) -> list[str]:
    return [part for part in first.parts if part in second.parts]


def _find_truth_directory(directory: PurePosixPath, candidates: Sequence[PurePosixPath]) -> PurePosixPath:
    if directory in candidates:
        return directory
    similarities = {candidate: len(_list_common_parts(directory, candidate)) for candidate in candidates}
    highest = max(similarities.values(), default=0)
    nearest = [candidate for candidate, similarity in similarities.items() if similarity == highest]
    if len(nearest) != 1:
        raise InputError(f"{directory}: cannot tell which directory holds its HDR truths; name both after the clip")
    return nearest[0]


def _validate_sequence(frames: Sequence[Path], truths: Sequence[Path]) -> None:
    if len(frames) != len(truths):
        raise InputError(
            f"{frames[0].parent} has {len(frames)} frames, but {truths[0].parent} has {len(truths)} truths"
        )
    if len(frames) < MIN_CLIP_LENGTH:
        raise InputError(f"{frames[0].parent}: a clip needs at least {MIN_CLIP_LENGTH} frames")
    for frame, truth in zip(frames, truths, strict=True):
        if _get_last_number(frame) != _get_last_number(truth):
            raise InputError(f"{frame} would get the truth {truth}, whose number differs; number both alike")


def _get_last_number(path: Path) -> int | None:
    numbers = re.findall(r"[0-9]+", path.stem)
    return int(numbers[-1]) if numbers else None
