"""`hdrbench run`."""

import sys
from pathlib import Path

import typer

from hdrbench.cli import options
from hdrbench.console import print_message


def run(
    models: options.Models = None,
    predictions: options.Predictions = None,
    datasets: options.Datasets = None,
    protocol: options.Protocol = None,
    out: options.Out = Path("reports"),
    jobs: options.Jobs = None,
    threads: options.Threads = None,
    device: options.Device = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    no_cache: options.NoCache = False,
) -> None:
    """Score models on prepared sets, write the reports and print the leaderboard."""
    from hdrbench.processes import limit_threads

    limit_threads(threads)
    from hdrbench.evaluation.run_record import write_run_record
    from hdrbench.evaluation.runner import EvaluationConfig, evaluate
    from hdrbench.reporting.writer import create_output_directory, write_reports

    config = EvaluationConfig(
        models=options.split_names(models),
        predictions=options.parse_assignments(predictions, "NAME=DIR"),
        datasets=options.split_names(datasets),
        protocol=protocol,
        out=create_output_directory(out),
        jobs=jobs,
        threads=threads,
        device=device,
        scheduler=scheduler,
        timeout=timeout,
        use_cache=not no_cache,
    )
    result = evaluate(config)
    print(write_reports(result.boards, out), end="")
    write_run_record(result, config, ["hdrbench", *sys.argv[1:]], out)
    print_message(f"reports are in {out}; open {out / 'index.html'}")
    raise typer.Exit(result.status)
