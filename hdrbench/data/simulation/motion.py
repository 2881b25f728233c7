"""Simulated brackets: a shaking camera and moving objects, with the truth aligned to the middle frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.data.crops import Box
from hdrbench.data.scene import Scene, Times
from hdrbench.data.simulation.camera import Sensor, compute_clip_level
from hdrbench.data.simulation.distributions import sample_event
from hdrbench.data.simulation.moving_objects import MovingObject, sample_object, sample_speed_factor
from hdrbench.images.types import Image

type AffineMatrix = NDArray[np.float64]
"""A 2x3 matrix that maps the coordinates of an output pixel to those of its source."""

_TIMING_ERROR_STOPS = 0.17
_MAX_UNDEREXPOSURE_STOPS = 4
_DEFORMATION_GRID_SIDE = 4
_TURBULENCE_SCALE_RANGE = (2, 8)  # the distance in pixels over which motion is coherent
_TURBULENCE_DEVIATION_RANGE = (0.2, 2)
_SHADING_GRID_RANGE = (2, 9)
_MAX_SHADING_DEVIATION = 0.08
_DEFOCUS_RANGE = (0.2, 0.9)  # sigma in pixels


def simulate_bracket(
    name: str,
    radiance: Image,
    box: Box,
    camera: CameraSettings,
    rng: np.random.Generator,
    texture_source: Image | None = None,
) -> Scene:
    """Simulate a bracket of three frames.

    Args:
        name: The name of the scene.
        radiance: A linear RGB image, (H, W, 3).
        box: The region that the middle frame shows. Camera shake exposes the pixels around it.
        camera: The ranges of the random parameters.
        rng: The source of all randomness.
        texture_source: The image from which moving objects are cut. The default is `radiance`.

    Returns:
        The frames, their nominal times, and the truth at the scale of the shortest nominal time.
    """
    is_still = rng.random() < camera.still
    shake = 0 if is_still else rng.uniform(0, camera.shift) * sample_speed_factor(camera, rng)
    object_count = 0 if is_still or not camera.motion else rng.integers(1, 4)
    texture_source = radiance if texture_source is None else texture_source
    objects = [sample_object(texture_source, box.crop(radiance), camera, rng) for _ in range(object_count)]
    views = [_render_view(radiance, box, objects, shake, frame_offset, rng) for frame_offset in (-1, 0, 1)]

    if sample_event(rng, camera.turbulent):
        grid_side = max(round(box.side / rng.uniform(*_TURBULENCE_SCALE_RANGE)), 2)
        deviation = rng.uniform(*_TURBULENCE_DEVIATION_RANGE)
        for index in (0, 2):
            (views[index],) = _deform([views[index]], deviation, grid_side, rng)
    if sample_event(rng, camera.inconsistent):
        views = [_vary_optics(views[0], rng), views[1], _vary_optics(views[2], rng)]

    times = _sample_times(camera, rng)
    white = _meter_bracket(views[1], times, camera, rng)
    sensor = Sensor.sample(camera, rng, is_single_image=False)
    actual_times = times
    if sample_event(rng, camera.mistimed):
        actual_times = times * np.exp2(rng.normal(0, _TIMING_ERROR_STOPS, 3) * [1, 0, 1])
    frames = [
        sensor.capture(view * np.float32(time / white), rng) for view, time in zip(views, actual_times, strict=True)
    ]
    return Scene(name, np.stack(frames), times, views[1] / np.float32(white))


def _sample_times(camera: CameraSettings, rng: np.random.Generator) -> Times:
    stops = rng.uniform(*camera.stops) * np.arange(3)
    if sample_event(rng, camera.uneven_stops):
        stops[2] = stops[1] + rng.uniform(*camera.stops)
    return np.exp2(stops)


def _meter_bracket(reference_view: Image, times: Times, camera: CameraSettings, rng: np.random.Generator) -> float:
    """Return the radiance at which the shortest frame clips.

    The middle frame is metered like a single photograph, or darker if the shortest would lose the highlights.
    """
    reference_white = compute_clip_level(reference_view, rng.uniform(*camera.clipped))
    white: float = max(reference_white * times[1], compute_clip_level(reference_view, 0.001))
    if sample_event(rng, camera.underexposed):
        white *= 2 ** rng.uniform(0, _MAX_UNDEREXPOSURE_STOPS)
    return white


def _render_view(
    radiance: Image, box: Box, objects: list[MovingObject], shake: float, frame_offset: int, rng: np.random.Generator
) -> Image:
    """Render the radiance that the camera sees `frame_offset` frames after the reference frame."""
    side = box.side
    rotation, shift_x, shift_y = rng.uniform(-shake, shake, 3) * abs(frame_offset)
    pose = np.asarray(cv2.getRotationMatrix2D((side / 2, side / 2), np.degrees(rotation) / 2, 1), np.float64)
    pose = _translate(pose, shift_x * side, shift_y * side)
    view = _warp(radiance, _translate(pose, box.left, box.top), side) if frame_offset else box.crop(radiance)
    for moving_object in objects:
        object_pose = _translate(pose, *moving_object.velocity * frame_offset * rng.uniform(0.6, 1.4))
        mask, texture = moving_object.mask, moving_object.texture
        if frame_offset and moving_object.deformation:
            mask, texture = _deform([mask, texture], moving_object.deformation, _DEFORMATION_GRID_SIDE, rng)
        opacity = _warp(mask, object_pose, side, cv2.BORDER_REPLICATE)[..., None]
        view = view * (1 - opacity) + _warp(texture, object_pose, side) * opacity
    return view


def _vary_optics(view: Image, rng: np.random.Generator) -> Image:
    """Blur `view` and vary its brightness locally, as changes of aperture, flare and lighting between frames do."""
    node_count, deviation = rng.integers(*_SHADING_GRID_RANGE), rng.uniform(0, _MAX_SHADING_DEVIATION)
    nodes = rng.normal(0, deviation, (node_count, node_count, 1)) + rng.normal(0, deviation / 4, 3)
    shading = cv2.resize(np.exp(nodes, dtype=np.float32), view.shape[:2], interpolation=cv2.INTER_CUBIC)
    return np.asarray(cv2.GaussianBlur(view, (5, 5), rng.uniform(*_DEFOCUS_RANGE)) * shading, np.float32)


def _translate(matrix: AffineMatrix, x: float, y: float) -> AffineMatrix:
    return matrix + np.array([[0, 0, x], [0, 0, y]], np.float64)


def _warp(image: Image, matrix: AffineMatrix, side: int, border: int = cv2.BORDER_REFLECT) -> Image:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, matrix, (side, side), flags=flags, borderMode=border))


def _deform(images: list[Image], deviation: float, grid_side: int, rng: np.random.Generator) -> list[Image]:
    """Warp square `images` by one displacement field, interpolated from a grid of random vectors in pixels."""
    side = len(images[0])
    nodes = rng.normal(0, deviation, (grid_side, grid_side, 2)).astype(np.float32)
    positions = np.asarray(cv2.resize(nodes, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)
    positions[..., 0] += np.arange(side)
    positions[..., 1] += np.arange(side)[:, None]
    x, y = cv2.split(positions)
    return [np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)) for image in images]
