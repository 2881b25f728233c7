"""Grouping jobs into batches of scenes, and running one batch in a set of worker processes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import median

from hdrbench.evaluation.jobs import Job, JobError, JobResult, RunContext, SceneContext, record_failure
from hdrbench.evaluation.worker import PredictionResult, Worker
from hdrbench.evaluation.worker_process import InProcessWorker
from hdrbench.inference.model_sources import ModelSource

type Batch = list[Job]
"""Every job of a few scenes, scene by scene."""

MAX_USER_PROCESS_COUNT = 3
_MAX_BATCH_BYTES = 256 * 10**6
_MAX_BATCH_SCENE_COUNT = 32
_BATCHES_PER_RUNNER = 16  # so that the runners finish at about the same time
_MAX_SMALL_SCENE_PIXEL_COUNT = 512 * 512
_BYTES_PER_PIXEL = 12
_MIN_LOAD_TIMEOUT_SECONDS = 120


def _can_share_forward_pass(job: Job, source: ModelSource) -> bool:
    """Return whether `job` runs a built-in network on a small scene."""
    is_small = job.scene.pixel_count <= _MAX_SMALL_SCENE_PIXEL_COUNT and not job.scene.row.clip_length
    return is_small and source.is_learned and not source.process_group and not job.prediction_file


def split_into_batches(
    jobs: Iterable[Job], sources: Mapping[str, ModelSource], runner_count: int, should_batch_scenes: bool = False
) -> list[Batch]:
    """Group `jobs` by scene. A batch holds the predictions that precede scoring in memory, which bounds its size.

    Those are the predictions of users' models and, with `should_batch_scenes`, of networks on small scenes.
    """
    jobs_by_scene: dict[SceneContext, list[Job]] = defaultdict(list)
    for job in jobs:
        jobs_by_scene[job.scene].append(job)
    groups = {name: group for name, source in sources.items() if (group := source.process_group)}
    # If users' models must be loaded again for each batch, few large batches are faster than balanced ones.
    needs_reloads = len(groups) > min(MAX_USER_PROCESS_COUNT, len(set(groups.values())))
    batch_count = runner_count * (1 if needs_reloads or should_batch_scenes else _BATCHES_PER_RUNNER)
    max_scene_count = min(_MAX_BATCH_SCENE_COUNT, math.ceil(len(jobs_by_scene) / batch_count))
    batches: list[Batch] = []
    scene_count = byte_count = 0
    for scene, scene_jobs in jobs_by_scene.items():
        held_count = sum(
            job.model_name in groups or (should_batch_scenes and _can_share_forward_pass(job, sources[job.model_name]))
            for job in scene_jobs
        )
        scene_bytes = scene.pixel_count * _BYTES_PER_PIXEL * held_count
        if not batches or scene_count == max_scene_count or byte_count + scene_bytes > _MAX_BATCH_BYTES:
            batches.append([])
            scene_count = byte_count = 0
        batches[-1] += scene_jobs
        scene_count, byte_count = scene_count + 1, byte_count + scene_bytes
    return batches


def _map_next_scenes(jobs: Sequence[Job]) -> dict[SceneContext, SceneContext]:
    return dict(pairwise(dict.fromkeys(job.scene for job in jobs)))


class BatchRunner:
    """Runs one batch at a time, with one process busy at a time.

    Users' models predict first, model by model, each in a process that no other model's code has run in. Then one
    process, which runs only hdrbench's code, predicts with the built-in models and scores all, scene by scene. On a
    GPU, built-in networks predict the small scenes before that, several at once.

    Args:
        context: The run.
        sources: Its models by name.
        worker_type: `WorkerProcess`, or `InProcessWorker` for objects that cannot be pickled.
        thread_count: The CPU threads of each process.
    """

    def __init__(
        self,
        context: RunContext,
        sources: Mapping[str, ModelSource],
        worker_type: type[InProcessWorker],
        thread_count: int,
    ) -> None:
        self._context, self._sources = context, sources
        self._create_worker = partial(worker_type, context, thread_count)
        self._scoring_worker = self._create_worker()
        self._user_workers: dict[str, InProcessWorker] = {}
        self._is_closed = False

    def run_batch(self, batch: Batch) -> list[JobResult]:
        """Return a result for each job. Whatever a model or a metric does fails only its own job."""
        scene_jobs = [job for job in batch if not job.scene.row.clip_length]
        clip_jobs = sorted((job for job in batch if job.scene.row.clip_length), key=lambda job: job.model_name)
        predictions, next_scenes = self._predict_with_user_models(scene_jobs), _map_next_scenes(scene_jobs)
        if self._context.should_batch_scenes:
            predictions |= self._predict_small_scenes(scene_jobs)
        results = []
        for job in [*scene_jobs, *clip_jobs]:
            try:
                if job.scene.row.clip_length:
                    results.append(self._run_clip_job(job))
                else:
                    results.append(self._score(job, next_scenes.get(job.scene), predictions.pop(id(job), None)))
            except JobError as error:
                results.append(record_failure(self._context, job, error))
        return results

    def close(self) -> None:
        self._is_closed = True
        for worker in [self._scoring_worker, *self._user_workers.values()]:
            worker.close()

    def _predict_with_user_models(self, batch: Batch) -> dict[int, PredictionResult | JobError]:
        """Return the prediction or the error of each job of a user's model, by the job's `id`."""
        jobs_by_model: dict[tuple[str, str], list[Job]] = defaultdict(list)
        for job in batch:
            if group := self._sources[job.model_name].process_group:
                jobs_by_model[group, job.model_name].append(job)
        predictions: dict[int, PredictionResult | JobError] = {}
        # Groups that have a process go first, before another group takes it.
        for group, model_name in sorted(jobs_by_model, key=lambda key: (key[0] not in self._user_workers, key[0])):
            jobs = jobs_by_model[group, model_name]
            next_scenes = _map_next_scenes(jobs)
            for job in jobs:
                try:
                    predictions[id(job)] = self._predict(group, job, next_scenes.get(job.scene))
                except JobError as error:
                    predictions[id(job)] = error
        return predictions

    def _predict_small_scenes(self, batch: Batch) -> dict[int, PredictionResult]:
        """Return the predictions of the jobs that can share a forward pass, by the job's `id`."""
        groups: dict[tuple[int, int, int, str], list[Job]] = defaultdict(list)
        for job in batch:
            if _can_share_forward_pass(job, self._sources[job.model_name]) and self._needs_model(job):
                row = job.scene.row
                groups[row.height, row.width, row.frame_count, job.model_name].append(job)
        predictions: dict[int, PredictionResult] = {}
        for _, jobs in sorted(groups.items()):  # by shape first, so that all models use the scenes once decoded
            with suppress(JobError):  # the jobs then run one by one, so that an error fails only its own scene
                worker = self._start_scoring_worker(jobs[0])
                self._register_source(worker, jobs[0])
                worker.call(Worker.load_model, jobs[0].model_name, timeout=self._get_load_timeout(jobs[0]))
                results = worker.call(Worker.predict_batch, jobs, timeout=len(jobs) * self._get_timeout(jobs[0]))
                predictions |= zip(map(id, jobs), results, strict=True)
        return predictions

    def _predict(self, group: str, job: Job, next_scene: SceneContext | None) -> PredictionResult:
        if self._context.use_cache and (prediction := self._context.store.read_prediction(job.prediction_key)):
            return PredictionResult(prediction)
        worker = self._get_user_worker(group)
        self._register_source(worker, job)
        worker.call(Worker.load_model, job.model_name, timeout=self._get_load_timeout(job))
        return worker.call(Worker.predict, job, next_scene, timeout=self._get_timeout(job))

    def _score(
        self, job: Job, next_scene: SceneContext | None, predicted: PredictionResult | JobError | None
    ) -> JobResult:
        if isinstance(predicted, JobError):
            raise predicted
        worker = self._start_scoring_worker(job)
        if predicted is None and self._register_source(worker, job) and self._needs_model(job):
            worker.call(Worker.load_model, job.model_name, timeout=self._get_load_timeout(job))
        return worker.call(Worker.run_job, job, next_scene, predicted, timeout=self._get_timeout(job))

    def _run_clip_job(self, job: Job) -> JobResult:
        """Stream the images from the model's process to the scoring process. The timeout applies to each image."""
        scoring_worker, group = self._start_scoring_worker(job), self._sources[job.model_name].process_group
        model_worker = self._get_user_worker(group) if group else scoring_worker
        self._register_source(model_worker, job)
        if not job.prediction_file:
            model_worker.call(Worker.load_model, job.model_name, timeout=self._get_load_timeout(job))
        length, timeout, durations = job.scene.row.clip_length, self._get_timeout(job), []
        for index in range(length):
            prediction = model_worker.call(Worker.predict_clip_image, job, index, timeout=timeout)
            scoring_worker.call(Worker.spool_clip_image, index, prediction, timeout=timeout)
            durations.append(prediction.metadata.seconds or 0)
        metadata = replace(prediction.metadata, seconds=None if job.prediction_file else median(durations))
        return scoring_worker.call(Worker.score_spooled_clip, job, metadata, timeout=timeout * length)

    def _start_scoring_worker(self, job: Job) -> InProcessWorker:
        if not self._scoring_worker.is_started:  # starting does not count against the scene's timeout
            self._scoring_worker.call(Worker.confirm_start, timeout=self._get_load_timeout(job))
        return self._scoring_worker

    def _get_user_worker(self, group: str) -> InProcessWorker:
        if group not in self._user_workers:
            if len(self._user_workers) == MAX_USER_PROCESS_COUNT:
                self._user_workers.popitem()[1].close()
            self._user_workers[group] = self._create_worker()
            if self._is_closed:
                self._user_workers[group].close()
        return self._user_workers[group]

    def _register_source(self, worker: InProcessWorker, job: Job) -> bool:
        """Send the job's source to `worker` unless it has it, and return whether it was sent."""
        if job.model_name in worker.registered_names:
            return False
        worker.call(Worker.register_source, self._sources[job.model_name], timeout=self._get_load_timeout(job))
        worker.registered_names.add(job.model_name)
        return True

    def _needs_model(self, job: Job) -> bool:
        is_cached = self._context.use_cache and self._context.store.has_prediction(job.prediction_key)
        return not (job.prediction_file or is_cached)

    def _get_timeout(self, job: Job) -> float:
        return self._context.timeout or job.scene.default_timeout

    def _get_load_timeout(self, job: Job) -> float:
        return max(_MIN_LOAD_TIMEOUT_SECONDS, self._get_timeout(job))
