"""A split of a prepared dataset as a torch `Dataset`, for a user's own training loop."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from hdrbench.data.dataset import ManifestRow
from hdrbench.errors import InputError
from hdrbench.training.array_cache import ArrayCache
from hdrbench.training.examples import ExampleReader, InputFormat
from hdrbench.training.patches import SamplingSettings, sample_patch


class DatasetItem(TypedDict):
    frames: Tensor
    """Display-encoded RGB, (F, 3, H, W) in [0, 1], from the shortest exposure to the longest."""
    times: Tensor
    """Relative exposure times, (F,); the first is 1."""
    truth: Tensor
    """Linear RGB, (3, H, W)."""
    scene: str


class SceneDataset(Dataset[DatasetItem]):
    """The complete scenes `rows` of the prepared dataset in `directory`, exactly as `run` reads them."""

    def __init__(self, directory: Path, rows: Sequence[ManifestRow]) -> None:
        self._directory, self._rows = directory, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> DatasetItem:
        scene = self._rows[index].load_scene(self._directory)
        return DatasetItem(
            frames=torch.from_numpy(scene.frames).movedim(-1, -3).contiguous(),
            times=torch.tensor(scene.times, dtype=torch.float32),
            truth=torch.from_numpy(np.asarray(scene.truth)).movedim(-1, -3).contiguous(),
            scene=scene.name,
        )


class PatchDataset(Dataset[DatasetItem]):
    """One random patch of each of the scenes `rows` per access.

    The n-th access to an index depends only on the seed, the index and n. The counts are in shared memory, so every
    epoch has new patches, and they are the same with any number of DataLoader workers. Decoded scenes are kept in a
    temporary directory, which is deleted with this object.
    """

    def __init__(self, directory: Path, rows: Sequence[ManifestRow], sampling: SamplingSettings, seed: int) -> None:
        for row in rows:
            if min(row.height, row.width) < sampling.patch:
                raise InputError(
                    f"patch_size is {sampling.patch}, but {row.scene} of {directory.name} has only "
                    f"{row.width}x{row.height} pixels"
                )
        cache_directory = Path(tempfile.mkdtemp(prefix="hdrbench-"))
        weakref.finalize(self, _delete_cache, cache_directory, os.getpid())
        self._reader = ExampleReader(directory, rows, InputFormat(), sampling, ArrayCache(cache_directory))
        self._seed = seed
        self._access_counts = torch.zeros(len(rows), dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return len(self._reader.rows)

    def __getitem__(self, index: int) -> DatasetItem:
        index = range(len(self))[index]
        rng = np.random.default_rng([self._seed, index, int(self._access_counts[index])])
        self._access_counts[index] += 1
        patch = sample_patch(self._reader.read(index), self._reader.sampling, rng)
        return DatasetItem(
            frames=torch.from_numpy(patch.frames).movedim(-1, -3).contiguous(),
            times=torch.from_numpy(patch.times),
            truth=torch.from_numpy(patch.truth).movedim(-1, -3).contiguous(),
            scene=self._reader.rows[index].scene,
        )

    def set_epoch(self, epoch: int) -> None:
        """Continue with the patches that `epoch` earlier passes over the dataset would lead to, as when resuming."""
        self._access_counts.fill_(epoch)


def _delete_cache(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked worker inherits the finalizer
        shutil.rmtree(directory, ignore_errors=True)
