"""Finding brackets: a directory each, or in the layouts of NTIRE 2021 and Challenge123."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from hdrbench.catalog.dataset_card import FileLayout
from hdrbench.data.preparation.source import FileTree, Source, search_layout
from hdrbench.data.scene_files import select_frame_files, select_truth_file
from hdrbench.errors import InputError

NTIRE_GAMMA = 2.24
_NTIRE_FRAME_ROLES = ("short", "medium", "long")
_CHALLENGE123_REFERENCE_FRAME = re.compile(r"(?P<scene>.+)_2/ldr_img_2\.tif")


def find_brackets(images: FileTree, layout: FileLayout) -> Iterator[Source]:
    """Yield the brackets among `images`. Raises InputError for a scene of a published layout that lacks a file."""
    sources = [*_find_ntire_scenes(images), *_find_challenge123_scenes(images)]
    yield from sources
    used_directories = {frame.parent for source in sources for frame in source.frames}
    files_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for path in images:
        if path.parent not in used_directories:
            files_by_directory[path.parent].append(path)
    ancestors = {ancestor for directory in (*files_by_directory, *used_directories) for ancestor in directory.parents}
    for directory, files in files_by_directory.items():
        frames = [path for path in select_frame_files(files) if search_layout(layout.inputs or ".", images[path])]
        is_overview_image = len(frames) == 1 and directory in ancestors
        if frames and not is_overview_image:
            origin = str(PurePosixPath(images[frames[0]]).parent)
            yield Source(directory.name, origin, "brackets", tuple(frames), select_truth_file(files))


def _find_ntire_scenes(images: FileTree) -> Iterator[Source]:
    """All scenes share a directory: `N_short.png`, `N_medium.png`, `N_long.png`, `N_exposures.npy` and `N_gt.png`."""
    for path, display_path in images.items():
        name = path.name.removesuffix("_medium.png")
        exposure_file = path.with_name(f"{name}_exposures.npy")
        if name == path.name or not exposure_file.is_file():
            continue
        truth = path.with_name(f"{name}_gt.png")
        source = Source(
            name=name,
            origin=display_path.removesuffix("_medium.png"),
            kind="brackets",
            frames=tuple(path.with_name(f"{name}_{role}.png") for role in _NTIRE_FRAME_ROLES),
            truth=truth if truth in images else None,
            exposure_file=exposure_file,
            truth_scale_file=path.with_name(f"{name}_alignratio.npy") if truth in images else None,
        )
        yield _require_files(source, "NTIRE 2021")


def _find_challenge123_scenes(images: Mapping[Path, str]) -> Iterator[Source]:
    """`X_1`, `X_2` and `X_3` are static brackets of three poses. A scene takes frame N from `X_N`."""
    for path, display_path in images.items():
        match = _CHALLENGE123_REFERENCE_FRAME.fullmatch(f"{path.parent.name}/{path.name}")
        if not match:
            continue
        name, root = match["scene"], path.parent.parent
        source = Source(
            name=name,
            origin=display_path.removesuffix("_2/ldr_img_2.tif"),
            kind="brackets",
            frames=tuple(root / f"{name}_{index}" / f"ldr_img_{index}.tif" for index in (1, 2, 3)),
            truth=path.with_name("hdr_img.hdr"),
            exposure_file=path.with_name("exposure.txt"),
        )
        yield _require_files(source, "Challenge123")


def _require_files(source: Source, layout_name: str) -> Source:
    for path in source.list_files():
        if not path.is_file():
            raise InputError(f"{path} is missing; a scene in the layout of {layout_name} needs it")
    return source


def read_numbers(path: Path, count: int) -> NDArray[np.float64]:
    """Read a `.npy` file of exactly `count` finite numbers. Raises InputError for any other content."""
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)
        if values.size == count and np.isfinite(values).all():
            return np.array(values, np.float64).ravel()
    except ValueError, TypeError, EOFError, AttributeError:
        pass
    raise InputError(f"{path}: expected a NumPy array of {count} finite numbers")
