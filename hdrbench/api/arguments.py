"""Normalizing the arguments of the public functions."""

from typing import Any


def to_list(value: object) -> list[Any]:
    """Convert an argument that takes None, one item or a list or tuple of items to a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
