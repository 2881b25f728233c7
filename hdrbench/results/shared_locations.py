"""The known cases in which different panoramas show one location, which a comparison of signatures cannot find."""

import tomllib
from collections.abc import Collection
from functools import cache
from pathlib import Path

from hdrbench.data import duplicates


@cache
def _read_locations() -> list[dict[str, str]]:
    """Return, for each location, the signature of each of its panoramas by name."""
    locations: list[dict[str, str]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["locations"]
    return locations


def find_signatures_by_content(signatures: Collection[str]) -> list[str]:
    """Return the signatures of all panoramas of each known location that one of `signatures` shows."""
    return [
        signature
        for location in _read_locations()
        if any(duplicates.find_matches(list(location.values()), list(signatures)))
        for signature in location.values()
    ]


def find_signatures_by_file_name(file_names: Collection[str]) -> list[str]:
    """Return the signatures of all panoramas of each known location that has a file among Poly Haven's `file_names`."""
    names = {file_name.rpartition("_")[0] for file_name in file_names}  # removes the resolution, as in `_1k.hdr`
    return [signature for location in _read_locations() if names & location.keys() for signature in location.values()]
