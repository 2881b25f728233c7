"""Matching a directory of HDR files to scene names, and warning about files that were saved wrongly."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path

from hdrbench.console import format_names, print_message
from hdrbench.data.dataset import PreparedDataset
from hdrbench.errors import InputError
from hdrbench.files import normalize_name, walk_directories
from hdrbench.images import is_hdr, read_hdr_image, read_header
from hdrbench.images.diagnostics import diagnose_prediction, format_defect_warnings
from hdrbench.images.io import ARRAY_SUFFIXES, HDR_SUFFIXES, has_image_suffix

_FLOAT_SUFFIXES = (*HDR_SUFFIXES, ".tif", ".tiff")
# Where a suffix of a stem can start: at a separator, or at a letter that follows a digit.
_SUFFIX_BOUNDARY = re.compile(r"(?=[\W_])|(?<=\d)(?=[^\W\d])")
_DIAGNOSED_SCENE_COUNT = 5


def index_hdr_files(directory: Path) -> dict[str, Path]:
    """Map the normalized stem of each HDR file in `directory` to its path.

    If there is none, each subdirectory with exactly one HDR file is mapped to that file by its own name.

    Raises:
        InputError: `directory` does not exist, or two of its HDR files have one stem.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory")
    paths_by_name = defaultdict(list)
    for name, path in _list_named_files(directory):
        paths_by_name[normalize_name(name)].append(path)
    for paths in paths_by_name.values():
        if len(paths) > 1:
            names = format_names(path.relative_to(directory) for path in paths)
            raise InputError(f"{directory}: {names} have one name; keep one of them")
    return {name: path for name, (path,) in paths_by_name.items()}


def remove_common_suffix(files: Mapping[str, Path], expected_names: Collection[str]) -> dict[str, Path]:
    """Remove a suffix that all names share, such as `_pred` or `.png`, if more of them are then `expected_names`."""
    first_name = next(iter(files), "")
    common_length = len(commonprefix([name[::-1] for name in files]))  # noqa: RUF071
    suffixes = [first_name[match.start() :] for match in _SUFFIX_BOUNDARY.finditer(first_name)]
    candidates = [
        {name.removesuffix(suffix): path for name, path in files.items()}
        for suffix in ("", *reversed(suffixes))
        if len(suffix) <= common_length
    ]
    return max(candidates, key=lambda renamed: sum(name in expected_names for name in renamed))


def find_prediction_files(directory: Path, dataset: PreparedDataset) -> dict[str, Path]:
    """Map the test scenes of `dataset` to their files in `directory`, or in `directory / dataset.name`."""
    dataset_directory = directory / dataset.name
    files = index_hdr_files(dataset_directory if dataset_directory.is_dir() else directory)
    scenes = {normalize_name(row.scene): row.scene for row in dataset.select_split("test")}
    files = remove_common_suffix(files, scenes)
    return {scene: files[name] for name, scene in scenes.items() if name in files}


def warn_about_predictions(source_name: str, pairs: Mapping[str, tuple[Path, Path]]) -> None:
    """Print a warning if the predictions look like BGR, flipped or not linear.

    Args:
        source_name: The name of the predictions in the warning.
        pairs: The prediction's and the truth's path for each scene. At most five, evenly spaced, are read. Unreadable
            or mismatched files are skipped, because scoring reports them.
    """
    stride = -(-len(pairs) // _DIAGNOSED_SCENE_COUNT) or 1
    defects_by_scene = {}
    for scene, paths in list(pairs.items())[::stride]:
        with suppress(InputError):
            prediction, truth = map(read_hdr_image, paths)
            if prediction.shape == truth.shape:
                defects_by_scene[scene] = diagnose_prediction(prediction, truth)
    for warning in format_defect_warnings(source_name, defects_by_scene):
        print_message(warning)


def _list_named_files(directory: Path) -> Iterator[tuple[str, Path]]:
    listings = walk_directories(directory)
    _, files = next(listings, (directory, []))
    if hdr_files := _select_hdr_files(files):
        yield from ((path.stem, path) for path in hdr_files)
        return
    for subdirectory, files in listings:
        if subdirectory.parent == directory and len(hdr_files := _select_hdr_files(files)) == 1:
            yield subdirectory.name, hdr_files[0]


def _select_hdr_files(files: Sequence[Path]) -> list[Path]:
    """Return the files of the most precise kind present, so that previews and other arrays beside them are ignored."""
    images = list(filter(has_image_suffix, files))
    return (
        [path for path in images if path.suffix.lower() in _FLOAT_SUFFIXES and is_hdr(path)]
        or [path for path in files if path.suffix.lower() in ARRAY_SUFFIXES]
        or list(filter(_has_hdr_rendition, images))
    )


def _has_hdr_rendition(path: Path) -> bool:
    try:
        header = read_header(path)
    except InputError:
        return False
    return header.is_hdr or header.has_gain_map
