"""`check`: running what a baseline lists, then comparing the scores with it or recording them in it."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from hdrbench.catalog.model_groups import MODEL_GROUPS
from hdrbench.console import format_names, print_message
from hdrbench.data.dataset import PreparedDataset
from hdrbench.data.preparation.pipeline import open_verified_dataset
from hdrbench.errors import InputError
from hdrbench.evaluation.prediction_files import find_prediction_files
from hdrbench.evaluation.runner import EvaluationConfig, EvaluationResult, evaluate
from hdrbench.files import compute_digest
from hdrbench.regression.baseline import Baseline, BaselineRow, build_baseline_rows, read_baseline, write_baseline
from hdrbench.regression.comparison import CheckResult, Tolerances, compare_leaderboards
from hdrbench.regression.dataset_recipes import build_dataset_recipe, describe_difference, prepare_if_missing
from hdrbench.regression.run_selection import (
    Selection,
    Target,
    build_configs,
    filter_rows,
    resolve_model_name,
    select_runs,
)


def check_scores(
    config: EvaluationConfig, baseline_path: Path | None, tolerances: Tolerances, rival: str | None
) -> list[CheckResult]:
    """Score the models and compare them with the baseline and the rival.

    Args:
        config: The options that were given. The baseline supplies those that are empty.
        baseline_path: The baseline file, or None to compare with the rival only.
        tolerances: The losses that pass.
        rival: A model id, or the name of a recorded row or of predictions.

    Raises:
        InputError: The baseline or an option is invalid, or there is nothing to compare.
    """
    if baseline_path and not baseline_path.exists():
        raise InputError(f"{baseline_path}: no such baseline; record one with --update")
    baseline = read_baseline(baseline_path) if baseline_path else Baseline(rows=[])
    selections = select_runs(baseline.rows, config) if baseline.rows else {}
    datasets = _open_datasets(selections, baseline, config.jobs)
    results = list(_check_dataset_identities(datasets.values(), baseline))
    changed_datasets = {result.dataset for result in results}
    comparable = {target: each for target, each in selections.items() if target.dataset not in changed_datasets}
    configs = _build_runnable_configs(comparable, datasets, config) if selections else [config]

    if rival and rival not in {row.model for row in baseline.rows} | config.predictions.keys():
        configs = [replace(each, models=[*_list_models(each), rival]) for each in configs]
        rival = resolve_model_name(rival)
    evaluations = [evaluate(each) for each in configs]

    names = {rival, *config.predictions, *(name for evaluation in evaluations for name in evaluation.names)}
    expects_every_row = not (config.models or config.predictions) or "all" in (config.models or ())
    compared_datasets = {target.dataset for target in comparable}
    expected_rows = [
        row
        for row in filter_rows(baseline.rows, config)
        if row.dataset in compared_datasets and (expects_every_row or row.model in names)
    ]
    leaderboards = [leaderboard for evaluation in evaluations for leaderboard in evaluation.boards]
    results += compare_leaderboards(leaderboards, expected_rows, tolerances, rival)
    if not changed_datasets:
        checked = {(result.dataset, result.model) for result in results}
        results += _find_omissions(config, evaluations, checked, exempt_models={"input", rival})
    if not results:
        raise InputError("nothing was checked: name a model, and a dataset that has a truth")
    return results


def update_baseline(config: EvaluationConfig, path: Path) -> tuple[int, int]:
    """Record the scores of a run, and keep the file's other rows. Nothing is written unless every scene is scored.

    Returns:
        The exit status, and the number of rows that were recorded.

    Raises:
        InputError: The file is not a baseline, or a named dataset or model has no scores.
    """
    baseline = read_baseline(path) if path.exists() else Baseline(rows=[])
    status, rows = _record_rows(config, baseline)
    if not status and (outdated_rows := _find_outdated_rows(baseline.rows, rows)):
        models = format_names(dict.fromkeys(row.model for row in outdated_rows))
        print_message(f"the dataset or the protocol has changed, so {models} must be recorded again too")
        unnarrowed = replace(config, models=None, predictions={}, datasets=None, protocol=None)
        status, more_rows = _record_rows(unnarrowed, baseline.model_copy(update={"rows": outdated_rows}))
        rows = [*more_rows, *rows]
    if status:
        return status, 0
    recipes = {name: build_dataset_recipe(PreparedDataset.open(name)) for name in {row.dataset for row in rows}}
    with FileLock(Path(tempfile.gettempdir(), f"hdrbench-{compute_digest(path.resolve())}.lock")):
        latest = read_baseline(path) if path.exists() else baseline  # another process may have updated it
        merged_rows = {row.key: row for row in [*latest.rows, *rows]}
        write_baseline(path, list(merged_rows.values()), latest.datasets | recipes)
    return 0, len({row.key for row in rows})


def _record_rows(config: EvaluationConfig, baseline: Baseline) -> tuple[int, list[BaselineRow]]:
    selections = select_runs(baseline.rows, config) if baseline.rows else {}
    datasets = _open_datasets(selections, baseline, config.jobs)
    configs = _build_runnable_configs(selections, datasets, config) if selections else [config]
    evaluations = [evaluate(each) for each in configs]
    rows = [
        row
        for each, evaluation in zip(configs, evaluations, strict=True)
        for leaderboard in evaluation.boards
        for row in build_baseline_rows(leaderboard, each.protocol)
    ]
    if status := max(evaluation.status for evaluation in evaluations):
        return status, []
    recorded = {(row.dataset, row.model) for row in rows if row.metrics}
    if not recorded:
        raise InputError("these datasets have no truth that the metrics can score, so there is nothing to record")
    omissions = [
        f"{each.model or each.dataset}: {each.failure}" for each in _find_omissions(config, evaluations, recorded)
    ]
    omissions += [
        f"{name}: it has no predictions for {target.dataset}"
        for target, selection in selections.items()
        for name in selection.predictions
        if not config.predictions and (target.dataset, name) not in recorded
    ]
    if omissions:
        raise InputError(f"the baseline is unchanged. {omissions[0]}")
    return 0, rows


def _find_outdated_rows(old_rows: Sequence[BaselineRow], new_rows: Sequence[BaselineRow]) -> list[BaselineRow]:
    """Return the rows that an update would keep, although their dataset or protocol has changed."""
    new_keys = {row.key for row in new_rows}
    identities = {row.dataset: row.data for row in new_rows}
    protocol_keys = {row.protocol: row.settings for row in new_rows}
    return [
        row
        for row in old_rows
        if row.key not in new_keys
        and (identities.get(row.dataset, row.data), protocol_keys.get(row.protocol, row.settings))
        != (row.data, row.settings)
    ]


def _open_datasets(targets: Collection[Target], baseline: Baseline, jobs: int | None) -> dict[str, PreparedDataset]:
    datasets = {}
    for name in dict.fromkeys(target.dataset for target in targets):
        if name in baseline.datasets:
            prepare_if_missing(name, baseline.datasets[name], jobs)
        datasets[name] = open_verified_dataset(name, "test", jobs)
    return datasets


def _check_dataset_identities(datasets: Collection[PreparedDataset], baseline: Baseline) -> Iterator[CheckResult]:
    for dataset in datasets:
        identities = {row.data for row in baseline.rows if row.dataset == dataset.name}
        if identities and dataset.metadata.identity not in identities:
            difference = describe_difference(dataset, baseline.datasets.get(dataset.name))
            yield CheckResult(dataset.name, "", "", "dataset", f"not comparable with the baseline: {difference}")


def _build_runnable_configs(
    selections: dict[Target, Selection], datasets: dict[str, PreparedDataset], config: EvaluationConfig
) -> list[EvaluationConfig]:
    """Leave out predictions that have no file for a dataset, which is a failed check and not a usage error."""

    def has_files(directory: Path, dataset_name: str) -> bool:
        return not directory.is_dir() or bool(find_prediction_files(directory, datasets[dataset_name]))

    runnable = {}
    for target, selection in selections.items():
        predictions = {
            name: directory
            for name, directory in selection.predictions.items()
            if has_files(Path(directory).expanduser(), target.dataset)
        }
        runnable[target] = replace(selection, predictions=predictions)
    return build_configs(runnable, config)


def _list_models(config: EvaluationConfig) -> list[str]:
    return list(config.models or ([] if config.predictions else ["all"]))


def _find_omissions(
    config: EvaluationConfig,
    evaluations: Sequence[EvaluationResult],
    covered: set[tuple[str, str]],
    exempt_models: Collection[str | None] = (),
) -> list[CheckResult]:
    """Return a failure for each named dataset and model that is not among the `covered` (dataset, model) pairs."""
    covered_datasets, covered_models = {dataset for dataset, _ in covered}, {model for _, model in covered}
    failures = [
        CheckResult(dataset, "", name, "scenes", f"it has no predictions for {dataset}")
        for name in config.predictions
        for dataset in config.datasets or ()
        if name not in exempt_models and (dataset, name) not in covered
    ]
    named_models = set(config.predictions)
    for spec in config.models or ():
        if spec != "all" and spec not in MODEL_GROUPS:
            named_models.add(resolve_model_name(spec))
    scored_models = {name for evaluation in evaluations for name in evaluation.names} | config.predictions.keys()
    idle_models = (named_models & scored_models).difference(covered_models, exempt_models, (f.model for f in failures))
    idle_datasets = set(config.datasets or ()).difference(covered_datasets, (failure.dataset for failure in failures))
    model_reason, dataset_reason = "it has no scores on these datasets", "it has no truth, or no named model applies"
    failures += [CheckResult("", "", name, "scenes", model_reason) for name in sorted(idle_models)]
    failures += [CheckResult(name, "", "", "scenes", dataset_reason) for name in sorted(idle_datasets)]
    return failures
