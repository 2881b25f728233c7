"""The comparison figure of HDR papers: for each scene, the same enlarged crop from every model."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hdrbench.data.crops import Box
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.images.colour import compute_luminance, render_preview
from hdrbench.images.types import Image
from hdrbench.reporting.crop_selection import select_box
from hdrbench.reporting.options import FigureScene, ReportOptions
from hdrbench.reporting.scene_views import (
    SceneLoader,
    SceneView,
    compute_prediction_key,
    list_notable_scenes,
    reduce_image,
)
from hdrbench.reporting.tables import get_display_names
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.output_directory import SIGNATURE_SIZE, OutputDirectory, get_figure_name

FORMAT = 2
DEFAULT_SCENE_COUNT = 3
DEFAULT_MODEL_COUNT = 9
CANDIDATE_SCENE_COUNT = 8
MAX_OVERVIEW_SIDE = 512
PANEL_INCHES, GAP_INCHES, LINE_INCHES = 1.3, 0.04, 0.125
DOTS_PER_INCH = 200
FONT_POINTS = 7
HEADING_LINE_LENGTH, LABEL_LINE_LENGTH = 20, 26


@dataclass(frozen=True)
class FigureRow:
    """One scene, in display-encoded RGB. `box` is in the coordinates of the dataset's images."""

    scene: str
    overview: Image
    extent: tuple[int, int, int, int]
    """The left, right, bottom and top of `overview`."""
    box: Box
    crops: list[Image | None]
    """One for each model, None where there is no prediction; then the truth, if there is one."""
    score: float


def validate_boxes(loader: SceneLoader, scenes: Sequence[FigureScene]) -> None:
    """Raise InputError for a box that is not within the scored region of its scene."""
    border = loader.board.protocol.border if loader.board.protocol else 0
    for scene in scenes:
        if (box := scene.box) and scene.name in loader.board.entry.dataset.scenes:
            row = loader.manifest_rows[scene.name]
            right, bottom = row.width - border, row.height - border
            if min(box.left, box.top) < border or box.left + box.side > right or box.top + box.side > bottom:
                raise InputError(
                    f"--figure-scene {scene.name}: the box {box.left},{box.top},{box.side} must lie within "
                    f"x = {border} to {right} and y = {border} to {bottom}"
                )


def select_figure_models(board: Leaderboard, names: Sequence[str]) -> list[LeaderboardRow]:
    """Return the rows `names` that the board has, in that order. By default: `input`, then the best, ascending."""
    rows = {row.name: row for row in board.rows}
    if selected := [rows[name] for name in names if name in rows]:
        return selected
    best_rows = [row for row in board.rows if row.name != "input"][: DEFAULT_MODEL_COUNT - 1]
    return [*([rows["input"]] if "input" in rows else []), *reversed(best_rows)]


def write_figure(loader: SceneLoader, options: ReportOptions, directory: OutputDirectory) -> None:
    """Write `crops-DATASET.png`, unless the file already shows the same predictions with the same options."""
    board = loader.board
    name = get_figure_name(board.dataset, has_truth=board.protocol is not None)
    models = select_figure_models(board, options.figure_models)
    display_names = get_display_names(board, options.display_names)
    titles = [display_names[row.name] for row in models] + (["Truth"] if board.protocol else [])
    requested = [scene for scene in options.figure_scenes if scene.name in board.entry.dataset.scenes]
    scenes = requested or [FigureScene(scene) for scene in list_notable_scenes(board)[:CANDIDATE_SCENE_COUNT]]
    result_keys = [compute_prediction_key(row, scene.name) for row in models for scene in scenes]
    signature = f"hdrbench {compute_digest(FORMAT, titles, scenes, bool(requested), result_keys)}"
    with suppress(FileNotFoundError), (directory.path / name).open("rb") as file:
        if signature.encode() in file.read(SIGNATURE_SIZE):
            return
    rows = []
    for scene in scenes:
        with suppress(InputError):  # the scene could not be scored, and the tables give the reason
            rows.append(_build_row(loader.create_view(scene.name), models, scene.box))
    if not requested:
        rows = _select_rows(board, rows)
    if not rows:
        directory.remove(name)
        return
    is_complete = all(crop is not None for row in rows for crop in row.crops)
    directory.write(name, _draw_figure(rows, titles, signature if is_complete else "hdrbench"))


def _build_row(view: SceneView, models: Sequence[LeaderboardRow], requested_box: Box | None) -> FigureRow:
    truth, border = view.scorer.truth.unit, view.scorer.protocol.border
    images: list[Image | None] = [None] * len(models)
    for index, row in enumerate(models):
        with suppress(InputError):
            images[index] = view.load_prediction(row).unit
    box, score = select_box([image for image in images if image is not None], truth)
    if requested_box:
        box = Box(requested_box.top - border, requested_box.left - border, requested_box.side)
    # A bright crop is exposed for its highlights. A dark one is not brightened, which would only show noise.
    metered = max(truth, box.crop(truth), key=_compute_log_average)
    images += [truth] if view.board.protocol else []
    crops = [None if image is None else render_preview(box.crop(image), metered) for image in images]
    height, width = truth.shape[:2]
    overview = render_preview(reduce_image(truth, MAX_OVERVIEW_SIDE / max(height, width)))
    extent = border, border + width, border + height, border
    return FigureRow(view.name, overview, extent, Box(box.top + border, box.left + border, box.side), crops, score)


def _compute_log_average(image: Image) -> float:
    return float(np.log(compute_luminance(image) + 1e-9).mean())


def _select_rows(board: Leaderboard, candidates: Sequence[FigureRow]) -> list[FigureRow]:
    """Return the rows with the highest scores, at most one from each source."""
    rows_by_group: dict[str, FigureRow] = {}
    for row in sorted(candidates, key=lambda row: -row.score):
        rows_by_group.setdefault(board.get_groups([row.scene])[0], row)
    return list(rows_by_group.values())[:DEFAULT_SCENE_COUNT]


def _draw_figure(rows: Sequence[FigureRow], titles: Sequence[str], signature: str) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    headings = [textwrap.fill(title, HEADING_LINE_LENGTH) for title in titles]
    labels = [
        textwrap.fill(f"{row.scene} @{row.box.left},{row.box.top},{row.box.side}", LABEL_LINE_LENGTH) for row in rows
    ]
    heading_inches = LINE_INCHES * (1.5 + max(heading.count("\n") for heading in headings))
    label_inches = LINE_INCHES * (1.3 + max(label.count("\n") for label in labels))
    width = (PANEL_INCHES + GAP_INCHES) * (len(titles) + 1) + GAP_INCHES
    height = heading_inches + (PANEL_INCHES + label_inches) * len(rows)
    figure = Figure(figsize=(width, height))
    for row_index, row in enumerate(rows):
        bottom = height - heading_inches - (PANEL_INCHES + label_inches) * row_index - PANEL_INCHES
        for column_index, image in enumerate([row.overview, *row.crops]):
            left = GAP_INCHES + (PANEL_INCHES + GAP_INCHES) * column_index
            axes = figure.add_axes((left / width, bottom / height, PANEL_INCHES / width, PANEL_INCHES / height))
            axes.set_axis_off()
            text_options = {"ha": "center", "transform": axes.transAxes, "parse_math": False}
            if column_index == 0:
                axes.imshow(row.overview, extent=row.extent)
                axes.add_patch(Rectangle((row.box.left, row.box.top), row.box.side, row.box.side, fill=False, ec="red"))
                axes.text(0.5, -0.02, labels[row_index], text_options, va="top", fontsize=FONT_POINTS - 1.5)
                continue
            if image is None:
                axes.text(0.5, 0.5, "no prediction", text_options, fontsize=FONT_POINTS, color="grey")
            else:
                axes.imshow(image, interpolation="nearest")
            if row_index == 0:
                axes.text(0.5, 1.03, headings[column_index - 1], text_options, va="bottom", fontsize=FONT_POINTS)
    output = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about glyphs that the font lacks
        figure.savefig(output, format="png", dpi=DOTS_PER_INCH, metadata={"Software": signature})
    return output.getvalue()
