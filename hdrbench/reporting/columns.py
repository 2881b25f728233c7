"""The columns of a leaderboard table, and their cells."""

from collections.abc import Callable
from dataclasses import dataclass

from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.statistics import SIGNIFICANCE_LEVEL
from hdrbench.scoring.metric_registry import METRICS

NO_VALUE = "\N{EN DASH}"


@dataclass(frozen=True)
class Column:
    key: str
    """The name of the column in `leaderboard.csv`."""
    label: str
    description: str
    higher_is_better: bool = False
    scene_count: int | None = None
    """The number of scenes in the means of a diagnostic; None for other columns."""


@dataclass(frozen=True)
class Cell:
    text: str = NO_VALUE
    value: float | None = None
    interval: tuple[str, str] | None = None
    is_best: bool = False
    is_tied: bool = False
    """Whether the difference from the reference row was tested and is not significant."""


PROPERTY_COLUMNS = {
    column.key: column
    for column in (
        Column("frames", "Frames", "The number of exposures that the model used."),
        Column("seconds_per_megapixel", "s/MP", "The median inference time in seconds per megapixel."),
        Column("macs_per_pixel", "MAC/px", "The multiply-accumulate operations of a network per pixel."),
        Column("parameters", "Parameters", "The number of learned parameters."),
        Column("overlap", "Trained on these", "Whether the model was trained on any of these scenes."),
    )
}
COST_KEYS = ("seconds_per_megapixel", "macs_per_pixel", "parameters")


def build_column(board: Leaderboard, key: str) -> Column:
    """Describe the column of a score or of a key of `PROPERTY_COLUMNS`."""
    if key in PROPERTY_COLUMNS:
        return PROPERTY_COLUMNS[key]
    metric = METRICS[key]
    description = metric.description + ("" if metric.higher_is_better else " Lower is better.")
    scene_count = len(board.averaged_scenes[key]) if key in board.diagnostics else None
    return Column(key, metric.label, description, metric.higher_is_better, scene_count)


def build_cell(board: Leaderboard, row: LeaderboardRow, key: str) -> Cell:
    """Format one value of a row."""
    match key:
        case "frames":
            return _build_number_cell(row.frame_count, str)
        case "seconds_per_megapixel":
            return _build_number_cell(row.seconds_per_megapixel, _format_seconds)
        case "macs_per_pixel":
            return _build_number_cell(row.macs_per_pixel, _format_count)
        case "parameters":
            return _build_number_cell(row.parameters, _format_count)
        case "overlap":
            return Cell(row.overlap)
    return _build_score_cell(board, row, key)


def _build_score_cell(board: Leaderboard, row: LeaderboardRow, key: str) -> Cell:
    best_row = board.find_best_row(key)
    if key not in row.means or best_row is None:
        return Cell()
    format_value, mean, interval = METRICS[key].format_value, row.means[key], row.intervals.get(key)
    is_best = mean == best_row.means[key]
    is_significant = row.p_values.get(key, 0) < SIGNIFICANCE_LEVEL
    return Cell(
        text=format_value(mean),
        value=mean,
        interval=(format_value(interval[0]), format_value(interval[1])) if interval else None,
        is_best=is_best,
        is_tied=not is_significant and (board.reference_name is not None or not is_best),
    )


def _build_number_cell(value: float | None, format_value: Callable[[float], str]) -> Cell:
    return Cell() if value is None else Cell(format_value(value), value)


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.3f}" if seconds < 1 else f"{seconds:.1f}"


def _format_count(count: float) -> str:
    if count >= 1e6:
        return f"{count / 1e6:.2f} M"
    return f"{count / 1e3:.1f} k" if count >= 1e3 else f"{count:.0f}"
