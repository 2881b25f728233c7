"""Scenes from random views of HDR images, for training streams."""

from collections.abc import Sequence
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.catalog.cards import Fraction, Record
from hdrbench.catalog.dataset_card import ToneMapper
from hdrbench.data.crops import Box, sample_box
from hdrbench.data.scene import Scene
from hdrbench.data.simulation.camera import simulate_capture
from hdrbench.data.simulation.distributions import sample_event, sample_log_uniform
from hdrbench.data.simulation.motion import simulate_bracket
from hdrbench.data.simulation.tone_mapping import apply_tone_mapper
from hdrbench.images.colour import compute_luminance
from hdrbench.images.types import Image

_MIN_RADIANCE = 1e-9  # keeps logarithms finite
_WHITE_BALANCE_STOPS = 0.3
_SATURATION_RANGE = (0.75, 1.4)


class SceneSettings(Record):
    """How a stream turns HDR images into scenes."""

    size: Annotated[int, Field(ge=8, le=2048)] = 192
    """The side of a scene in pixels."""
    zoomed: Fraction = 0
    """The probability that a view is magnified, by up to `max_zoom`."""
    max_zoom: Annotated[float, Field(ge=1, le=16)] = 3
    recoloured: Fraction = 0
    """The probability that a view's white balance and saturation are varied."""
    tone_mappers: Annotated[list[ToneMapper], Field(min_length=1)] = ["camera"]
    """One of these renders each single image."""
    camera: CameraSettings = Field(default_factory=CameraSettings)


def simulate_random_single(images: Sequence[Image], settings: SceneSettings, rng: np.random.Generator) -> Scene:
    """Photograph or tone-map a random view of one of the linear RGB `images`."""
    view = sample_view(images, settings.size, settings, rng)
    tone_mapper = settings.tone_mappers[rng.integers(len(settings.tone_mappers))]
    if tone_mapper == "camera":
        frame = simulate_capture(view, settings.camera, rng)
    else:
        frame = apply_tone_mapper(view, tone_mapper, rng)
    return Scene(tone_mapper, frame[None], np.ones(1), view)


def simulate_random_bracket(images: Sequence[Image], settings: SceneSettings, rng: np.random.Generator) -> Scene:
    """Simulate a bracket of a random view of one of the linear RGB `images`, with objects cut from another."""
    margin = round(settings.camera.shift * settings.size)
    view = sample_view(images, settings.size + 2 * margin, settings, rng)
    texture_source = sample_view(images, settings.size, settings, rng)
    return simulate_bracket("bracket", view, Box(margin, margin, settings.size), settings.camera, rng, texture_source)


def sample_view(images: Sequence[Image], side: int, settings: SceneSettings, rng: np.random.Generator) -> Image:
    """Sample a view, (side, side, 3), of one of `images`. An image that is too small is magnified."""
    image = images[int(rng.integers(len(images)))]
    zoom = sample_log_uniform(rng, 1, settings.max_zoom) if sample_event(rng, settings.zoomed) else 1
    view = np.maximum(sample_box(image, max(round(side / zoom), 1), rng).crop(image), _MIN_RADIANCE)
    if sample_event(rng, settings.recoloured):
        view = _vary_colour(view, rng)
    if len(view) != side:  # interpolating logarithms avoids negative ringing around light sources
        view = np.exp(cv2.resize(np.log(view), (side, side), interpolation=cv2.INTER_CUBIC))
    return np.asarray(view, np.float32)


def _vary_colour(view: Image, rng: np.random.Generator) -> Image:
    luminance = compute_luminance(view)[..., None]
    white_balance = np.exp2(rng.normal(0, _WHITE_BALANCE_STOPS, 3), dtype=np.float32)
    return np.asarray(luminance * (view / luminance) ** rng.uniform(*_SATURATION_RANGE) * white_balance, np.float32)
