"""`hdrbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from hdrbench.cli import options


def report(
    models: options.Models = None,
    datasets: options.Datasets = None,
    out: options.Out = Path("reports"),
    compare_with: Annotated[
        str | None, Option(metavar="ID", help="Test every model against this one. By default, against the best.")
    ] = None,
    columns: Annotated[
        list[str] | None, Option(metavar="KEY,...", help="The LaTeX columns, by their names in leaderboard.csv.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(metavar="ID=NAME", help="A model's name in the LaTeX and the figure. Repeatable.")
    ] = None,
    label: Annotated[str | None, Option(metavar="TEXT", help="The label of the first LaTeX table.")] = None,
    caption: Annotated[str | None, Option(metavar="TEXT", help="The caption of the first LaTeX table.")] = None,
    intervals: Annotated[bool, Option(help="Whether the LaTeX shows confidence intervals.")] = True,
    figure_scene: Annotated[
        list[str] | None,
        Option(metavar="SCENE[@LEFT,TOP,SIZE]", help="A row of the comparison figure, and its box. Repeatable."),
    ] = None,
    figure_models: Annotated[
        list[str] | None, Option(metavar="ID,...", help="The columns of the comparison figure, in order.")
    ] = None,
    scene: Annotated[
        list[str] | None, Option(metavar="NAME", help="Add this scene's images to the viewer. Repeatable.")
    ] = None,
) -> None:
    """Write the reports again from stored results, without running any model."""
    from hdrbench.reporting.options import FigureScene, ReportOptions, parse_display_names
    from hdrbench.reporting.writer import write_reports
    from hdrbench.results.stored_leaderboards import load_stored_leaderboards

    boards = load_stored_leaderboards(options.split_names(models), options.split_names(datasets))
    report_options = ReportOptions(
        reference_name=compare_with,
        columns=options.split_names(columns),
        display_names=parse_display_names(name or [], boards),
        label=label,
        caption=caption,
        show_intervals=intervals,
        figure_scenes=[FigureScene.parse(text) for text in figure_scene or []],
        figure_models=options.split_names(figure_models),
        viewer_scenes=scene or [],
    )
    print(write_reports(boards, out, report_options), end="")
