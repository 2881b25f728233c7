"""Random foreground objects for simulated brackets."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.data.crops import sample_box
from hdrbench.data.simulation.camera import compute_clip_level
from hdrbench.data.simulation.distributions import sample_event, sample_log_uniform
from hdrbench.images.colour import compute_channel_maximum, compute_luminance
from hdrbench.images.types import Image

type Points = NDArray[np.float64]
"""Pixel coordinates or displacements, with x and y on the last axis."""

_MAX_TINT_STOPS = 8
_DEFAULT_RADIUS_RANGE = (0.06, 0.22)
_OUTLINE_POINT_COUNT = 48
_SUBPIXEL_BITS = 4
_SLOW_SPEED_RANGE = (0.02, 0.5)
_MAX_DEFORMATION = 0.3  # relative to the object's speed
_HIGHLIGHT_FRACTION = 0.08


@dataclass(frozen=True)
class MovingObject:
    """An outline filled with part of an HDR image, so that its texture and dynamic range are real."""

    texture: Image
    mask: Image
    """The opacity, (H, W), in the reference frame."""
    velocity: Points
    """Minus the displacement in pixels from one frame to the next."""
    deformation: float
    """The standard deviation, in pixels, of the non-rigid part of that displacement."""


def sample_speed_factor(camera: CameraSettings, rng: np.random.Generator) -> float:
    """Sample 1 or, with the probability `camera.slow_motion`, a factor that reduces a motion to a few pixels."""
    return sample_log_uniform(rng, *_SLOW_SPEED_RANGE) if sample_event(rng, camera.slow_motion) else 1.0


def sample_object(texture_source: Image, view: Image, camera: CameraSettings, rng: np.random.Generator) -> MovingObject:
    """Sample an object that moves in front of the square `view`, with a crop of `texture_source` as its texture."""
    side = len(view)
    texture = sample_box(texture_source, side, rng).crop(texture_source)
    if sample_event(rng, camera.tinted):  # clothes are more saturated than most scenery
        texture = texture * np.exp2(rng.uniform(-_MAX_TINT_STOPS, 0, 3), dtype=np.float32)
    outline = _sample_outline(side, camera, rng)
    centre = rng.uniform(0.1, 0.9, 2) * side
    texture = _match_illumination(texture, view, rng)
    velocity = rng.uniform(-camera.motion, camera.motion, 2) * side * sample_speed_factor(camera, rng)
    if sample_event(rng, camera.occluding):  # only the shortest frame records highlights, so cover one there
        centre = _sample_highlight_position(view, rng) - velocity

    mask = np.zeros((side, side), np.uint8)
    vertices = np.rint((outline + centre) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(mask, [vertices], (255,), cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    if sample_event(rng, camera.irregular):
        _draw_limbs(mask, centre, outline, rng)
        cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 1.8), dst=mask)
    is_deformed = sample_event(rng, camera.deformed)
    deformation = rng.uniform(0, _MAX_DEFORMATION) * float(np.hypot(*velocity)) if is_deformed else 0
    return MovingObject(texture, np.divide(mask, 255, dtype=np.float32), velocity, deformation)


def _sample_outline(side: int, camera: CameraSettings, rng: np.random.Generator) -> Points:
    """Sample a circle about the origin whose radius is modulated by four harmonics."""
    angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT, endpoint=False)
    harmonics = [
        rng.uniform(0, 0.5 / order) * np.cos(order * angles + rng.uniform(0, 2 * np.pi)) for order in range(2, 6)
    ]
    radii = (1 + np.sum(harmonics, axis=0)) * rng.uniform(*camera.object_radius or _DEFAULT_RADIUS_RANGE) * side
    return np.asarray(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))


def _match_illumination(texture: Image, view: Image, rng: np.random.Generator) -> Image:
    """Scale `texture` to within a factor of 3 of the median luminance of `view`, and limit it to that view's peak."""
    view_median, texture_median = (float(np.median(compute_luminance(image))) for image in (view, texture))
    gain = 1.0
    if texture_median > 0 and view_median > 0:
        gain = sample_log_uniform(rng, 0.3, 3) * view_median / texture_median
    return np.asarray(np.minimum(texture * np.float32(gain), compute_clip_level(view, 0.001)))


def _sample_highlight_position(view: Image, rng: np.random.Generator) -> Points:
    peak = compute_channel_maximum(view)
    rows_and_columns = np.argwhere(peak >= np.quantile(peak, 1 - _HIGHLIGHT_FRACTION))
    return np.asarray(rng.choice(rows_and_columns[:, ::-1]), np.float64)


def _draw_limbs(mask: NDArray[np.uint8], centre: Points, outline: Points, rng: np.random.Generator) -> None:
    """Draw up to three lines from `centre` to beyond `outline` into `mask`."""
    for _ in range(rng.integers(4)):
        end = centre + rng.choice(outline) * rng.uniform(1.3, 2.5)
        thickness = int(rng.integers(2, 16))
        cv2.line(mask, centre.astype(int).tolist(), end.astype(int).tolist(), (255,), thickness, cv2.LINE_AA)
