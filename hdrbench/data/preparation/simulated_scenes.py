"""The scenes of a source that is only an HDR image: tone-mapped or photographed crops, or simulated brackets."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from hdrbench.catalog.dataset_card import Preparation
from hdrbench.data.crops import sample_box
from hdrbench.data.scene import Scene
from hdrbench.data.simulation.camera import simulate_capture
from hdrbench.data.simulation.motion import simulate_bracket
from hdrbench.data.simulation.tone_mapping import apply_tone_mapper
from hdrbench.images.types import Image

DEFAULT_CROP_SIZE = 512
_MAX_FIELD_OF_VIEW_IN_CROPS = 3


def simulate_scenes(
    name: str, radiance: Image, preparation: Preparation, rng: np.random.Generator
) -> Iterator[tuple[Scene, list[str]]]:
    """Yield each scene of the linear image `radiance` (H, W, 3), with the labels of its condition."""
    simulate = _simulate_brackets if preparation.pipeline == "brackets" else _simulate_singles
    if not preparation.conditions:
        yield from ((scene, []) for scene in simulate(name, radiance, preparation, rng))
    for condition in preparation.conditions:
        is_named_by_tone_mapper = preparation.pipeline == "single"
        labels = [
            label for label in condition.labels if not (is_named_by_tone_mapper and label in condition.tone_mappers)
        ]
        for scene in simulate("_".join([name, *labels]), radiance, preparation.apply_condition(condition), rng):
            yield scene, condition.labels


def _simulate_brackets(
    name: str, radiance: Image, preparation: Preparation, rng: np.random.Generator
) -> Iterator[Scene]:
    for index in range(preparation.crops):
        box = sample_box(radiance, preparation.crop or DEFAULT_CROP_SIZE, rng)
        yield simulate_bracket(f"{name}_{index:02}", radiance, box, preparation.camera, rng)


def _simulate_singles(
    name: str, radiance: Image, preparation: Preparation, rng: np.random.Generator
) -> Iterator[Scene]:
    crop_size = preparation.crop or DEFAULT_CROP_SIZE
    for tone_mapper, repeat_count in Counter(preparation.tone_mappers).items():
        is_camera = tone_mapper == "camera"
        view = radiance
        tone_mapped = None if is_camera or preparation.vary else apply_tone_mapper(view, tone_mapper, None)
        for index in range(repeat_count * preparation.crops):
            if preparation.vary:
                view_size = int(crop_size * rng.uniform(1, _MAX_FIELD_OF_VIEW_IN_CROPS))
                view = sample_box(radiance, view_size, rng).crop(radiance)
                tone_mapped = None if is_camera else apply_tone_mapper(view, tone_mapper, rng)
            box = sample_box(view, crop_size, rng)
            truth = box.crop(view)
            frame = simulate_capture(truth, preparation.camera, rng) if tone_mapped is None else box.crop(tone_mapped)
            yield Scene(f"{name}_{tone_mapper}_{index:02}", frame[None], np.ones(1), truth)
