"""The call path of every model: validate a bracket, select and align its frames, and validate the prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdrbench.data.scene import Frames, Times, get_reference_index, select_three_frames
from hdrbench.errors import InputError
from hdrbench.images.types import Image

if TYPE_CHECKING:
    from torch import nn

    from hdrbench.catalog.model_card import FrameRequirement, OutputScale
    from hdrbench.zoo.network import Network

type Alignment = Literal["flow", "none"]


class PredictionError(RuntimeError):
    """A model returned something other than a finite HDR image of its input's size."""


def get_minimum_frame_count(requirement: FrameRequirement) -> int:
    """Return the smallest number of frames that satisfies a card's `frames` value."""
    return {"bracket": 2, 3: 3}.get(requirement, 1)


def get_example_frame_count(requirement: FrameRequirement) -> int:
    """Return the number of frames with which to measure or export a model: 1, or 3 if it needs a bracket."""
    return 1 if get_minimum_frame_count(requirement) == 1 else 3


class _MethodInput(NamedTuple):
    """The frames that a method uses, their times, and its shortest time over the shortest of the complete bracket."""

    frames: Frames
    times: Times
    exposure_ratio: float


@dataclass(frozen=True)
class Model:
    """A loaded reconstruction method, as `hdrbench.load_model` returns it.

    Attributes:
        name: The card's name.
        method: Maps sorted frames and their times (shortest = 1) to an image. Call `predict` instead.
        frames: The frames that it uses: 1, 3, "bracket" (two or more) or "any".
        scale: "shortest" if predictions have the shortest frame's scale, or "own" if their scale is arbitrary.
        parameters: The number of learned parameters, if known.
        origin: The card and the options from which a worker process can load the model again.
        module: The torch module, with its weights loaded and in evaluation mode, or None if there is none.
        align: "flow" if `predict` registers the frames to the reference frame before it calls the method.
        aligns_frames: Whether the method registers the frames by itself.
        network: What hdrbench calls: `module`, or the adapter around it. None unless hdrbench pads and tiles for it.
        create_clip_method: For a user's object with a `start_clip` method: returns a `method` that keeps its state
            over one clip.
        batch_method: For a network: applies `method` to several pairs of frames and times that have one shape.
    """

    name: str
    method: Callable[[Frames, Times], Any]
    frames: FrameRequirement
    scale: OutputScale
    parameters: int | None = None
    origin: tuple[str, dict[str, Any]] | None = None
    module: nn.Module | None = None
    align: Alignment = "none"
    aligns_frames: bool = False
    network: Network | None = None
    create_clip_method: Callable[[], Callable[[Frames, Times], Any]] | None = None
    batch_method: Callable[[Sequence[tuple[Frames, Times]]], Sequence[Any]] | None = None

    def predict(self, frames: ArrayLike, times: ArrayLike | None = None) -> Image:
        """Reconstruct an HDR image.

        Args:
            frames: Display-encoded RGB (F, H, W, 3) or (H, W, 3), as floats in [0, 1], uint8 or uint16.
            times: The F relative exposure times, in the order of `frames`. One frame needs none.

        Returns:
            Linear RGB (H, W, 3) as float32, aligned with the reference frame.

        Raises:
            InputError: The frames or times have the wrong shape, count or range.
            PredictionError: The method returned the wrong shape, NaN or infinity.

        Example:
            >>> import hdrbench, numpy
            >>> image = hdrbench.load_model("input").predict(numpy.full((4, 6, 3), 0.5))
            >>> image.shape, round(float(image.max()), 3)
            ((4, 6, 3), 0.218)
        """
        method_input = self._prepare_input(frames, times)
        return self._convert_result(self.method(method_input.frames, method_input.times), method_input)

    def predict_batch(self, brackets: Sequence[tuple[Frames, Times]]) -> list[Image]:
        """Return `predict` of each pair of frames and times. The frames have one shape. Raises as `predict` does."""
        if self.batch_method is None:
            return [self.predict(*bracket) for bracket in brackets]
        inputs = [self._prepare_input(*bracket) for bracket in brackets]
        results = self.batch_method([(item.frames, item.times) for item in inputs])
        return [self._convert_result(result, item) for result, item in zip(results, inputs, strict=True)]

    def _prepare_input(self, frames: ArrayLike, times: ArrayLike | None) -> _MethodInput:
        all_frames = _convert_frames(frames)
        if len(all_frames) < (minimum_count := get_minimum_frame_count(self.frames)):
            raise InputError(f"{self.name} needs at least {minimum_count} frames, and got {len(all_frames)}")
        all_times = _convert_times(times, len(all_frames))
        indices = self.select_frame_indices(all_times)
        is_unchanged = indices == list(range(len(all_frames)))
        selected_frames = all_frames if is_unchanged else all_frames[indices]
        selected_times = all_times[indices] / all_times[indices[0]]
        if self.align == "flow" and len(indices) > 1:
            from hdrbench.data.frame_alignment import align_frames

            selected_frames = align_frames(selected_frames, selected_times)
        return _MethodInput(selected_frames, selected_times, all_times[indices[0]] / all_times.min())

    def _convert_result(self, result: Any, method_input: _MethodInput) -> Image:
        image, exposure_ratio = validate_prediction(result, method_input.frames.shape[1:]), method_input.exposure_ratio
        return image / np.float32(exposure_ratio) if self.scale == "shortest" and exposure_ratio != 1 else image

    def count_macs_per_pixel(self, size: tuple[int, int] = (1024, 1024)) -> float | None:
        """Count the multiply-accumulates of convolutions, matrix products and attention, per pixel.

        Args:
            size: The image's height and width. They matter only for padding and for layers of a fixed size.

        Returns:
            The count, or None for a method that runs no torch layers.
        """
        if self.network is None and not self.parameters:
            return None
        from hdrbench.inference.operation_count import count_macs_per_pixel

        return count_macs_per_pixel(self, size)

    def select_frame_indices(self, times: Times) -> list[int]:
        """Return the indices of the frames that the method uses, from the shortest exposure to the longest."""
        order = [int(index) for index in np.argsort(times, kind="stable")]
        if self.frames == 1:
            return [order[get_reference_index(len(order))]]
        if self.frames == 3 and len(order) > 3:
            return [order[rank] for rank in select_three_frames(times[order])]
        return order


def _convert_frames(frames: ArrayLike) -> Frames:
    array = np.asarray(frames)
    stack = np.asarray(array[None] if array.ndim == 3 else array, np.float32)
    if array.dtype in (np.uint8, np.uint16):
        stack /= np.iinfo(array.dtype).max
    if stack.ndim != 4 or stack.shape[3] != 3 or not stack.size:
        raise InputError(f"frames must be frames x height x width x 3, not {array.shape}")
    if not (stack.min() >= 0 and stack.max() <= 1):
        raise InputError(f"frames must be display-encoded values from 0 to 1, not {stack.min():g} to {stack.max():g}")
    return stack


def _convert_times(times: ArrayLike | None, frame_count: int) -> Times:
    array = np.asarray([1] if times is None else times, np.float64).ravel()
    if len(array) != frame_count or not (np.isfinite(array) & (array > 0)).all():
        raise InputError(f"{frame_count} frames need {frame_count} exposure times above 0, got times={times!r}")
    return array


def validate_prediction(result: Any, shape: tuple[int, ...]) -> Image:
    """Convert a method's result, an array or a tensor, to a float32 image.

    Raises:
        PredictionError: The result does not have `shape` (H, W, 3), or is not finite.
    """
    if hasattr(result, "detach"):
        result = result.detach().float().cpu().numpy()
    with np.errstate(over="ignore"):
        image = np.ascontiguousarray(result, np.float32)
    if image.shape != shape:
        raise PredictionError(f"the prediction has shape {image.shape}, not {shape}")
    if not np.isfinite([image.min(), image.max()]).all():
        pixel_count = (~np.isfinite(image)).any(-1).sum()
        raise PredictionError(f"the prediction holds NaN or infinity in {pixel_count:,} pixels")
    return image
