"""Renders `index.html`, which holds its styles, scripts and scores and loads only the images in `viewer/`."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2

from hdrbench.console import format_names
from hdrbench.reporting import tables
from hdrbench.reporting.columns import COST_KEYS, NO_VALUE, build_cell
from hdrbench.reporting.page_data import build_board_data, get_board_id
from hdrbench.reporting.viewer_images import Gallery
from hdrbench.results.leaderboard import Leaderboard
from hdrbench.scoring.metric_registry import METRICS
from hdrbench.version import __version__

MAX_TIED_NAME_COUNT = 2


@dataclass(frozen=True)
class Highlight:
    """A card above a table: the best model of one score."""

    metric_label: str
    model: str
    value: str
    remark: str


@dataclass(frozen=True)
class ConditionView:
    """The table of all scenes of a leaderboard, or of one capture condition."""

    name: str
    sample_size: str
    highlights: list[Highlight]
    table: tables.Table
    legend: str
    caveats: list[str]


@dataclass(frozen=True)
class BoardView:
    id: str
    dataset: str
    protocol: str
    description: str
    conditions: list[ConditionView]
    notes: list[tuple[str, str]]


def render_page(boards: Sequence[Leaderboard], galleries: Sequence[Gallery]) -> str:
    """Return the content of `index.html`. `galleries` has an item for each of `boards`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hdrbench.reporting", "page"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("index.html").render(
        boards=[_build_board_view(board) for board in boards],
        data=[build_board_data(board, gallery) for board, gallery in zip(boards, galleries, strict=True)],
        no_value=NO_VALUE,
        simulator_mark=tables.SIMULATOR_MARK,
        version=__version__,
    )


def _build_board_view(board: Leaderboard) -> BoardView:
    return BoardView(
        id=get_board_id(board),
        dataset=board.dataset,
        protocol=f"protocol {board.protocol.name}" if board.protocol else "no truth",
        description=tables.format_description(board),
        conditions=[_build_condition_view(each) for each in (board, *board.condition_boards)],
        notes=tables.list_notes(board),
    )


def _build_condition_view(board: Leaderboard) -> ConditionView:
    keys = ["frames", *board.score_keys, *COST_KEYS, "overlap"]
    highlights = (_build_highlight(board, key) for key in (board.ranking_key, *board.diagnostics) if key)
    return ConditionView(
        name=board.condition,
        sample_size=tables.format_sample_size(board),
        highlights=[highlight for highlight in highlights if highlight],
        table=tables.build_table(board, keys),
        legend=tables.format_legend(board) if board.protocol else "",
        caveats=tables.list_caveats(board, keys),
    )


def _build_highlight(board: Leaderboard, key: str) -> Highlight | None:
    best_row = board.find_best_row(key)
    other_rows = [row for row in board.rows if key in row.means and row is not best_row]
    if best_row is None or not other_rows:
        return None
    tied_names = [
        row.name for row in other_rows if build_cell(board, row, key).is_tied or row.means[key] == best_row.means[key]
    ]
    if board.reference_name or not any(key in row.p_values for row in other_rows):
        remark = "lead not tested"
    elif tied_names:
        remark = f"not significantly ahead of {format_names(tied_names, MAX_TIED_NAME_COUNT)}"
    else:
        remark = "significantly ahead of all others"
    return Highlight(METRICS[key].label, best_row.name, METRICS[key].format_value(best_row.means[key]), remark)
