"""Replacing a prepared dataset deletes its directory, so every file in it must be one that `prepare` wrote."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hdrbench.console import format_names
from hdrbench.data.dataset import METADATA_BACKUP_FILE, ManifestRow, PreparedDataset, read_manifest
from hdrbench.errors import InputError
from hdrbench.paths import CONTACT_SHEET_FILE, MANIFEST_FILE, METADATA_FILE, is_prepared_dataset

_INDEX_FILES = (MANIFEST_FILE, METADATA_FILE, METADATA_BACKUP_FILE, CONTACT_SHEET_FILE)
_FILE_BROWSER_CACHES = (".ds_store", "thumbs.db", "desktop.ini")


def require_replaceable(directory: Path, new_rows: Sequence[ManifestRow] | None = None) -> None:
    """Raise InputError unless `directory` is absent, empty, or a prepared dataset without any other file.

    Args:
        directory: The dataset's directory.
        new_rows: The rows that are about to replace it, once they are known. They identify its files if its own
            manifest is corrupt; until then, such a dataset passes.
    """
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    try:
        rows = read_manifest(directory)
    except ValueError:
        rows = []
    if not is_prepared_dataset(directory) or not (rows or (directory / METADATA_BACKUP_FILE).is_file()):
        raise InputError(f"{directory} exists and is not a prepared dataset; choose another name with --as")
    if new_rows is None and not _has_valid_manifest(directory):
        return
    own_paths = {directory / name for name in _INDEX_FILES}
    own_paths.update(path for row in (*rows, *(new_rows or ())) for path in row.list_paths(directory))
    if foreign_paths := [path for path in _list_entries(directory) if path not in own_paths]:
        names = format_names(foreign_paths, 3)
        raise InputError(f"{names} is not part of the set and would be lost with it; move it elsewhere first")


def _has_valid_manifest(directory: Path) -> bool:
    try:
        PreparedDataset.open(directory.name)
    except InputError:
        return False
    return True


def _list_entries(root: Path) -> Iterator[Path]:
    """Yield every file and symbolic link under `root`, hidden ones included."""
    for directory, _, names in root.walk():
        yield from (directory / name for name in sorted(names) if name.casefold() not in _FILE_BROWSER_CACHES)
