"""A run: plan it, compute what the store lacks, and build the leaderboards."""

import errno
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hdrbench.console import format_count, format_names, print_message, track_progress
from hdrbench.errors import InputError
from hdrbench.evaluation.jobs import Job, JobResult, RunContext, SceneContext
from hdrbench.evaluation.planning import Plan, PlannedEvaluation, plan_evaluations
from hdrbench.evaluation.prediction_cache import PredictionCacheManager
from hdrbench.evaluation.prediction_files import warn_about_predictions
from hdrbench.files import PathLike, compute_digest
from hdrbench.inference.devices import choose_device
from hdrbench.inference.model_selection import resolve_models
from hdrbench.inference.model_sources import ModelSource
from hdrbench.inference.object_sources import LiveObjectSource
from hdrbench.processes import get_thread_limit
from hdrbench.results.leaderboard import Leaderboard, build_leaderboards
from hdrbench.results.output_directory import OutputDirectory
from hdrbench.results.revisions import create_revision, find_current_revision, read_revision
from hdrbench.results.schema import SceneResult
from hdrbench.results.store import ResultStore, get_prediction_cache_limit, open_store

_MAX_DIRECTORY_NAME_LENGTH = 80
_MAX_REPORTED_REASON_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """The options of `run` and `check`; `hdrbench.run` documents them. `out` receives the images without a truth."""

    models: Sequence[Any] | None = None
    predictions: Mapping[str, PathLike] = field(default_factory=dict)
    datasets: Sequence[str] | None = None
    protocol: str | None = None
    out: Path | None = None
    jobs: int | None = None
    device: str | None = None
    scheduler: str | None = None
    timeout: float | None = None
    use_cache: bool = True
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, count in (("jobs", self.jobs), ("threads", self.threads)):
            if count is not None and count < 1:
                raise InputError(f"{name} must be at least 1, got {count}")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"timeout must be > 0 seconds, got {self.timeout}")


@dataclass(frozen=True)
class EvaluationResult:
    boards: list[Leaderboard]
    names: set[str]
    """The names of all requested models, with a row or without."""
    had_bad_input: bool
    """Whether a model could not be loaded because of its card or options."""
    missing_predictions: list[tuple[str, str]] = field(default_factory=list)
    """(model name, dataset name) for each directory of predictions that has no file for a named dataset."""
    evaluations: list[PlannedEvaluation] = field(default_factory=list)
    device: str = "cpu"

    @property
    def status(self) -> int:
        """The exit status: 2 for bad input, 1 for a failed scene, and otherwise 0."""
        has_failures = any(row.failures for board in self.boards for row in board.rows)
        return 2 if self.had_bad_input else int(has_failures)


def evaluate(config: EvaluationConfig) -> EvaluationResult:
    """Score the models of `config`. A scene that fails is reported and returned as failed.

    Raises:
        InputError: A model, dataset, protocol or option is invalid, or `out` holds a file that would be lost.
        OSError: The store cannot be written.
    """
    sources = resolve_models(config.models or ([] if config.predictions else ["all"]), config.predictions)
    context = _create_context(config, sources)
    plan = plan_evaluations(
        sources,
        context.revisions,
        dataset_names=config.datasets,
        protocol_name=config.protocol,
        device=context.device,
        jobs=config.jobs or config.threads,
    )
    _report_missing_rows(sources, plan)
    _check_prediction_files(plan.evaluations)
    results = _read_stored_results(context.store, plan.evaluations) if config.use_cache else {}
    jobs = _list_jobs(plan.evaluations, results, config.out)
    if config.out:
        _reserve_output_files(config.out.absolute(), plan.evaluations, jobs)
    _write_records(context.store, plan.evaluations, is_required=bool(jobs))
    had_bad_input = False
    if jobs:
        had_bad_input = _compute_results(jobs, plan.evaluations, results, context, config)
        _reject_inconsistent_results(plan.evaluations, results, context)
    else:
        print_message("nothing has changed; all scores come from the store")
    boards = build_leaderboards([evaluation.record for evaluation in plan.evaluations], results.get)
    for board in boards:
        _report_failures(board)
    names = {source.name for source in sources}
    return EvaluationResult(boards, names, had_bad_input, plan.missing_predictions, plan.evaluations, context.device)


def _create_context(config: EvaluationConfig, sources: Sequence[ModelSource]) -> RunContext:
    store = open_store()
    user_model_keys = {source.key for source in sources if source.process_group}
    return RunContext(
        run_id=uuid.uuid4().hex,
        store=store,
        device=(config.device or "cpu") if config.scheduler else choose_device(config.device),
        use_cache=config.use_cache,
        cache_limit_bytes=get_prediction_cache_limit(),
        timeout=config.timeout,
        revisions={
            key: (config.use_cache and find_current_revision(store, key)) or create_revision()
            for key in user_model_keys
        },
        working_directory=Path.cwd(),
        search_path=[str(Path(entry).absolute()) for entry in sys.path],
    )


def _read_stored_results(store: ResultStore, evaluations: Sequence[PlannedEvaluation]) -> dict[str, SceneResult]:
    """Return the stored results by key, without failures, which are tried again."""
    keys = (key for evaluation in evaluations for key in evaluation.record.results.values())
    return {key: result for key in keys if (result := store.read_result(key)) and not result.failure}


def format_directory_name(model_name: str) -> str:
    """Return a name for a model's directory that is safe on every file system, and differs between models."""
    safe_name = re.sub(r"[^\w.+-]", "_", model_name).lstrip(".")[:_MAX_DIRECTORY_NAME_LENGTH]
    return safe_name if safe_name == model_name else f"{safe_name}-{compute_digest(model_name)[:6]}"


def _list_jobs(
    evaluations: Sequence[PlannedEvaluation], results: Mapping[str, SceneResult], output_directory: Path | None
) -> list[Job]:
    """Return a job for each model and scene that lacks a result, or whose image is to be exported."""
    jobs: dict[tuple[str, str, str], Job] = {}
    for evaluation in evaluations:
        record, dataset, model_name = evaluation.record, evaluation.dataset, evaluation.source.name
        export_directory = None
        if output_directory and evaluation.protocol is None:
            export_directory = output_directory.absolute() / "images" / dataset.name / format_directory_name(model_name)
        for row in evaluation.rows:
            result_key = record.results[row.scene]
            if export_directory or result_key not in results:
                job = Job(
                    scene=SceneContext(dataset.directory, row),
                    model_name=model_name,
                    prediction_key=record.predictions[row.scene],
                    prediction_file=Path(record.files[row.scene]) if record.files else None,
                    export_path=export_directory / f"{row.scene}.exr" if export_directory else None,
                )
                jobs.setdefault((dataset.name, row.scene, model_name), job).protocols[result_key] = evaluation.protocol
    return list(jobs.values())


def _reserve_output_files(path: Path, evaluations: Sequence[PlannedEvaluation], jobs: Sequence[Job]) -> None:
    """Raise InputError, before any work, if a report or an exported image would replace another program's file."""
    directory = OutputDirectory(path)
    directory.check_reports_writable({evaluation.dataset.name for evaluation in evaluations})
    directory.check_writable(["run.json"])
    exports = [job.export_path.relative_to(path) for job in jobs if job.export_path]
    directory.reserve(export.with_suffix(suffix).as_posix() for export in exports for suffix in (".exr", ".jpg"))


def _write_records(store: ResultStore, evaluations: Sequence[PlannedEvaluation], *, is_required: bool) -> None:
    """Store the records for `report`. A run that computes nothing also works in a read-only home."""
    try:
        for evaluation in evaluations:
            store.write_record(evaluation.record)
    except OSError as error:
        if is_required or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _compute_results(
    jobs: Sequence[Job],
    evaluations: Sequence[PlannedEvaluation],
    results: dict[str, SceneResult],
    context: RunContext,
    config: EvaluationConfig,
) -> bool:
    """Run `jobs`, add their results to `results`, and return whether a model's card or options were invalid."""
    sources = {evaluation.source.name: evaluation.source for evaluation in evaluations}
    had_bad_input = False
    with (
        closing(PredictionCacheManager(context.store, context.cache_limit_bytes, evaluations, results)) as cache,
        closing(_dispatch_jobs(jobs, context, sources, config)) as job_results,
    ):
        for job_result in track_progress(job_results, "scoring", len(jobs)):
            for key, result in job_result.results.items():
                if not (result.failure and key in results):  # rows with equal predictions share their keys
                    results[key] = result
            cache.add_results(job_result.results, job_result.cached_bytes)
            had_bad_input |= job_result.is_bad_input
    return had_bad_input


def _dispatch_jobs(
    jobs: Sequence[Job], context: RunContext, sources: Mapping[str, ModelSource], config: EvaluationConfig
) -> Generator[JobResult]:
    from hdrbench.evaluation import executors

    portable_sources = {name: source for name, source in sources.items() if not isinstance(source, LiveObjectSource)}
    portable_jobs = [job for job in jobs if job.model_name in portable_sources]
    if portable_jobs and config.scheduler:
        thread_count = config.threads or 1
        yield from executors.run_on_cluster(portable_jobs, context, portable_sources, config.scheduler, thread_count)
    elif portable_jobs:
        thread_limit = get_thread_limit(config.threads)
        max_default_count = thread_limit if context.device == "cpu" else 1
        worker_count = config.jobs or executors.choose_worker_count(portable_jobs, sources, max_default_count)
        yield from executors.run_in_workers(portable_jobs, context, portable_sources, worker_count, thread_limit)
    yield from executors.run_in_process(
        [job for job in jobs if job.model_name not in portable_sources], context, sources
    )


def _reject_inconsistent_results(
    evaluations: Sequence[PlannedEvaluation], results: dict[str, SceneResult], context: RunContext
) -> None:
    """Fail the rows of a model that read two versions of a file, since they would mix two models."""
    for model_key, revision in context.revisions.items():
        own_evaluations = [evaluation for evaluation in evaluations if evaluation.source.key == model_key]
        if not (dependencies := read_revision(context.store, model_key, revision)):
            continue
        if dependencies.unobservable:
            reasons = " and ".join(dependencies.unobservable)
            print_message(f"{own_evaluations[0].source.name} {reasons}, so its scores are not reused")
        if paths := dependencies.find_inconsistent_files():
            failure = SceneResult(failure=f"{format_names(paths)} changed during the run; run again")
            for evaluation in own_evaluations:
                results |= dict.fromkeys(evaluation.record.results.values(), failure)


def _report_missing_rows(sources: Sequence[ModelSource], plan: Plan) -> None:
    for model_name, dataset_name in plan.missing_predictions:
        print_message(f"{model_name} has no prediction file for any scene of {dataset_name}")
    planned_names = {evaluation.source.name for evaluation in plan.evaluations}
    for name in sorted({source.name for source in sources} - planned_names):
        print_message(
            f"{name} has no row: it needs more frames than these sets have, or a protocol that aligns its scale"
        )


def _check_prediction_files(evaluations: Sequence[PlannedEvaluation]) -> None:
    """Warn once for each directory and dataset if the files look wrongly saved, such as in BGR order."""
    with_files = (evaluation for evaluation in evaluations if evaluation.record.files and evaluation.protocol)
    for evaluation in {(each.source.name, each.dataset.name): each for each in with_files}.values():
        files, directory = evaluation.record.files, evaluation.dataset.directory
        truth_paths = {row.scene: row.get_truth_path(directory) for row in evaluation.rows}
        pairs = {scene: (Path(files[scene]), truth_path) for scene, truth_path in truth_paths.items() if truth_path}
        warn_about_predictions(evaluation.source.name, pairs)


def _report_failures(board: Leaderboard) -> None:
    for row in board.rows:
        scenes_by_reason = defaultdict(list)
        for scene, reason in row.failures.items():
            scenes_by_reason[reason].append(scene)
        for reason, scenes in list(scenes_by_reason.items())[:_MAX_REPORTED_REASON_COUNT]:
            scene_count = format_count(len(scenes), "scene")
            print_message(f"{row.name} failed on {scene_count} of {board.dataset} ({format_names(scenes)}): {reason}")
