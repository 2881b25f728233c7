"""Batches of newly simulated scenes, produced by worker processes."""

import itertools
import math
import signal
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch.utils.data import DataLoader, Dataset

from hdrbench.catalog.cards import Fraction
from hdrbench.data.frame_alignment import align_frames
from hdrbench.data.scene import Scene
from hdrbench.data.simulation.distributions import sample_event
from hdrbench.data.simulation.random_scenes import SceneSettings, simulate_random_bracket, simulate_random_single
from hdrbench.data.simulation.tone_mapping import use_one_opencv_thread
from hdrbench.images.types import Image
from hdrbench.processes import retain_freed_memory
from hdrbench.training.array_cache import ArrayCache
from hdrbench.training.batch import Batch
from hdrbench.training.examples import InputFormat, resize_scene
from hdrbench.training.patches import Example, SamplingSettings, sample_patch, stack_patches

_TRAINING_TAG, _VALIDATION_TAG = 2, 3  # give each use of the seed an independent sequence


class StreamSettings(SceneSettings):
    """The `[stream]` table of a recipe."""

    patches_per_scene: Annotated[int, Field(ge=1, le=32)] = 1
    """Values above 1 save simulation time."""
    reuse_interval: Annotated[int, Field(ge=1, le=32)] = 1
    """The number of steps between two patches of one scene. Higher values decorrelate steps, and need more memory."""
    aligned: Fraction = 0
    """The probability that a bracket is aligned by optical flow, as `infer` aligns it."""


@dataclass(frozen=True)
class CachedImages(Sequence[Image]):
    """The images that are stored in `cache` under `keys`."""

    cache: ArrayCache
    keys: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Image:  # type: ignore[override]
        return self.cache.read(self.keys[index])


def simulate_scene(
    images: Sequence[Image], settings: StreamSettings, is_bracket: bool, rng: np.random.Generator
) -> Scene:
    if not is_bracket:
        return simulate_random_single(images, settings, rng)
    scene = simulate_random_bracket(images, settings, rng)
    if sample_event(rng, settings.aligned):
        return replace(scene, frames=align_frames(scene.frames, scene.times))
    return scene


def simulate_validation_scenes(
    images: Sequence[Image], settings: StreamSettings, is_bracket: bool, seed: int, count: int
) -> list[Scene]:
    rng = np.random.default_rng([seed, _VALIDATION_TAG])
    with use_one_opencv_thread():
        return [simulate_scene(images, settings, is_bracket, rng) for _ in range(count)]


@dataclass(frozen=True)
class SimulatedStream(Dataset[list[Batch]]):
    """A `BatchSource` of scenes that are simulated from linear RGB `images`.

    An item is a block of consecutive batches that are cropped from one pool of scenes. It depends only on the seed
    and its index, so neither resuming nor `worker_count` changes a batch.
    """

    images: Sequence[Image]
    settings: StreamSettings
    input_format: InputFormat
    sampling: SamplingSettings
    seed: int
    worker_count: int = 0
    """The number of simulating processes. With 0, the calling process simulates."""
    pin_memory: bool = False

    @property
    def steps_per_epoch(self) -> int:
        """An epoch simulates as many scenes as there are images."""
        return math.ceil(len(self.images) / self.sampling.batch) * self.settings.patches_per_scene

    def __getitem__(self, index: int) -> list[Batch]:
        rng = np.random.default_rng([self.seed, _TRAINING_TAG, index])
        with use_one_opencv_thread():
            example_groups = [
                [self._simulate_example(rng) for _ in range(self.sampling.batch)]
                for _ in range(self.settings.reuse_interval)
            ]
        return [
            stack_patches([sample_patch(example, self.sampling, rng) for example in examples])
            for examples in example_groups * self.settings.patches_per_scene
        ]

    def iterate_batches(self, first_step: int) -> Generator[Batch]:
        first_block, skipped_count = divmod(first_step, self.settings.patches_per_scene * self.settings.reuse_interval)
        blocks = DataLoader(
            self,
            batch_size=None,
            sampler=itertools.count(first_block),
            num_workers=self.worker_count,
            pin_memory=self.pin_memory,
            worker_init_fn=_initialize_worker,
            multiprocessing_context="spawn" if self.worker_count else None,
            generator=torch.Generator(),  # leaves the global generator to the network
        )
        yield from itertools.islice(itertools.chain.from_iterable(blocks), skipped_count, None)

    def _simulate_example(self, rng: np.random.Generator) -> Example:
        scene = self.input_format.apply(simulate_scene(self.images, self.settings, self.input_format.frames != 1, rng))
        if self.sampling.resize:
            scene = resize_scene(scene, self.sampling.patch)
        return Example.from_scene(scene, self.sampling.white)


def _initialize_worker(worker_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    retain_freed_memory()
