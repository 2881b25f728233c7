"""Writing, hashing, listing and parsing plain files."""

import csv
import hashlib
import io
import json
import math
import os
import re
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from hdrbench.errors import InputError

type PathLike = str | os.PathLike[str]

# A spreadsheet evaluates a cell that starts with one of these. The apostrophe makes the escaping reversible.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_DIGEST_LENGTH = 32


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path`, or the target of that symbolic link, if the block succeeds."""
    destination = path.resolve() if path.is_symlink() else path
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = destination.with_name(f".{uuid.uuid4().hex}.part{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(destination)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Write atomically, creating the parent directories. Text is encoded as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def read_text(path: Path, max_bytes: int = 2**26) -> str:
    """Read a UTF-8 file. Raises InputError if it is unreadable, not UTF-8 or larger than `max_bytes`."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes for this kind of file")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(*values: object) -> str:
    """Return a hexadecimal key for JSON-like values that is equal in every process."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:_DIGEST_LENGTH]


def normalize_name(name: str) -> str:
    """Return the form in which file names are compared: one letter case and one Unicode normalization."""
    return unicodedata.normalize("NFC", name).casefold()


def get_natural_sort_key(name: object) -> list[tuple[int, str]]:
    """Return a key that sorts `img2` before `img10`, in any letter case."""
    parts = re.split(r"([0-9]+)", str(name).casefold())
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)] + [(-1, str(name))]


def is_system_entry(path: Path) -> bool:
    """Return whether an entry is hidden, or was created by a file browser or an archiver."""
    return path.name.startswith(".") or path.name.casefold() in {"thumbs.db", "desktop.ini", "__macosx"}


def walk_directories(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each directory under `root` once, with its files, in natural order and without system entries."""

    def select_visible(names: Iterable[str]) -> list[str]:
        return sorted((name for name in names if not is_system_entry(Path(name))), key=get_natural_sort_key)

    visited: set[Path] = set()
    for directory, subdirectory_names, file_names in root.walk(follow_symlinks=True):
        if directory.resolve() in visited:
            subdirectory_names.clear()
            continue
        visited.add(directory.resolve())
        subdirectory_names[:] = select_visible(subdirectory_names)
        yield directory, [directory / name for name in select_visible(file_names)]


def format_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Return CSV in which a spreadsheet evaluates no text as a formula."""

    def escape_cell(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell

    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(escape_cell, columns))
    writer.writerows([escape_cell(row.get(column)) for column in columns] for row in rows)
    return buffer.getvalue()


def parse_csv(text: str) -> list[dict[str, str]]:
    """Invert `format_csv`."""
    rows = csv.DictReader(io.StringIO(text), restval="")
    return [{column: str(cell).removeprefix("'") for column, cell in row.items()} for row in rows]


def format_json(value: object, indent: str = "") -> str:
    """Return indented JSON with each list of scalars on one line. JSON has no infinity, so that becomes 1e999."""
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    inner_indent = indent + " "
    if isinstance(value, Mapping) and value:
        lines = [f"{inner_indent}{format_json(key)}: {format_json(item, inner_indent)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if not isinstance(value, list | tuple):
        return json.dumps(value, ensure_ascii=False)
    if any(isinstance(item, Mapping) for item in value):
        return "[\n" + ",\n".join(inner_indent + format_json(item, inner_indent) for item in value) + f"\n{indent}]"
    return "[" + ", ".join(format_json(item) for item in value) + "]"
