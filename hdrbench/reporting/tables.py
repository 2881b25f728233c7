"""The content of a leaderboard table, independent of the output format."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hdrbench.console import format_count, format_names
from hdrbench.reporting.columns import COST_KEYS, Cell, Column, build_cell, build_column
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.published import PublishedResult, load_published_results
from hdrbench.results.statistics import MIN_GROUPS_FOR_TEST
from hdrbench.scoring.metric_registry import METRICS

SIMULATOR_MARK = "\N{DAGGER}"
QUOTED_HEADING = "Quoted from papers: not measured here, and not ranked"
MULTI_FRAME, SINGLE_FRAME, UNKNOWN_FRAMES = FRAME_KINDS = ("Multiple frames", "Single frame", "Frames not recorded")


@dataclass(frozen=True)
class TableRow:
    """A measured row, or a row quoted from a paper."""

    name: str
    cells: list[Cell]
    rank: int | None = None
    remark: str = ""
    """Why the row is not ranked, or the source of a quoted row."""
    shares_simulator: bool = False
    is_quoted: bool = False


@dataclass(frozen=True)
class Section:
    heading: str
    rows: list[TableRow]


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    sections: list[Section]


def get_score_keys(board: Leaderboard) -> list[str]:
    """Return the columns of the first of a leaderboard's two tables in formats of limited width."""
    return ["frames", *board.metrics]


def get_detail_keys(board: Leaderboard) -> list[str]:
    """Return the columns of the second table: diagnostics and cost."""
    return [*board.diagnostics, *COST_KEYS]


def get_frame_kind(row: LeaderboardRow) -> str:
    """Return the member of `FRAME_KINDS` that describes the input of a model."""
    if row.frame_count is None:
        return UNKNOWN_FRAMES
    return MULTI_FRAME if row.frame_count > 1 else SINGLE_FRAME


def get_display_names(board: Leaderboard, overrides: Mapping[str, str]) -> dict[str, str]:
    """Map each model id to its name in a paper. Models whose cards give the same name keep their ids."""
    names = {row.name: row.entry.model.display_name or row.name for row in board.rows}
    counts = Counter(names.values())
    return {model: overrides.get(model, name if counts[name] == 1 else model) for model, name in names.items()}


def build_table(board: Leaderboard, keys: Sequence[str], display_names: Mapping[str, str] | None = None) -> Table:
    """Build a table with the columns `keys`.

    Single-frame and multi-frame models get separate sections if there are both. A quoted row follows the best
    measured row of its method; quoted rows of other methods form the last section.
    """
    unmatched = _load_quoted_results(board, keys)
    is_split = {SINGLE_FRAME, MULTI_FRAME} <= {get_frame_kind(row) for row in board.rows}
    sections = {kind: Section(kind, []) for kind in (FRAME_KINDS if is_split else [""])}
    for row in board.rows:
        name = (display_names or {}).get(row.name, row.name)
        cells = [build_cell(board, row, key) for key in keys]
        table_rows = sections[get_frame_kind(row) if is_split else ""].rows
        table_rows.append(TableRow(name, cells, row.rank, row.status, row.shares_simulator))
        method = row.name.partition(":")[0].partition(".")[0]
        table_rows += [_build_quoted_row(result, keys) for result in unmatched if result.model == method]
        unmatched = [result for result in unmatched if result.model != method]
    quoted_section = Section(QUOTED_HEADING, [_build_quoted_row(result, keys) for result in unmatched])
    columns = [build_column(board, key) for key in keys]
    return Table(columns, [section for section in (*sections.values(), quoted_section) if section.rows])


def _load_quoted_results(board: Leaderboard, keys: Sequence[str]) -> list[PublishedResult]:
    if board.condition or not board.protocol:
        return []
    results = load_published_results(board.entry.dataset.card, board.protocol.name)
    return [result for result in results if result.values.keys() & keys]


def _build_quoted_row(result: PublishedResult, keys: Sequence[str]) -> TableRow:
    cells = [Cell(METRICS[key].format_value(result.values[key])) if key in result.values else Cell() for key in keys]
    return TableRow(result.method, cells, remark=f"quoted: {result.source}", is_quoted=True)


def format_title(board: Leaderboard) -> str:
    """Name the dataset, the protocol and any condition."""
    if not board.protocol:
        return f"{board.dataset}, no truth"
    return f"{board.dataset}, protocol {board.protocol.name}" + (f": {board.condition}" if board.condition else "")


def format_sample_size(board: Leaderboard) -> str:
    """State the number of scenes and of their sources."""
    source_count = len(set(board.get_groups(board.scenes)))
    noun = "clip" if board.entry.dataset.has_clips else "scene"
    return f"{format_count(len(board.scenes), noun)} from {format_count(source_count, 'source')}"


def format_description(board: Leaderboard) -> str:
    """State the sample size and what the protocol does."""
    if not board.protocol:
        return f"{format_sample_size(board)}, so no scores. The predictions are in the images directory."
    description = "" if board.condition else board.protocol.description
    return "; ".join(filter(None, [format_sample_size(board), description])) + "."


def format_legend(
    board: Leaderboard, *, has_intervals: bool = True, display_names: Mapping[str, str] | None = None
) -> str:
    """Explain the marks that occur in the tables of `board`."""
    reference = board.reference_name or "the best"
    sentences = ["Bold is the best mean."]
    if has_intervals and any(row.intervals for row in board.rows):
        sentences.append("Bounds are 95 % confidence intervals over sources.")
    if any(row.p_values for row in board.rows):
        sentences.append(
            f"≈ marks a mean that does not differ significantly from {(display_names or {}).get(reference, reference)} "
            "(paired permutation test, corrected for multiple comparisons, 5 % level)."
        )
    return " ".join(sentences)


def list_caveats(board: Leaderboard, keys: Sequence[str], display_names: Mapping[str, str] | None = None) -> list[str]:
    """Return the sentences that a reader needs in order not to misread the columns `keys`."""
    score_keys = [key for key in keys if key in board.score_keys]
    caveats = [
        f"{METRICS[key].label} has no mean, because of {reason}."
        for key, reason in board.too_small.items()
        if key in score_keys
    ]
    if untested := _describe_untested_columns(board, score_keys):
        caveats.append(untested)
    exact_rows = [row for row in board.rows if row.exact_scenes and score_keys]
    caveats += [_describe_exact_scenes(board, row, (display_names or {}).get(row.name, row.name)) for row in exact_rows]
    if any(row.shares_simulator for row in board.rows):
        caveats.append(f"{SIMULATOR_MARK} Trained on other scenes from the camera simulator that rendered this set.")
    return caveats


def _describe_untested_columns(board: Leaderboard, score_keys: Sequence[str]) -> str:
    compared_keys = [key for key in score_keys if sum(key in row.means for row in board.rows) > 1]
    untested_keys = [key for key in compared_keys if not any(key in row.p_values for row in board.rows)]
    if not untested_keys:
        return ""
    subject = "Differences"
    if untested_keys != compared_keys:
        subject += " in " + ", ".join(METRICS[key].label for key in untested_keys)
    return f"{subject} were not tested for significance, which needs scores from {MIN_GROUPS_FOR_TEST} sources or more."


def _describe_exact_scenes(board: Leaderboard, row: LeaderboardRow, name: str) -> str:
    if len(row.exact_scenes) == len(board.scenes):
        return f"{name} has an infinite PSNR on every scene; check that its predictions are not copies of the truths."
    return (
        f"{name} has an infinite PSNR on {format_names(row.exact_scenes)}. In its means, such a scene counts as the "
        "best finite score of that scene or of that model."
    )


def list_notes(board: Leaderboard) -> list[tuple[str, str]]:
    """Return the notes on the dataset and on the models, each with its subject."""
    notes = [(board.dataset, note) for note in board.entry.dataset.notes]
    return notes + [(row.name, row.entry.model.note) for row in board.rows if row.entry.model.note]
