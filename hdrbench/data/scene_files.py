"""Deciding which files of a directory are a scene's frames, and which is its truth."""

import re
from collections.abc import Sequence
from pathlib import Path

from hdrbench.console import format_names, print_message
from hdrbench.errors import InputError
from hdrbench.files import walk_directories
from hdrbench.images import is_generated_file, is_hdr
from hdrbench.images.io import LDR_SUFFIXES, has_image_suffix

PREVIEW_SUFFIX = ".preview.jpg"

_TRUTH_STEM = re.compile(r"hdr_?img|gt|(ground[_ -]?)?truth|ref_hdr_aligned", re.IGNORECASE)
_AUXILIARY_STEM = re.compile(r"ref_\d+_aligned|.*[._-]preview|preview|thumb(nail)?", re.IGNORECASE)


def list_files(directory: Path) -> list[Path]:
    """List the files of `directory` in natural order, without hidden ones. Raises InputError if it does not exist."""
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    _, files = next(walk_directories(directory), (directory, []))
    return files


def select_frame_files(files: Sequence[Path]) -> list[Path]:
    """Return the LDR images among `files`, without previews and hdrbench's own outputs.

    A raw, HEIC or AVIF file is left out if a JPEG, PNG or TIFF file has its stem, since both show one exposure.
    """
    frames = [path for path in _select_source_images(files) if not _AUXILIARY_STEM.fullmatch(path.stem)]
    frames = [path for path in frames if not _is_readable_hdr(path)]
    developed = {path.with_suffix("") for path in frames if path.suffix.lower() in LDR_SUFFIXES}
    return [path for path in frames if path.suffix.lower() in LDR_SUFFIXES or path.with_suffix("") not in developed]


def select_truth_file(files: Sequence[Path]) -> Path | None:
    """Return the HDR image among `files` that is named like a truth, or else the only one. Outputs do not count.

    Raises:
        InputError: There are several candidates.
    """
    hdr_files = [path for path in _select_source_images(files) if _is_readable_hdr(path)]
    candidates = [path for path in hdr_files if has_truth_name(path)] or hdr_files
    if len(candidates) > 1:
        names = format_names(path.name for path in candidates)
        raise InputError(f"{candidates[0].parent}: which of {names} is the truth? Name it HDRImg")
    if not candidates:
        return None
    truth = candidates[0]
    if not has_truth_name(truth) and truth.with_suffix(PREVIEW_SUFFIX).exists():
        print_message(f"warning: {truth} is taken as the truth, but has a preview like an output of `infer`")
    return truth


def has_truth_name(path: Path) -> bool:
    """Return whether the stem of `path` is one that datasets give their truths, such as HDRImg or gt."""
    return _TRUTH_STEM.fullmatch(path.stem) is not None


def _select_source_images(files: Sequence[Path]) -> list[Path]:
    return [path for path in files if has_image_suffix(path) and not is_generated_file(path)]


def _is_readable_hdr(path: Path) -> bool:
    """A damaged file counts as a frame, so that it fails its own scene when that is read, and no other."""
    try:
        return is_hdr(path)
    except InputError:
        return False
