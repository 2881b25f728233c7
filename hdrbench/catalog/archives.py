"""Extracting zip and tar archives into `HDRBENCH_HOME`."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from filelock import FileLock

from hdrbench.catalog.download import require_disk_space
from hdrbench.console import track_progress
from hdrbench.errors import InputError
from hdrbench.files import compute_digest, write_atomically
from hdrbench.paths import get_home_subdirectory

MAX_BYTES = 200 * 10**9
MAX_MEMBERS = 500_000
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def extract_archive(archive: Path) -> Path:
    """Extract the regular files of `archive`, resuming an interrupted extraction, and return their directory.

    Raises:
        InputError: The archive is corrupt, exceeds the limits, or has a member outside its own directory.
    """
    status = archive.stat()
    key = compute_digest(archive.resolve(), status.st_size, status.st_mtime_ns)
    directory = get_home_subdirectory("downloads") / "unpacked" / key
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"), _open_members(archive) as members:
        missing = _find_missing_members(archive, members, directory)
        if not missing:
            return directory
        label = f"extracting {archive.name}"
        require_disk_space(directory, sum(member.size for member in missing.values()), label)
        for path, member in track_progress(missing.items(), label, len(missing)):
            if source := member.open():
                with source, write_atomically(path) as temporary_path, temporary_path.open("wb") as destination:
                    shutil.copyfileobj(source, destination)
    return directory


@contextmanager
def _open_members(archive: Path) -> Iterator[Iterator[_Member]]:
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as zip_file:
                files = (info for info in zip_file.infolist() if not info.is_dir())
                yield (_Member(info.filename, info.file_size, partial(zip_file.open, info)) for info in files)
        else:
            with tarfile.open(archive) as tar:
                yield (_Member(info.name, info.size, partial(tar.extractfile, info)) for info in tar if info.isfile())
    except _CORRUPTION_ERRORS as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{archive}: not a complete zip or tar archive ({cause})") from None


def _find_missing_members(archive: Path, members: Iterator[_Member], directory: Path) -> dict[Path, _Member]:
    """Validate every member, and return those that are not yet extracted, by destination."""
    missing, total_bytes = {}, 0
    for index, member in enumerate(members):
        relative_path = PurePosixPath(member.name.replace("\\", "/"))
        path = directory / relative_path
        if relative_path.is_absolute() or ".." in relative_path.parts or not path.is_relative_to(directory):
            raise InputError(f"{archive}: its member {member.name!r} points outside the archive's directory")
        total_bytes += member.size
        if total_bytes > MAX_BYTES or index >= MAX_MEMBERS:
            raise InputError(f"{archive}: past the limit of {MAX_BYTES // 10**9} GB or {MAX_MEMBERS:,} files")
        if not path.is_file() or path.stat().st_size != member.size:
            missing[path] = member
    return missing
