"""Writes every report of a run to one directory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hdrbench.errors import InputError
from hdrbench.files import format_csv
from hdrbench.reporting import latex, markdown, records
from hdrbench.reporting.comparison_figure import validate_boxes, write_figure
from hdrbench.reporting.html import render_page
from hdrbench.reporting.options import ReportOptions
from hdrbench.reporting.scene_views import SceneLoader
from hdrbench.reporting.viewer_images import Gallery, remove_unused_images, write_gallery
from hdrbench.results.leaderboard import Leaderboard
from hdrbench.results.output_directory import OutputDirectory


def create_output_directory(out: Path) -> Path:
    """Create `out` and check it before a run starts, so that no work is done for reports that cannot be written.

    Raises:
        InputError: `out` is a file, or a report would replace a file that hdrbench did not write.
    """
    OutputDirectory(out).check_reports_writable()
    return out


def write_reports(boards: Sequence[Leaderboard], out: Path, options: ReportOptions | None = None) -> str:
    """Write the tables, the comparison figures and the page to the directory `out`.

    Returns:
        The Markdown to print: `leaderboard.md` without the tables of the capture conditions.

    Raises:
        InputError: An option is invalid, or a report would replace a file that hdrbench did not write. No file
            has then been changed.
    """
    options = options or ReportOptions()
    options.validate(boards)
    if options.reference_name:
        boards = [replace(board, reference_name=options.reference_name) for board in boards]
    loaders, galleries = _open_scene_loaders(boards)
    for loader in loaders.values():
        validate_boxes(loader, options.figure_scenes)
    directory = OutputDirectory(out)
    directory.check_reports_writable(board.dataset for board in boards)

    _write_tables(boards, options, directory)
    for index, loader in loaders.items():
        galleries[index] = write_gallery(loader, options.viewer_scenes, directory)
        write_figure(loader, options, directory)
    directory.write("index.html", render_page(boards, galleries))
    remove_unused_images(galleries, directory)
    return markdown.format_leaderboards(boards, include_conditions=False)


def _write_tables(boards: Sequence[Leaderboard], options: ReportOptions, directory: OutputDirectory) -> None:
    directory.write("leaderboard.md", markdown.format_leaderboards(boards))
    directory.write("leaderboard.tex", latex.format_leaderboards(boards, options))
    directory.write("leaderboard.csv", format_csv(*records.build_leaderboard_records(boards)))
    directory.write("scenes.csv", format_csv(*records.build_scene_records(boards)))
    if any(board.condition_boards for board in boards):
        directory.write("conditions.csv", format_csv(*records.build_condition_records(boards)))
    else:
        directory.remove("conditions.csv")


def _open_scene_loaders(boards: Sequence[Leaderboard]) -> tuple[dict[int, SceneLoader], list[Gallery]]:
    """Open the scenes of each dataset, under its first protocol.

    Returns:
        The loaders by board index, and an empty gallery for each board, with the reason if it has no loader.
    """
    loaders, galleries = {}, []
    first_protocols: dict[str, str] = {}
    for index, board in enumerate(boards):
        reason = ""
        if board.protocol and first_protocols.setdefault(board.dataset, board.protocol.name) != board.protocol.name:
            reason = f"the images of this dataset are shown under protocol {first_protocols[board.dataset]}"
        else:
            try:
                loaders[index] = SceneLoader.open(board)
            except InputError as error:
                reason = str(error)
        galleries.append(Gallery(reason=reason))
    return loaders, galleries
