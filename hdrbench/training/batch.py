"""The input of one training step, and what a trainer requires of its source."""

from collections.abc import Generator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Batch(NamedTuple):
    frames: Tensor
    """Display-encoded RGB, (B, F, 3, H, W) in [0, 1], from the shortest exposure to the longest."""
    times: Tensor
    """Relative exposure times, (B, F); the first is 1."""
    truth: Tensor
    """Linear RGB, (B, 3, H, W), at the scale of the first frame."""
    white: Tensor
    """The value of each truth that the mu-law maps to 1, (B,)."""

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=device.type == "cuda") for tensor in self))


class BatchSource(Protocol):
    """A sequence of batches in which each depends only on the seed and its step, so that a run can resume."""

    @property
    def steps_per_epoch(self) -> int: ...

    def iterate_batches(self, first_step: int) -> Generator[Batch]:
        """Yield the batches of `first_step` and of every later step."""
        ...
