"""Sen et al. (ACM TOG 2012): HDR image synthesis that alternates patch-based alignment and merging.

This is the authors' `normal` profile for three frames. Every operation is per colour channel.
"""

import math
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from hdrbench.compilation import compile_loop
from hdrbench.data.scene import Frames, Times
from hdrbench.images.colour import GAMMA
from hdrbench.images.types import Image
from hdrbench.processes import get_thread_limit
from hdrbench.zoo.classical.exposure import change_exposure
from hdrbench.zoo.classical.patch_based.patch_match import Field, Mask, quantize_image, search_field
from hdrbench.zoo.classical.patch_based.resizing import pad_to_minimum_size, resize_lanczos, scale_size
from hdrbench.zoo.classical.patch_based.voting import VoteAccumulator, Weights

_PATCH_SIZE = 7
_MIN_VALID, _MAX_VALID = 0.1, 0.9  # The reference frame is trusted between these values.
_COARSEST_SIDE = 35
_ITERATION_COUNTS = (50, 45, 40, 35, 30, 25, 20, 15, 10, 5)  # from the coarsest scale to full size
_COMPLETENESS_SCALE_COUNT = 5
_COHERENCE_WEIGHT, _COMPLETENESS_WEIGHT = 0.7, 0.3
_WEIGHT_BY_COHERENT_NEIGHBOUR_COUNT = (0.1, 0.2, 0.3, 0.6, 1.0)
_COARSEST_WINDOW_FRACTION = 0.1


@dataclass(frozen=True)
class _Scale:
    """One level of the pyramid. `max_offset` limits the search at the coarsest level."""

    factor: float
    size: tuple[int, int]
    iteration_count: int
    uses_completeness: bool
    max_offset: int | None

    def resize_image(self, image: Image) -> Image:
        return resize_lanczos(image, self.size, self.factor)


def _list_scales(full_size: tuple[int, int]) -> list[_Scale]:
    step_count = len(_ITERATION_COUNTS) - 1
    ratio = (min(full_size) / _COARSEST_SIDE) ** (1 / step_count)
    scales = []
    for index, iteration_count in enumerate(_ITERATION_COUNTS):
        factor = ratio ** (index - step_count)
        size = scale_size(full_size, factor)
        max_offset = round(_COARSEST_WINDOW_FRACTION * math.sqrt(math.prod(size))) // 2 if index == 0 else None
        scales.append(_Scale(factor, size, iteration_count, index < _COMPLETENESS_SCALE_COUNT, max_offset))
    return scales


def _raise_to_power(image: Image, exponent: float) -> Image:
    return np.asarray(image**exponent, np.float32)


class _Merger:
    """Merges the reference frame with the two synthesized frames at one scale."""

    def __init__(self, reference: Image, opacity: Image, too_bright: Image, too_dark: Image, times: Times) -> None:
        self._dark_time, reference_time, self._bright_time = map(float, times)
        self._reference = _raise_to_power(reference, GAMMA) / reference_time
        self._opacity = opacity
        invalid = np.maximum(too_bright + too_dark, np.finfo(np.float32).tiny)
        self._dark_weight, self._bright_weight = (
            (1 - opacity) * (too_bright / invalid),
            (1 - opacity) * (too_dark / invalid),
        )
        # Where the reference frame is clipped, a synthesized value on the valid side of its threshold is implausible.
        upper = _raise_to_power(_MAX_VALID * too_bright, GAMMA) / reference_time
        lower = _raise_to_power(1 - (1 - _MIN_VALID) * too_dark, GAMMA) / reference_time
        self._min_dark_radiance = np.where(self._reference > upper, upper, -np.inf)
        self._max_bright_radiance = np.where(self._reference < lower, lower, np.inf)

    def merge_frames(self, dark: Image, bright: Image, *, check_plausibility: bool) -> Image:
        """Return the radiance. With `check_plausibility`, implausible values are replaced by the reference frame's."""
        dark_radiance = _raise_to_power(dark, GAMMA) / self._dark_time
        bright_radiance = _raise_to_power(bright, GAMMA) / self._bright_time
        radiance = self._opacity * self._reference
        radiance += self._dark_weight * dark_radiance
        radiance += self._bright_weight * bright_radiance
        if check_plausibility:
            is_implausible = (dark_radiance < self._min_dark_radiance) | (bright_radiance > self._max_bright_radiance)
            np.copyto(radiance, self._reference, where=is_implausible)
        return radiance


class _Synthesizer:
    """Rebuilds `target`, the estimate of one outer frame in the reference's geometry, from patches of that frame."""

    def __init__(self, frame: Image, time: float, is_useful: Mask, target: Image, rng: np.random.Generator) -> None:
        self.target = target
        self._frame, self._time, self._usefulness, self._rng = frame, time, is_useful.astype(np.float32), rng
        self._forward_field: Field | None = None
        self._backward_field: Field | None = None

    def enter_scale(self, scale: _Scale, invalid_reference: Image) -> None:
        """Resize all state. Only patches that cover a positive value of `invalid_reference` will be synthesized."""
        old_size = self.target.shape[0], self.target.shape[1]
        self._scale, self._source = scale, scale.resize_image(self._frame)
        self._source_codes = quantize_image(self._source)
        self.target = resize_lanczos(self.target, scale.size)
        is_invalid = cv2.dilate(invalid_reference.max(2), np.ones((_PATCH_SIZE, _PATCH_SIZE), np.uint8)) > 0
        self._is_active = _select_patch_centres(is_invalid)
        self._forward_field = _enlarge_field(self._forward_field, old_size, scale.size)
        if scale.uses_completeness:
            self._is_useful = _select_patch_centres(resize_lanczos(self._usefulness, scale.size).max(2) > 0)
            self._backward_field = _enlarge_field(self._backward_field, old_size, scale.size)

    def synthesize_target(self, radiance: Image | None, radius: int | None) -> None:
        """Search and vote once. If `radiance` is given, the target is first replaced by its exposure."""
        if radiance is not None:
            self.target = _raise_to_power(np.minimum(radiance * self._time, 1), 1 / GAMMA)
        target, source = quantize_image(self.target), self._source_codes
        search = partial(
            search_field, patch_size=_PATCH_SIZE, rng=self._rng, radius=radius, max_offset=self._scale.max_offset
        )
        votes = VoteAccumulator(self._source, _PATCH_SIZE)
        self._forward_field, _ = search(target, source, previous=self._forward_field, is_active=self._is_active)
        votes.add_forward_votes(
            self._forward_field, _COHERENCE_WEIGHT * _weigh_patches(self._forward_field, self._is_active)
        )
        if self._scale.uses_completeness:
            self._backward_field, _ = search(source, target, previous=self._backward_field)
            weights = _weigh_patches(self._backward_field, np.ones_like(self._is_useful))
            weights[~self._is_useful] = 0
            votes.add_backward_votes(self._backward_field, _COMPLETENESS_WEIGHT * weights)
        self.target = votes.compute_mean()


def _select_patch_centres(mask: Mask) -> Mask:
    margin = _PATCH_SIZE // 2
    return np.ascontiguousarray(mask[margin:-margin, margin:-margin])


def _enlarge_field(field: Field | None, old_size: tuple[int, int], new_size: tuple[int, int]) -> Field | None:
    """Give each patch the scaled offset of the coarse patch at its position."""
    if field is None:
        return None
    for axis, (old_side, new_side) in enumerate(zip(old_size, new_size, strict=True)):
        field = field.take(np.arange(new_side - _PATCH_SIZE + 1) * old_side // new_side, axis, mode="clip")
    return np.asarray(np.rint(field * np.divide(new_size, old_size)), np.int32)


@compile_loop
def _weigh_patches(field: Field, is_active: Mask) -> Weights:
    """Weight each active patch by the number of its diagonal neighbours that have the same offset.

    As in the official code, neighbours in the field's last 6 rows and columns never count. That affects the result.
    """
    height, width = is_active.shape
    weights = np.zeros((height, width), np.float32)
    for row in range(height):
        for column in range(width):
            if not is_active[row, column]:
                continue
            count = 0
            for y in (row - 1, row + 1):
                for x in (column - 1, column + 1):
                    if 0 <= y <= height - _PATCH_SIZE and 0 <= x <= width - _PATCH_SIZE and is_active[y, x]:
                        count += field[y, x, 0] == field[row, column, 0] and field[y, x, 1] == field[row, column, 1]
            weights[row, column] = _WEIGHT_BY_COHERENT_NEIGHBOUR_COUNT[count]
    return weights


class Sen2012:
    """Sen's method. The result equals the linearized reference frame wherever that lies in [0.1, 0.9].

    Args:
        seed: The seed of the randomized search. The result does not depend on the number of threads.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seeds = np.random.SeedSequence(seed).spawn(2)

    def predict(self, frames: Frames, times: Times) -> Image:
        """Return the radiance (H, W, 3) of three `frames` (3, H, W, 3), per unit of `times`."""
        with ThreadPoolExecutor(get_thread_limit()) as executor:
            radiance = self._reconstruct_radiance(pad_to_minimum_size(frames), times, executor)
        return radiance[: frames.shape[1], : frames.shape[2]]

    def _reconstruct_radiance(self, frames: Frames, times: Times, executor: Executor) -> Image:
        reference = frames[1]
        opacity = np.minimum(np.minimum(reference / _MIN_VALID, (1 - reference) / (1 - _MAX_VALID)), 1)
        maps = (
            reference,
            opacity,
            (reference > _MAX_VALID).astype(np.float32),
            (reference < _MIN_VALID).astype(np.float32),
        )
        scales = _list_scales((frames.shape[1], frames.shape[2]))
        dark, bright = synthesizers = self._build_synthesizers(frames, times, scales[0])

        def synthesize_targets(radiance: Image | None, radius: int | None = None) -> None:
            list(executor.map(partial(_Synthesizer.synthesize_target, radiance=radiance, radius=radius), synthesizers))

        for scale in scales:
            scaled_reference, scaled_opacity, too_bright, too_dark = executor.map(scale.resize_image, maps)
            list(executor.map(_Synthesizer.enter_scale, synthesizers, (scale, scale), (too_bright, too_dark)))
            merger = _Merger(scaled_reference, scaled_opacity, too_bright, too_dark, times)
            if scale is scales[0]:
                synthesize_targets(None)
            else:
                synthesize_targets(merger.merge_frames(dark.target, bright.target, check_plausibility=True), radius=0)
            for _ in range(scale.iteration_count - (scale is scales[0])):
                synthesize_targets(merger.merge_frames(dark.target, bright.target, check_plausibility=True))
        return merger.merge_frames(dark.target, bright.target, check_plausibility=False)

    def _build_synthesizers(self, frames: Frames, times: Times, coarsest: _Scale) -> list[_Synthesizer]:
        """Return the synthesizers of the dark and the bright frame, whose targets start as the re-exposed reference."""
        dark_gain, _, bright_gain = map(float, (times / times[1]) ** (1 / GAMMA))
        is_useful = {
            0: frames[0] > max(_MAX_VALID * dark_gain, _MIN_VALID),
            2: frames[2] < min(_MIN_VALID * bright_gain, _MAX_VALID),
        }
        synthesizers = []
        for index, seed in zip(is_useful, self._seeds, strict=True):
            target = coarsest.resize_image(change_exposure(frames[1], times[index] / times[1]))
            rng = np.random.default_rng(seed)
            synthesizers.append(_Synthesizer(frames[index], float(times[index]), is_useful[index], target, rng))
        return synthesizers
