"""Writes the images of the viewer. Each is a script, since a page opened from a file can read no other data."""

import base64
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import joblib
import numpy as np

from hdrbench.errors import InputError, TooSmallError
from hdrbench.files import compute_digest, write_file
from hdrbench.images.colour import compute_channel_maximum
from hdrbench.images.types import Image
from hdrbench.processes import get_thread_limit
from hdrbench.reporting.scene_views import (
    SceneLoader,
    SceneView,
    compute_prediction_key,
    list_notable_scenes,
    reduce_image,
)
from hdrbench.results.leaderboard import LeaderboardRow
from hdrbench.results.notable_scenes import select_notable_scenes
from hdrbench.results.output_directory import OutputDirectory

FORMAT = 2
MAX_IMAGE_SIDE = 1024
# A set within both limits has images of every scene. The pixels are counted over all models.
MAX_COMPLETE_SCENE_COUNT = 100
MAX_COMPLETE_PIXEL_COUNT = 32_000_000
# HDR-VDP takes most of the time of a report. Beyond this many pixels, only a model's own notable scenes get a map.
MAX_VISIBILITY_PIXEL_COUNT = 4_000_000
MAX_THREAD_COUNT = 4
_EXPONENT_BIAS = 128


@dataclass(frozen=True)
class Panel:
    """One image of a scene."""

    image: str | None
    """The stem of its file in `viewer/`; None if there is no image."""
    reason: str = ""
    """Why there is no image."""


@dataclass(frozen=True)
class ViewerScene:
    """The images of one scene. `width` and `height` are those of the scored region, before any reduction."""

    width: int
    height: int
    border: int
    truth: Panel | None
    panels: list[Panel]
    """One for each row of the leaderboard."""


@dataclass(frozen=True)
class Gallery:
    """The images of one leaderboard, by scene name."""

    scenes: dict[str, ViewerScene] = field(default_factory=dict)
    reason: str = ""
    """Why there are no images at all."""


def encode_image_script(key: str, image: Image, visibility: Image | None = None, visibility_reason: str = "") -> str:
    """Return the script that passes an image to the page.

    Its data is five deflated planes of bytes: the red, green and blue mantissas, their shared exponent, and the
    visibility map.

    Args:
        key: The stem of the script's file.
        image: Linear RGB, H x W x 3. It is reduced to `MAX_IMAGE_SIDE`.
        visibility: Probabilities, H x W.
        visibility_reason: A key of `VISIBILITY_MESSAGES` in scene_images.js that says why there is no map.
    """
    planes = np.dstack([image, np.zeros_like(image[..., 0]) if visibility is None else visibility])
    planes = reduce_image(planes, MAX_IMAGE_SIDE / max(image.shape[:2]))
    height, width = planes.shape[:2]
    exponents = np.frexp(np.maximum(compute_channel_maximum(planes), 1e-30))[1]
    codes = np.empty((5, height, width), np.uint8)
    codes[:3] = np.minimum(np.ldexp(planes[..., :3].transpose(2, 0, 1), 8 - exponents) + 0.5, 255)
    codes[3] = exponents + _EXPONENT_BIAS
    codes[4] = planes[..., 3] * 255 + 0.5
    data = base64.b64encode(zlib.compress(codes.tobytes(), 1)).decode()
    return f'receiveImage("{key}", {width}, {height}, "{visibility_reason}", "{data}");\n'


def write_gallery(loader: SceneLoader, requested_scenes: Collection[str], directory: OutputDirectory) -> Gallery:
    """Write the images of a leaderboard that `viewer/` lacks.

    A small set gets all its scenes; a large one gets each model's notable scenes and `requested_scenes`.
    """
    board = loader.board
    pixel_counts = {scene: count * len(board.rows) for scene, (_, count) in board.entry.dataset.scenes.items()}
    notable_scenes = list_notable_scenes(board)
    added_scenes = [scene for scene in requested_scenes if scene in pixel_counts]
    is_small = len(pixel_counts) <= MAX_COMPLETE_SCENE_COUNT and sum(pixel_counts.values()) <= MAX_COMPLETE_PIXEL_COUNT
    scenes = list(dict.fromkeys([*notable_scenes, *added_scenes, *(board.scenes if is_small else ())]))
    fully_mapped_scenes = {*added_scenes, *_select_fully_mapped_scenes(notable_scenes, pixel_counts)}
    notable_by_model = {row.name: select_notable_scenes(row.results, board.protocol) for row in board.rows}

    def write_scene(scene: str) -> ViewerScene:
        mapped_models = [name for name, own in notable_by_model.items() if scene in own or scene in fully_mapped_scenes]
        return _write_scene(loader.create_view(scene), mapped_models, directory.path / "viewer")

    parallel = joblib.Parallel(min(MAX_THREAD_COUNT, get_thread_limit()), backend="threading")
    return Gallery(dict(zip(scenes, parallel(map(joblib.delayed(write_scene), scenes)), strict=True)))


def remove_unused_images(galleries: Sequence[Gallery], directory: OutputDirectory) -> None:
    """Delete the image scripts of earlier reports."""
    scenes = (scene for gallery in galleries for scene in gallery.scenes.values())
    used_keys = {panel.image for scene in scenes for panel in (scene.truth, *scene.panels) if panel}
    for path in directory.path.glob("viewer/*.js"):
        if path.stem not in used_keys:
            directory.remove(f"viewer/{path.name}")


def _select_fully_mapped_scenes(notable_scenes: Sequence[str], pixel_counts: Mapping[str, int]) -> Sequence[str]:
    """Return the scenes on which every model gets a visibility map: all if they fit, else the first notable ones."""
    if sum(pixel_counts.values()) <= MAX_VISIBILITY_PIXEL_COUNT:
        return list(pixel_counts)
    cumulative_counts = accumulate(pixel_counts[scene] for scene in notable_scenes)
    return notable_scenes[: sum(count <= MAX_VISIBILITY_PIXEL_COUNT for count in cumulative_counts)]


def _write_scene(view: SceneView, mapped_models: Collection[str], viewer_directory: Path) -> ViewerScene:
    protocol, manifest_row = view.board.protocol, view.manifest_row
    border = protocol.border if protocol else 0
    truth = _write_truth(view, viewer_directory) if protocol else None
    panels = [
        _write_prediction(view, row, viewer_directory, with_visibility=bool(protocol) and row.name in mapped_models)
        for row in view.board.rows
    ]
    return ViewerScene(manifest_row.width - 2 * border, manifest_row.height - 2 * border, border, truth, panels)


def _write_truth(view: SceneView, viewer_directory: Path) -> Panel:
    key = compute_digest(FORMAT, view.manifest_row.truth_digest, view.board.entry.protocol_key)
    if not (path := viewer_directory / f"{key}.js").exists():
        try:
            write_file(path, encode_image_script(key, view.scorer.truth.unit))
        except InputError as error:
            return Panel(None, str(error))
    return Panel(key)


def _write_prediction(view: SceneView, row: LeaderboardRow, viewer_directory: Path, *, with_visibility: bool) -> Panel:
    key = compute_digest(FORMAT, compute_prediction_key(row, view.name), with_visibility)
    if not (path := viewer_directory / f"{key}.js").exists():
        try:
            prediction = view.load_prediction(row)
        except InputError as error:
            return Panel(None, str(error))
        visibility, reason = None, "too-small" if with_visibility else "not-computed"
        if with_visibility:
            with suppress(TooSmallError):
                visibility, reason = view.scorer.compute_visibility(prediction), ""
        write_file(path, encode_image_script(key, prediction.unit, visibility, reason))
    return Panel(key)
