"""`hdrbench reproduce`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from hdrbench.cli import options
from hdrbench.console import escape_unprintable, format_count


def reproduce(
    record: Annotated[Path, Argument(metavar="RUN_JSON", help="The run.json that `hdrbench run` wrote.")],
    sources: Annotated[
        list[str] | None, Option("--from", metavar="NAME=PATH", help="Where the sources of a dataset are now.")
    ] = None,
    allow_code: Annotated[
        bool, Option("--allow-code", help="Also run the models from outside hdrbench that the record names.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Also write the reports to this directory.")] = None,
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = None,
    timeout: options.Timeout = None,
) -> None:
    """Compute a recorded run again. Exits with 0 if every score comes out again, and otherwise with 1."""
    from hdrbench.processes import limit_threads

    limit_threads(threads)
    from hdrbench.evaluation.reproduction import reproduce_run
    from hdrbench.evaluation.runner import EvaluationConfig
    from hdrbench.reporting import markdown
    from hdrbench.reporting.writer import write_reports

    config = EvaluationConfig(out=out, jobs=jobs, threads=threads, device=device, timeout=timeout)
    dataset_sources = options.parse_assignments(sources, "NAME=PATH")
    outcome = reproduce_run(record, config, allow_code=allow_code, dataset_sources=dataset_sources)
    if outcome.boards:
        print(write_reports(outcome.boards, out) if out else markdown.format_leaderboards(outcome.boards))
    if outcome.problems:
        print(f"Not reproduced: {format_count(len(outcome.problems), 'problem')}.\n")
    else:
        print(f"Reproduced: every score of {format_count(outcome.row_count, 'row')} is within its tolerance.\n")
    for line in [*outcome.problems, *(f"Note: {note}" for note in dict.fromkeys(outcome.notes))]:
        print(f"- {escape_unprintable(line)}")
    raise typer.Exit(1 if outcome.problems else 0)
