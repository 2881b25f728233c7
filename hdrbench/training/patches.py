"""Cropping and augmenting training patches. Recipes and `load_dataset` share this code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator

from hdrbench.catalog.cards import Fraction, PositiveInt, Record
from hdrbench.data.scene import Frames, Scene
from hdrbench.images.colour import compute_luminance
from hdrbench.images.types import Image
from hdrbench.scoring.alignment import compute_white_point
from hdrbench.training.batch import Batch

type WhiteRule = Literal["one", "maximum", "percentile", "patch"]
type Position = tuple[int, int]
"""The row and column of a patch's top left pixel."""

_MAX_CODE = 65535
_CLIPPED_CODE = 64000
_HIGHLIGHT_SEARCH_STRIDE = 4


class SamplingSettings(Record):
    """The `[sampling]` table of a recipe."""

    batch: PositiveInt = 16
    patch: PositiveInt = 32
    stride: Annotated[int, Field(ge=0)] = 0
    """Patches lie on this grid, each used once per epoch. With 0, each scene gives one random patch per epoch."""
    resize: bool = False
    """Resize the scene to the patch size instead of cropping it."""
    subsample: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (1,)
    """A patch takes every n-th pixel, with n sampled from these, to cover more of its scene."""
    flips: bool = False
    rotations: bool = False
    swap_colours: bool = False
    seek_highlights: Fraction = 0
    """The fraction of patches that are placed on a clipped pixel, if the scene has one."""
    white: WhiteRule = "one"

    @model_validator(mode="after")
    def _validate_mode(self) -> Self:
        if self.stride and self.resize:
            raise ValueError("stride and resize exclude each other")
        return self


@dataclass(frozen=True)
class Example:
    """A decoded scene in the form from which patches are cropped."""

    codes: NDArray[np.uint16]
    """The frames, (F, H, W, 3)."""
    times: NDArray[np.float32]
    truth: Image
    """Non-negative linear RGB at the scale of the first frame."""
    white: float

    @classmethod
    def from_scene(cls, scene: Scene, white_rule: WhiteRule) -> Self:
        """Convert a scene that has a truth, and whose first time is 1."""
        truth = np.maximum(np.asarray(scene.truth), 0)
        codes = np.rint(scene.frames * _MAX_CODE).astype(np.uint16)
        return cls(codes, scene.times.astype(np.float32), truth, _compute_scene_white(truth, white_rule) or 1)


@dataclass(frozen=True)
class Patch:
    frames: Frames
    times: NDArray[np.float32]
    truth: Image
    white: float


def _compute_scene_white(truth: Image, rule: WhiteRule) -> float:
    if rule == "maximum":
        return float(truth.max())
    return compute_white_point(truth.mean(-1)) if rule == "percentile" else 1


def sample_patch(
    example: Example, sampling: SamplingSettings, rng: np.random.Generator, position: Position | None = None
) -> Patch:
    """Crop a square of `sampling.patch` pixels at `position`, or at a random one, and augment it."""
    pixel_step = 1
    if position is None:
        pixel_step = int(min(rng.choice(sampling.subsample), min(example.truth.shape[:2]) // sampling.patch))
        position = _sample_position(example, (sampling.patch - 1) * pixel_step + 1, sampling.seek_highlights, rng)
    rows, columns = (slice(start, start + sampling.patch * pixel_step, pixel_step) for start in position)
    return extract_patch(example, rows, columns, sampling, rng)


def extract_patch(
    example: Example, rows: slice, columns: slice, sampling: SamplingSettings, rng: np.random.Generator
) -> Patch:
    """Copy a region of `example`, applying the same random flips, rotation and channel order to frames and truth."""
    codes, truth = example.codes[:, rows, columns], example.truth[None, rows, columns]
    if sampling.flips:
        flipped = np.s_[:, :: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
        codes, truth = codes[flipped], truth[flipped]
    if sampling.rotations:
        quarter_turns = int(rng.integers(4))
        codes, truth = np.rot90(codes, quarter_turns, (1, 2)), np.rot90(truth, quarter_turns, (1, 2))
    channel_order = rng.permutation(3) if sampling.swap_colours else range(3)
    codes = np.stack([codes[..., channel] for channel in channel_order], -1)
    truth = np.stack([truth[..., channel] for channel in channel_order], -1)
    white = compute_white_point(compute_luminance(truth[0])) if sampling.white == "patch" else example.white
    return Patch(np.asarray(codes / np.float32(_MAX_CODE), np.float32), example.times, truth[0], white or 1)


def _sample_position(example: Example, extent: int, highlight_probability: float, rng: np.random.Generator) -> Position:
    """Sample the position of a square that spans `extent` pixels."""
    position_counts = np.array(example.truth.shape[:2]) - extent + 1
    position = rng.integers(position_counts)
    if rng.random() < highlight_probability:
        stride = _HIGHLIGHT_SEARCH_STRIDE
        reference_green = example.codes[len(example.codes) // 2, ::stride, ::stride, 1]
        clipped_pixels = np.argwhere(reference_green > _CLIPPED_CODE) * stride
        if len(clipped_pixels):
            position = np.clip(rng.choice(clipped_pixels) - rng.integers([extent, extent]), 0, position_counts - 1)
    return int(position[0]), int(position[1])


def stack_patches(patches: Sequence[Patch]) -> Batch:
    """Join patches of one size into a batch, whose images have the channels-last memory layout."""
    return Batch(
        frames=torch.from_numpy(np.stack([patch.frames for patch in patches])).movedim(-1, -3),
        times=torch.from_numpy(np.stack([patch.times for patch in patches])),
        truth=torch.from_numpy(np.stack([patch.truth for patch in patches])).movedim(-1, -3),
        white=torch.tensor([float(patch.white) for patch in patches]),
    )
