"""Runs a plain `nn.Module` as a `Network`, following the conventions that its card declares."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, get_args

import torch
from torch import Tensor, nn

from hdrbench.catalog.model_card import ChannelLayout, Conventions, InputLayout
from hdrbench.errors import InputError
from hdrbench.zoo.network import Network, linearize_frames, rescale_to_65536

_PROBE_MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
_MIN_PROBE_SIDE = 32
# What a call with the wrong arguments, channels or size raises.
_MISMATCH_ERRORS = (TypeError, ValueError, RuntimeError, IndexError, AttributeError, AssertionError)


class ModuleAdapter(Network):
    """Converts frames to the inputs that `module` expects, and its output to linear RGB."""

    supports_fast_kernels = False  # the module may rely on torch's default memory format

    def __init__(self, module: nn.Module, conventions: Conventions) -> None:
        super().__init__()
        self.module, self.conventions = module, conventions
        self.multiple, self.overlap = conventions.multiple, conventions.overlap
        self.floats_per_pixel = conventions.floats_per_pixel

    def get_source_module(self) -> nn.Module:
        return self.module

    def convert_state_dict(self, published: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return dict(published)

    def forward(self, frames: Tensor, times: Tensor) -> Tensor:
        try:
            return _call_module(self.module, self.conventions, frames, times)
        except torch.OutOfMemoryError, InputError:
            raise
        except _MISMATCH_ERRORS as error:
            if torch.compiler.is_exporting() or frames.is_meta or not (remedy := self._find_remedy(frames)):
                raise
            raise InputError(f"{type(self.module).__name__} failed: {error}. Set {remedy} in its card") from error

    def _find_remedy(self, frames: Tensor) -> str | None:
        """Return the card keys with which the module does accept an input; None if no key explains its failure."""
        frame_count, _, height, width = frames.shape[1:]
        for changed_frame_count, changes in _list_alternatives(frame_count):
            conventions = self.conventions.model_copy(update=changes)
            if self._accepts(conventions, changed_frame_count, math.lcm(self.multiple, _PROBE_MULTIPLES[-1]), frames):
                break
        else:
            return None
        settings = [f"frames = {changed_frame_count}"] if changed_frame_count != frame_count else []
        settings += [f'conventions.{key} = "{value}"' for key, value in changes.items()]
        for multiple in (self.multiple * factor for factor in _PROBE_MULTIPLES):
            odd_factor = math.ceil(_MIN_PROBE_SIDE / multiple) | 1
            if self._accepts(conventions, changed_frame_count, multiple * odd_factor, frames):
                if multiple != self.multiple and (settings or height % multiple or width % multiple):
                    settings.append(f"conventions.multiple = {multiple}")
                break
        return " and ".join(settings) or None

    @torch.no_grad()
    def _accepts(self, conventions: Conventions, frame_count: int, side: int, like: Tensor) -> bool:
        frames = like.new_full((1, frame_count, 3, side, side), 0.5)
        try:
            _call_module(self.module, conventions, frames, like.new_ones(1, frame_count))
        except InputError:  # it took the input, and its output is the next thing to declare
            return True
        except _MISMATCH_ERRORS:
            return False
        return True


def _list_alternatives(frame_count: int) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield frame counts and changes to the input conventions, from the smallest change to the largest."""
    layouts = [{"inputs": layout} for layout in get_args(InputLayout)]
    channels = [{"channels": "codes"}, {"channels": "codes-linear"}]
    changes = [{}, *layouts, *channels, *(layout | channel for layout, channel in product(layouts, channels))]
    other_count = 3 if frame_count == 1 else 1
    for change in changes:
        yield frame_count, change
        yield other_count, change


def _call_module(module: nn.Module, conventions: Conventions, frames: Tensor, times: Tensor) -> Tensor:
    if conventions.transpose:
        frames = frames.transpose(3, 4)
    output = _select_output(module(*_build_inputs(conventions, frames, times)), conventions.output_key)
    expected_shape = (frames.shape[0], 3, *frames.shape[3:])
    if output.shape != expected_shape:
        raise ValueError(f"its output has shape {tuple(output.shape)}, not {expected_shape}")
    image = _decode_output(conventions, output.to(frames.dtype))
    return image.transpose(2, 3) if conventions.transpose else image


def _build_inputs(conventions: Conventions, frames: Tensor, times: Tensor) -> list[Any]:
    """Return the module's positional arguments. They are contiguous copies, which the module may overwrite."""
    if conventions.code_divisor == 65536:
        frames = rescale_to_65536(frames)
    if conventions.colour_order == "bgr":
        frames = frames.flip(2)
    channels: ChannelLayout = conventions.channels or ("codes" if frames.shape[1] == 1 else "codes-linear")
    parts = [frames if part == "codes" else linearize_frames(frames, times) for part in channels.split("-")]
    low, high = conventions.range
    stacked = (torch.cat(parts, 2) * (high - low) + low).contiguous()
    if conventions.inputs == "stacked":
        return [stacked]
    if conventions.inputs == "concatenated":
        return [stacked.flatten(1, 2)]
    separate = [frame.contiguous() for frame in stacked.unbind(1)]
    return [separate] if conventions.inputs == "list" else list(separate)


def _select_output(output: Any, key: int | str | None) -> Tensor:
    if key is None and isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        keys = list(output)
    elif isinstance(output, tuple | list):
        keys = list(range(len(output)))
        key = key + len(output) if isinstance(key, int) and key < 0 else key
    else:
        advice = "" if key is None else "; remove conventions.output_key from its card"
        raise InputError(f"the module returned a {type(output).__name__}{advice}")
    if key not in keys or not isinstance(selected := output[key], Tensor):
        raise InputError(
            f"the module returned a {type(output).__name__}. "
            f"Set conventions.output_key in its card to the one of {keys} that selects the HDR image"
        )
    return selected


def _decode_output(conventions: Conventions, output: Tensor) -> Tensor:
    low, high = conventions.output_range or conventions.range
    image = (output - low) / (high - low)
    if conventions.output_encoding == "mu-law":
        image = torch.expm1(image * math.log1p(conventions.mu)) / conventions.mu
    return image.flip(1) if (conventions.output_colour_order or conventions.colour_order) == "bgr" else image
