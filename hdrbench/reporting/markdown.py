"""Markdown tables, padded so that they are also readable in a terminal."""

import re
from collections.abc import Sequence

from hdrbench.reporting import tables
from hdrbench.reporting.columns import NO_VALUE, Cell, Column
from hdrbench.results.leaderboard import Leaderboard

# Markup, and text that would become a link. An underscore inside a word is plain text already.
_SPECIAL_CHARACTERS = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_MIN_COLUMN_WIDTH = 3


def escape_markdown(text: str) -> str:
    """Escape `text` so that it renders literally. Unprintable characters become spaces."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return _SPECIAL_CHARACTERS.sub(r"\\\g<0>", printable).translate(_ENTITIES)


def format_markdown_table(rows: Sequence[Sequence[str]], text_columns: Sequence[int]) -> str:
    """Format a table.

    Args:
        rows: Cells that are already escaped. The first row is the header.
        text_columns: The indices of the left-aligned columns. The others are right-aligned.
    """
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        width = max(_MIN_COLUMN_WIDTH, *map(len, cells))
        is_text = index in text_columns
        header, *body = (cell.ljust(width) if is_text else cell.rjust(width) for cell in cells)
        columns.append([header, "-" * (width - 1) + ("-" if is_text else ":"), *body])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))


def format_leaderboards(boards: Sequence[Leaderboard], *, include_conditions: bool = True) -> str:
    """Return the content of `leaderboard.md`, optionally without the table of each capture condition."""
    blocks = ["# Leaderboard"]
    for board in boards:
        blocks += [f"## {escape_markdown(tables.format_title(board))}", *_format_board(board)]
        if include_conditions:
            for condition_board in board.condition_boards:
                blocks += _format_condition(condition_board)
        elif conditions := ", ".join(condition_board.condition for condition_board in board.condition_boards):
            blocks.append(f"leaderboard.md also has a table for each condition: {escape_markdown(conditions)}.")
    legends = dict.fromkeys(tables.format_legend(board) for board in boards if board.protocol)
    # A legend that is the start of another one adds nothing to it.
    legends = {legend: None for legend in legends if sum(other.startswith(legend) for other in legends) == 1}
    notes = sorted({note for board in boards for note in tables.list_notes(board)})
    blocks += ["## Notes", *map(escape_markdown, legends), "Ranks follow the first metric."]
    blocks.append("\n".join(f"- **{escape_markdown(subject)}**: {escape_markdown(note)}" for subject, note in notes))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _format_board(board: Leaderboard) -> list[str]:
    return [
        escape_markdown(tables.format_description(board)),
        _format_table(board, [*tables.get_score_keys(board), "overlap"]),
        _format_table(board, tables.get_detail_keys(board)),
        *map(escape_markdown, tables.list_caveats(board, board.score_keys)),
    ]


def _format_condition(board: Leaderboard) -> list[str]:
    return [
        f"### {escape_markdown(tables.format_title(board))}",
        escape_markdown(tables.format_description(board)),
        _format_table(board, board.score_keys),
        *map(escape_markdown, tables.list_caveats(board, board.score_keys)),
    ]


def _format_table(board: Leaderboard, keys: Sequence[str]) -> str:
    table = tables.build_table(board, keys)
    lines = [["Rank", "Model", *(_format_heading(board, column) for column in table.columns)]]
    for section in table.sections:
        if section.heading:
            lines.append(["", f"*{section.heading}*", *[""] * len(keys)])
        lines += [[str(row.rank or NO_VALUE), _format_name(row), *map(_format_cell, row.cells)] for row in section.rows]
    return format_markdown_table(
        lines, text_columns=[1, *(2 + index for index, key in enumerate(keys) if key == "overlap")]
    )


def _format_heading(board: Leaderboard, column: Column) -> str:
    heading = column.label
    if column.key in board.score_keys and not column.higher_is_better:
        heading += " (lower is better)"
    return heading if column.scene_count is None else f"{heading} (n = {column.scene_count})"


def _format_name(row: tables.TableRow) -> str:
    name = f"{row.name} ({row.remark})" if row.remark else row.name
    return escape_markdown(name) + (f" {tables.SIMULATOR_MARK}" if row.shares_simulator else "")


def _format_cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.is_best else cell.text
    if cell.interval:
        text += f" [{', '.join(cell.interval)}]"
    return f"≈ {text}" if cell.is_tied else text
