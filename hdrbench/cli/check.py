"""`hdrbench check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from hdrbench.cli import options
from hdrbench.errors import InputError

_SUMMARY_FILE, _JUNIT_FILE = "check.md", "check.xml"


def check(
    baseline: Annotated[Path | None, Option(metavar="FILE", help="The recorded scores.")] = None,
    update: Annotated[bool, Option("--update", help="Record the current scores instead of checking them.")] = False,
    rival: Annotated[str | None, Option(metavar="ID", help="Also fail a model with means below this one's.")] = None,
    tolerance: Annotated[list[str] | None, Option(metavar="METRIC=VALUE", help="How far a mean may fall.")] = None,
    scene_tolerance: Annotated[
        list[str] | None, Option(metavar="METRIC=VALUE", help="How far one scene may fall.")
    ] = None,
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
    """Fail if scores fell. Runs what the baseline lists, unless told otherwise; writes check.md and check.xml."""
    from hdrbench.evaluation.runner import EvaluationConfig
    from hdrbench.regression.comparison import Tolerances
    from hdrbench.regression.runner import check_scores, update_baseline
    from hdrbench.reporting.regression_report import format_junit, format_summary
    from hdrbench.results.output_directory import OutputDirectory

    if baseline is None and (update or rival is None):
        raise InputError("name the file of recorded scores with --baseline FILE")

    def build_config() -> EvaluationConfig:
        return EvaluationConfig(
            models=options.split_names(models),
            predictions=options.parse_assignments(predictions, "NAME=DIR"),
            datasets=options.split_names(datasets),
            protocol=protocol,
            jobs=jobs,
            threads=threads,
            device=device,
            scheduler=scheduler,
            timeout=timeout,
            use_cache=not no_cache,
        )

    if update and baseline:
        status, row_count = update_baseline(build_config(), baseline)
        print(
            f"{baseline} is unchanged, because scenes failed" if status else f"recorded {row_count} rows in {baseline}"
        )
        raise typer.Exit(status)

    output_directory = OutputDirectory(out)
    output_directory.check_writable([_SUMMARY_FILE, _JUNIT_FILE])
    for name in (_SUMMARY_FILE, _JUNIT_FILE):  # a check that ends in an error must not leave an earlier "passed"
        output_directory.remove(name)
    tolerances = Tolerances(_parse_tolerances(tolerance), _parse_tolerances(scene_tolerance))
    results = check_scores(build_config(), baseline, tolerances, rival)
    summary = format_summary(results)
    output_directory.write(_SUMMARY_FILE, summary)
    output_directory.write(_JUNIT_FILE, format_junit(results))
    print(summary, end="")
    raise typer.Exit(int(any(result.failure for result in results)))


def _parse_tolerances(values: list[str] | None) -> dict[str, float]:
    from hdrbench.scoring.metric_registry import get_metric

    assignments = options.parse_assignments(options.split_names(values), "METRIC=VALUE")
    tolerances = {metric: options.parse_number(text, get_metric(metric).label) for metric, text in assignments.items()}
    for metric, tolerance in tolerances.items():
        if tolerance < 0:
            raise InputError(f"the tolerance of {metric} must be >= 0, got {tolerance}")
    return tolerances
