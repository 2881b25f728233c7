"""Decoded images on disk, from which any process can read a patch without loading the rest."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hdrbench.files import write_atomically


@dataclass(frozen=True)
class ArrayCache:
    """One `.npy` file per key in `directory`. Concurrent writers of a key must write equal arrays."""

    directory: Path

    def __contains__(self, key: str) -> bool:
        return self._get_path(key).exists()

    def write(self, key: str, array: NDArray[Any]) -> None:
        with write_atomically(self._get_path(key)) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, array)

    def read(self, key: str) -> NDArray[Any]:
        """Return a read-only memory map. Its pages count as this process's memory only while it is referenced."""
        return np.asarray(np.load(self._get_path(key), mmap_mode="r"))

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.npy"


@contextmanager
def open_array_cache(directory: Path) -> Iterator[ArrayCache]:
    """Yield an empty cache in `directory`, and delete it afterwards. What a killed process left there is discarded."""
    shutil.rmtree(directory, ignore_errors=True)
    try:
        yield ArrayCache(directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
