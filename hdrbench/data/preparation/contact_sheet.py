"""An overview image of a prepared dataset."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from hdrbench.data.dataset import ManifestRow
from hdrbench.data.scene import Scene, select_three_frames
from hdrbench.images import write_image
from hdrbench.images.colour import render_preview
from hdrbench.images.types import Image
from hdrbench.paths import CONTACT_SHEET_FILE

_CELL_SIZE, _CELL_GAP, _CAPTION_HEIGHT = 144, 4, 18
_COLUMN_COUNT, _MAX_CELL_COUNT = 8, 48
_CAPTION_CHARACTERS_PER_CELL = 17
_BACKGROUND_CODE, _TEXT_COLOUR = 32, (230, 230, 230)


def write_contact_sheet(directory: Path, rows: Sequence[ManifestRow]) -> None:
    """Draw evenly spaced scenes of the dataset in `directory`: their frames, then the tone-mapped truth."""
    cells_per_scene = 4 if any(row.frame_count > 1 for row in rows) else 2
    indices = np.unique(np.linspace(0, len(rows) - 1, _MAX_CELL_COUNT // cells_per_scene).round().astype(int))
    line_count, line_height = math.ceil(len(indices) * cells_per_scene / _COLUMN_COUNT), _CELL_SIZE + _CAPTION_HEIGHT
    sheet = np.full((line_count * line_height, _COLUMN_COUNT * _CELL_SIZE, 3), _BACKGROUND_CODE, np.uint8)
    for position, index in enumerate(indices):
        row = rows[index]
        line, column = divmod(position * cells_per_scene, _COLUMN_COUNT)
        top = line * line_height + _CAPTION_HEIGHT
        for offset, thumbnail in enumerate(_render_thumbnails(row.load_scene(directory))):
            left, (height, width) = (column + offset) * _CELL_SIZE, thumbnail.shape[:2]
            sheet[top : top + height, left : left + width] = np.clip(thumbnail, 0, 1) * 255
        caption = f"{row.scene[-_CAPTION_CHARACTERS_PER_CELL * cells_per_scene :]} ({row.split})"
        cv2.putText(sheet, caption, (column * _CELL_SIZE + 2, top - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, _TEXT_COLOUR)
    write_image(directory / CONTACT_SHEET_FILE, sheet)


def _render_thumbnails(scene: Scene) -> list[Image]:
    frames = scene.frames[select_three_frames(scene.times)] if len(scene.frames) > 3 else scene.frames
    thumbnails = [_fit_to_cell(frame) for frame in frames]
    if scene.truth is not None:
        thumbnails.append(render_preview(_fit_to_cell(scene.truth)))
    return thumbnails


def _fit_to_cell(image: Image) -> Image:
    scale = (_CELL_SIZE - _CELL_GAP) / max(image.shape[:2])
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
