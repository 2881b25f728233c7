"""From a card, or from the paths given with `--from`, to a tree of local files."""

from collections.abc import Sequence
from pathlib import Path

from hdrbench.catalog.cards import is_archive_name
from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.registry import get_packaged_directory
from hdrbench.console import print_message
from hdrbench.data.preparation.source import FileTree
from hdrbench.errors import InputError
from hdrbench.files import compute_digest, walk_directories
from hdrbench.images import read_image
from hdrbench.images.io import has_image_suffix
from hdrbench.paths import get_home_directory, get_home_subdirectory, is_prepared_dataset

_MAX_ARCHIVE_NESTING = 2  # downloading a Google Drive directory wraps its archives in another one


def locate_sources(card: DatasetCard, given_paths: Sequence[Path]) -> list[Path]:
    """Return the archives, directories and files that hold a dataset, downloading them if none is given.

    Raises:
        InputError: A given path does not exist, or a download is unavailable.
    """
    if not given_paths and card.folder:
        directory = card.path.parent / Path(card.folder).expanduser()
        given_paths = [directory if directory.exists() else get_packaged_directory("datasets") / card.folder]
    if not given_paths:
        return _download_sources(card)
    if missing := [path for path in given_paths if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file or directory")
    return [path.resolve() for path in given_paths]


def _download_sources(card: DatasetCard) -> list[Path]:
    from hdrbench.catalog.download import fetch_download

    command = f"hdrbench prepare {card.name} --from ARCHIVE_OR_DIRECTORY"
    instructions = f"{card.how} Get it from {card.homepage or 'its authors'} and run: {command}".lstrip()
    if not (downloads := card.list_downloads()):
        raise InputError(f"{card.name} has no download URL. {instructions}")
    paths = []
    for download in downloads:
        directory = get_home_subdirectory("downloads") / compute_digest(download.url.rpartition("/")[0])[:12]
        try:
            paths.append(fetch_download(download, directory, _validate_source_file))
        except InputError as error:
            raise InputError(f"{card.name}: {error}. {instructions}") from None
    return paths


def _validate_source_file(path: Path) -> None:
    if has_image_suffix(path):
        read_image(path)
    else:
        list_source_files([path])


def print_licence(card: DatasetCard) -> None:
    if card.homepage:
        citation = f"\n  cite: {card.citation}" if card.citation else ""
        print_message(f"{card.name}: licence: {card.licence}{citation}")


def list_source_files(paths: Sequence[Path]) -> FileTree:
    """Return every file under `paths`. Archives are extracted into `HDRBENCH_HOME`, never beside the sources."""
    tree: FileTree = {}
    for path in paths:
        if path.is_dir():
            tree |= _list_directory(path, path.name, _MAX_ARCHIVE_NESTING)
        elif has_image_suffix(path) or path.suffix.lower() == ".txt":
            tree[path] = path.name
        else:
            tree |= _list_archive(path, _MAX_ARCHIVE_NESTING)
    return tree


def _list_archive(archive: Path, nesting_limit: int) -> FileTree:
    from hdrbench.catalog.archives import extract_archive

    return _list_directory(extract_archive(archive), archive.name, nesting_limit - 1)


def _list_directory(root: Path, label: str, nesting_limit: int) -> FileTree:
    tree: FileTree = {}
    skipped_directories: list[Path] = []
    for directory, files in walk_directories(root):
        if directory != root and _is_hdrbench_directory(directory):
            skipped_directories.append(directory)
        if not any(directory.is_relative_to(skipped) for skipped in skipped_directories):
            tree |= {path: f"{label}/{path.relative_to(root).as_posix()}" for path in files}
    # A directory that holds images counts as extracted, even if its archive is still in it.
    if nesting_limit and not any(map(has_image_suffix, tree)):
        for archive in [path for path in tree if is_archive_name(path.name)]:
            tree |= _list_archive(archive, nesting_limit)
    return tree


def _is_hdrbench_directory(directory: Path) -> bool:
    own_directories = get_home_directory(), get_home_subdirectory("results"), get_home_subdirectory("downloads")
    return directory in own_directories or is_prepared_dataset(directory)
