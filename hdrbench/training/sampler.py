"""Batches of patches from a prepared dataset."""

import itertools
import math
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hdrbench.training.batch import Batch
from hdrbench.training.patches import Example, Position, SamplingSettings, sample_patch, stack_patches

# These tags give each use of the seed an independent sequence. Checkpoints depend on them.
_ORDER_TAG, _AUGMENTATION_TAG = 0, 1


class PatchSampler:
    """A `BatchSource` that visits every scene, or every grid position, once per epoch in a shuffled order.

    Args:
        read_example: Returns the scene with a given index.
        sizes: The height and width of each scene.
        sampling: The sizes of batches and patches, and the augmentation.
        seed: Determines every batch.
    """

    def __init__(
        self,
        read_example: Callable[[int], Example],
        sizes: Sequence[tuple[int, int]],
        sampling: SamplingSettings,
        seed: int,
    ) -> None:
        self._read_example, self._sampling, self._seed = read_example, sampling, seed
        self._locations = [
            (index, position) for index, size in enumerate(sizes) for position in _list_positions(size, sampling)
        ]
        self._get_order = lru_cache(2)(self._shuffle_locations)
        self.steps_per_epoch = math.ceil(len(self._locations) / sampling.batch)

    def iterate_batches(self, first_step: int) -> Generator[Batch]:
        for step in itertools.count(first_step):
            yield self._build_batch(step)

    def _shuffle_locations(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, _ORDER_TAG, epoch]).permutation(len(self._locations))

    def _build_batch(self, step: int) -> Batch:
        rng = np.random.default_rng([self._seed, _AUGMENTATION_TAG, step])
        patches = []
        for patch_number in range(step * self._sampling.batch, (step + 1) * self._sampling.batch):
            epoch, offset = divmod(patch_number, len(self._locations))
            index, position = self._locations[self._get_order(epoch)[offset]]
            patches.append(sample_patch(self._read_example(index), self._sampling, rng, position))
        return stack_patches(patches)


def _list_positions(size: tuple[int, int], sampling: SamplingSettings) -> Sequence[Position | None]:
    """List the grid positions in a scene. None stands for one random position."""
    if not sampling.stride:
        return [None]
    rows, columns = (range(0, side - sampling.patch + 1, sampling.stride) for side in size)
    return list(itertools.product(rows, columns))
