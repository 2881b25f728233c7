"""The files of a video clip: one image per file, in the natural order of their names."""

from pathlib import Path

from hdrbench.files import get_natural_sort_key, is_system_entry
from hdrbench.images.io import HDR_SUFFIXES

DEFAULT_FRAME_RATE = 30.0
DEFAULT_CLIP_LENGTH = 12
MIN_CLIP_LENGTH = 2


def list_hdr_images(directory: Path) -> list[Path]:
    """Return the EXR, Radiance and PFM files of `directory` in order; none if it does not exist."""
    paths = [path for path in directory.glob("*") if path.suffix.lower() in HDR_SUFFIXES and not is_system_entry(path)]
    return sorted(paths, key=lambda path: get_natural_sort_key(path.name))
