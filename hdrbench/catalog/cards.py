"""The base schema of cards, and the tables that several kinds share. Reading a card imports no model."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hdrbench.errors import InputError
from hdrbench.files import compute_file_digest

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def is_archive_name(file_name: str) -> bool:
    return file_name.lower().endswith(_ARCHIVE_SUFFIXES)


def _validate_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 <= bounds[0] <= bounds[1]:
        raise ValueError("must be [low, high] with 0 <= low <= high")
    return bounds


Fraction = Annotated[float, Field(ge=0, le=1)]
PositiveFloat = Annotated[float, Field(gt=0)]
PositiveInt = Annotated[int, Field(gt=0)]
Pattern = Annotated[str, AfterValidator(_validate_pattern)]
ValueRange = Annotated[tuple[float, float], AfterValidator(_validate_range)]

OMIT_IF_FALSY = Field(exclude_if=lambda value: not value)
"""Leaves an unused setting out of what is stored and hashed, so that adding it changes no fingerprint."""


class Record(BaseModel):
    """An immutable, validated table that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Card(Record):
    """The keys of every card."""

    format: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
    description: str = ""
    licence: str = "not stated"
    citation: str = ""
    homepage: str = ""
    path: Path = Field(default=Path(), exclude=True)
    """The card's file; empty for a card that was not read from one."""


class Download(Record):
    """A file at a URL, with the hashes that its publisher's copy has."""

    url: Annotated[str, Field(pattern=r"^https?://")]
    file: Annotated[str, Field(pattern=r"^(\w[^/\\]*)?$")] = ""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]*$")] = ""
    git_blob: Annotated[str, Field(pattern=r"^[0-9a-fA-F]*$")] = ""

    @property
    def file_name(self) -> str:
        return self.file or Path(unquote(urlsplit(self.url).path)).name or "download"

    @property
    def declared_hash(self) -> str:
        return (self.sha256 or self.git_blob).lower()

    def verify_hashes(self, path: Path) -> None:
        """Raise InputError if the file at `path` differs from a declared hash."""
        if self.sha256 and (sha256 := compute_file_digest(path)) != self.sha256.lower():
            raise InputError(f"its SHA-256 is {sha256}, not {self.sha256}")
        if self.git_blob:
            content = path.read_bytes()
            blob_id = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            if blob_id != self.git_blob.lower():
                raise InputError(f"its git blob id is {blob_id}, not {self.git_blob}")


class Weights(Record):
    """The source of a network's weights: a local `file`, downloads, or instructions on `how` to get them."""

    file: str = ""
    download: Download | None = None
    downloads: list[Download] = []
    """For weights in several files. Archives among them are searched for `members`."""
    members: list[str] = []
    """Glob patterns, matched from the right, of the files to take from archives and directories."""
    how: str = ""
    inherited_from: str = ""
    """The card that `extends` took this table from, whose installed weights this card can use."""

    @property
    def has_several_files(self) -> bool:
        return bool(self.downloads or self.members)

    @property
    def needs_manual_download(self) -> bool:
        """Whether there are `members` but no archive to download them from."""
        return bool(self.members) and not any(is_archive_name(item.file_name) for item in self.list_downloads())

    def list_downloads(self) -> list[Download]:
        return [self.download, *self.downloads] if self.download else self.downloads


class WeightsCard(Card):
    """Weights that are not an HDR model, such as those of a perceptual loss."""

    kind: Literal["weights"] = "weights"
    weights: Weights
