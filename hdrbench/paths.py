"""The layout of the data directory, `HDRBENCH_HOME`."""

import os
import re
from pathlib import Path
from typing import Literal, get_args

from hdrbench.errors import InputError

HomeSubdirectory = Literal["cards", "downloads", "results", "training", "weights"]

MANIFEST_FILE = "manifest.csv"
METADATA_FILE = "set.json"
CONTACT_SHEET_FILE = "contact-sheet.jpg"


def get_home_directory() -> Path:
    """Return `HDRBENCH_HOME`, by default `hdrbench` in the user's XDG data directory."""
    default = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "hdrbench"
    return Path(os.environ.get("HDRBENCH_HOME") or default).expanduser().absolute()


def get_home_subdirectory(name: HomeSubdirectory) -> Path:
    return get_home_directory() / name


def get_dataset_directory(name: str) -> Path:
    """Return the directory of the prepared dataset `name`. Raises InputError for an invalid or reserved name."""
    if not re.fullmatch(r"\w[\w .+()-]{0,99}", name) or name.endswith((".", " ")):
        raise InputError(f"{name!r} cannot name a dataset: start with a letter or digit and use only those and _-.+()")
    if name.casefold() in get_args(HomeSubdirectory):
        raise InputError(f"{name!r} cannot name a dataset: hdrbench keeps its own files under that name")
    return get_home_directory() / name


def list_prepared_datasets() -> list[str]:
    """Return the names of the complete datasets. One that is being built has a hidden name."""
    return sorted(path.name for path in get_home_directory().glob("[!.]*") if is_prepared_dataset(path))


def is_prepared_dataset(directory: Path) -> bool:
    """Return whether `directory` has two of a dataset's three index files, so that one of them may be lost."""
    return sum((directory / name).is_file() for name in (METADATA_FILE, MANIFEST_FILE, CONTACT_SHEET_FILE)) >= 2
