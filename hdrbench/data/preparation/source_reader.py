"""Reading a source that has real frames: an LDR/HDR pair or a bracket."""

from dataclasses import replace

import numpy as np

from hdrbench.catalog.dataset_card import Preparation
from hdrbench.data.calibration.record import Calibration
from hdrbench.data.preparation.bracket_layouts import NTIRE_GAMMA, read_numbers
from hdrbench.data.preparation.source import Source
from hdrbench.data.scene import Scene, get_reference_index
from hdrbench.data.scene_reader import read_bracket, read_calibrated_bracket
from hdrbench.errors import InputError
from hdrbench.images import read_frame


def read_captured_scene(
    source: Source, preparation: Preparation, *, is_published: bool
) -> tuple[Scene, Calibration | None]:
    """Read the frames and the truth. A user's own bracket is calibrated, and its calibration returned.

    Raises:
        InputError: A file is invalid, or the exposures are missing or contradict the frames.
    """
    if source.exposure_file and source.exposure_file.suffix == ".npy":
        return _read_ntire_scene(source, read_numbers(source.exposure_file, len(source.frames)).tolist()), None
    stops = preparation.stops if source.kind == "brackets" else None
    # Only published layouts have an `exposure_file`, whichever card they are prepared with.
    if is_published or (source.exposure_file and not preparation.response):
        return read_bracket(source.name, source.frames, stops, source.truth, convert_colour=False), None
    response = preparation.response or "auto"
    scene, calibration = read_calibrated_bracket(source.name, source.frames, stops, source.truth, response=response)
    return scene, calibration if len(source.frames) > 1 else None


def _read_ntire_scene(source: Source, stops: list[float]) -> Scene:
    """NTIRE's truth is a gamma-encoded 16-bit PNG in the middle frame's scale."""
    scene = read_bracket(source.name, source.frames, stops, convert_colour=False)
    if source.truth is None or source.truth_scale_file is None:
        return scene
    codes = read_frame(source.truth, convert_colour=False) * np.iinfo(np.uint16).max
    if codes.shape != scene.frames.shape[1:]:
        raise InputError(f"{source.truth} and {source.frames[0]} differ in size")
    codes_per_unit = read_numbers(source.truth_scale_file, 1).item()
    if codes_per_unit <= 0:
        raise InputError(f"{source.truth_scale_file}: the ratio must be > 0, got {codes_per_unit}")
    reference_time = scene.times[get_reference_index(len(scene.times))]
    return replace(scene, truth=((codes / codes_per_unit) ** NTIRE_GAMMA / reference_time).astype(np.float32))
