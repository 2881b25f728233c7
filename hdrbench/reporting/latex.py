"""LaTeX tables that compile with `booktabs` as their only package."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hdrbench.reporting import tables
from hdrbench.reporting.columns import PROPERTY_COLUMNS, Cell, Column
from hdrbench.reporting.latex_text import escape_latex
from hdrbench.reporting.options import ReportOptions
from hdrbench.results.leaderboard import Leaderboard

_HEADER = r"% Needs \usepackage{booktabs}"


@dataclass(frozen=True)
class _Float:
    """The content of one table environment."""

    board: Leaderboard
    keys: Sequence[str]
    caption: str
    label: str


def format_leaderboards(boards: Sequence[Leaderboard], options: ReportOptions) -> str:
    """Return the content of `leaderboard.tex`. `options.caption` and `options.label` apply to the first table."""
    floats = [table for board in boards if board.protocol for table in _plan_floats(board, options.columns)]
    blocks, labels = [_HEADER], set()
    for index, table in enumerate(floats):
        caption = (index == 0 and options.caption) or table.caption
        label = (index == 0 and options.label) or table.label
        if label in labels:
            label += f"-{index + 1}"
        labels.add(label)
        blocks.append(_format_float(_Float(table.board, table.keys, caption, label), options))
    return "\n\n".join(blocks) + "\n"


def _plan_floats(board: Leaderboard, selected_keys: Sequence[str]) -> Iterator[_Float]:
    """Yield the tables of a leaderboard and of its conditions."""
    for each in (board, *board.condition_boards):
        subject = f"{tables.format_title(each)} ({tables.format_sample_size(each)})."
        label = _build_label(tables.format_title(each).replace(", protocol ", " "))
        if selected_keys:
            keys = [key for key in selected_keys if key in each.score_keys or key in PROPERTY_COLUMNS]
            yield _Float(each, keys, f"Results on {subject}", label)
            continue
        yield _Float(each, tables.get_score_keys(each), f"Results on {subject}", label)
        if not each.condition:
            yield _Float(each, tables.get_detail_keys(each), f"Diagnostics and cost on {subject}", f"{label}-details")


def _build_label(title: str) -> str:
    ascii_title = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return "tab:" + "-".join(re.findall(r"[a-z0-9]+", ascii_title.lower()))


def _format_float(content: _Float, options: ReportOptions) -> str:
    board = content.board
    display_names = tables.get_display_names(board, options.display_names)
    table = tables.build_table(board, content.keys, display_names)
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\renewcommand{{\arraystretch}}{{{1.5 if options.show_intervals else 1.1}}}",
        rf"\caption{{{escape_latex(content.caption)}}}\label{{{content.label}}}",
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        _format_line(["Method", *(_format_heading(board, column) for column in table.columns)]),
    ]
    for section in table.sections:
        lines.append(r"\midrule")
        if section.heading:
            lines.append(rf"\multicolumn{{{1 + len(table.columns)}}}{{l}}{{\emph{{{section.heading}}}}} \\")
        for row in section.rows:
            cells = (_format_cell(cell, show_interval=options.show_intervals) for cell in row.cells)
            lines.append(_format_line([_format_name(row), *cells]))
    notes = _list_notes(content, display_names, has_intervals=options.show_intervals)
    lines += [r"\bottomrule", r"\end{tabular}", r"\par\smallskip"]
    lines += [rf"\parbox{{\linewidth}}{{\scriptsize {escape_latex(' '.join(notes))}}}", r"\end{table*}"]
    return "\n".join(lines)


def _list_notes(content: _Float, display_names: Mapping[str, str], *, has_intervals: bool) -> list[str]:
    board = content.board
    legend = tables.format_legend(board, has_intervals=has_intervals, display_names=display_names)
    notes = [legend, *tables.list_caveats(board, content.keys, display_names)]
    if any(key in board.diagnostics for key in content.keys):
        notes.append("n is the number of scenes in the mean.")
    if unknown := [display_names[row.name] for row in board.rows if row.overlap == "unknown"]:
        notes.append(f"Overlap with the training data is unknown for {', '.join(unknown)}.")
    # A note that several models share, such as how they were trained, is printed once.
    subjects_by_clause: dict[str, list[str]] = {}
    for subject, note in tables.list_notes(board):
        if "train" in note or subject == board.dataset:
            for clause in note.split("; "):
                subjects_by_clause.setdefault(clause, []).append(display_names.get(subject, subject))
    return notes + [f"{', '.join(subjects)}: {clause}." for clause, subjects in subjects_by_clause.items()]


def _format_line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_heading(board: Leaderboard, column: Column) -> str:
    heading = escape_latex(column.label).replace("-mu", r"-$\mu$")
    if column.key in board.score_keys:
        heading += r"\,$\uparrow$" if column.higher_is_better else r"\,$\downarrow$"
    return heading if column.scene_count is None else rf"\shortstack[r]{{{heading}\\$n = {column.scene_count}$}}"


def _format_name(row: tables.TableRow) -> str:
    name = escape_latex(f"{row.name} ({row.remark})" if row.remark else row.name)
    if row.is_quoted:
        return rf"\emph{{{name}}}"
    return name + (r"$^\dagger$" if row.shares_simulator else "")


def _format_cell(cell: Cell, *, show_interval: bool) -> str:
    text = r"$\infty$" if cell.text == "inf" else escape_latex(cell.text)
    if cell.is_best:
        text = rf"\textbf{{{text}}}"
    if cell.interval and show_interval:
        low, high = cell.interval
        text += rf"\,$_{{{low}}}^{{{high}}}$"
    return rf"$\approx$\,{text}" if cell.is_tied else text
