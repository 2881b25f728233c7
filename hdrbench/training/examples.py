"""The scenes of a prepared dataset as training examples, each decoded only once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from hdrbench.catalog.model_card import FrameRequirement
from hdrbench.data.dataset import ManifestRow
from hdrbench.data.scene import Frames, Scene, Times, get_reference_index, select_three_frames
from hdrbench.training.array_cache import ArrayCache
from hdrbench.training.patches import Example, SamplingSettings

type FrameTransform = Callable[[Frames, Times], Frames]

MAX_CACHE_BYTES = 16 * 10**9
_BYTES_PER_FRAME_PIXEL, _BYTES_PER_TRUTH_PIXEL = 6, 12


@dataclass(frozen=True)
class InputFormat:
    """What a network requires of its frames."""

    frames: FrameRequirement = "any"
    transforms: tuple[FrameTransform, ...] = ()
    """Steps that run on whole frames before the network, such as alignment."""

    def apply(self, scene: Scene) -> Scene:
        """Select and transform the frames of a scene with a truth. Rescale it so that the first time is 1."""
        indices = list(range(len(scene.times)))
        if self.frames == 1:
            indices = [get_reference_index(len(scene.times))]
        elif self.frames == 3:
            indices = select_three_frames(scene.times)
        first_time = scene.times[indices[0]]
        frames, times = scene.frames[indices], scene.times[indices] / first_time
        for transform in self.transforms:
            frames = transform(frames, times)
        return Scene(scene.name, frames, times, np.asarray(scene.truth) * np.float32(first_time))


class ExampleReader:
    """Reads the scenes `rows` of the prepared dataset in `directory`. Instances can be pickled.

    A scene is written to `cache` when it is first read, as far as `MAX_CACHE_BYTES` allows.
    """

    def __init__(
        self,
        directory: Path,
        rows: Sequence[ManifestRow],
        input_format: InputFormat,
        sampling: SamplingSettings,
        cache: ArrayCache,
    ) -> None:
        self.directory, self.rows, self.cache = directory, rows, cache
        self.input_format, self.sampling = input_format, sampling
        self._cached_count = sum(size <= MAX_CACHE_BYTES for size in accumulate(map(self._estimate_bytes, rows)))

    def read(self, index: int) -> Example:
        if index >= self._cached_count:
            return self._decode(index)
        if f"{index}-scalars" not in self.cache:
            example = self._decode(index)
            self.cache.write(f"{index}-codes", example.codes)
            self.cache.write(f"{index}-truth", example.truth)
            self.cache.write(f"{index}-scalars", np.array([example.white, *example.times]))  # last: marks completion
            return example
        white, *times = self.cache.read(f"{index}-scalars").tolist()
        codes, truth = self.cache.read(f"{index}-codes"), self.cache.read(f"{index}-truth")
        return Example(codes, np.array(times, np.float32), truth, white)

    def _estimate_bytes(self, row: ManifestRow) -> int:
        pixel_count = self.sampling.patch**2 if self.sampling.resize else row.height * row.width
        return pixel_count * (row.frame_count * _BYTES_PER_FRAME_PIXEL + _BYTES_PER_TRUTH_PIXEL)

    def _decode(self, index: int) -> Example:
        scene = self.input_format.apply(self.rows[index].load_scene(self.directory))
        if self.sampling.resize:
            scene = resize_scene(scene, self.sampling.patch)
        return Example.from_scene(scene, self.sampling.white)


def resize_scene(scene: Scene, side: int) -> Scene:
    """Resize the frames and the truth to a square by area averaging."""
    stack = torch.from_numpy(np.concatenate([scene.frames, np.maximum(np.asarray(scene.truth), 0)[None]]))
    resized = F.interpolate(stack.movedim(-1, 1), (side, side), mode="area").movedim(1, -1).numpy()
    return replace(scene, frames=resized[:-1], truth=resized[-1])
