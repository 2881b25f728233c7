"""What a worker process does for one model on one scene: predict, score and store."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from hdrbench.data.scene import Scene
from hdrbench.evaluation.clip_jobs import ImageSpool, open_clip_frames, open_clip_truths, open_predicted_clip
from hdrbench.evaluation.jobs import Job, JobError, JobResult, RunContext, SceneContext, describe_error
from hdrbench.evaluation.prediction import Predictor
from hdrbench.evaluation.scene_loading import SceneLoader, read_verified_prediction_file
from hdrbench.evaluation.scene_scoring import SceneScorer, score_predicted_clip
from hdrbench.images import write_image
from hdrbench.images.colour import render_preview
from hdrbench.inference.model_sources import ModelSource
from hdrbench.results.schema import PredictionMetadata, SceneResult
from hdrbench.results.store import Prediction
from hdrbench.scoring.clip_scorer import ClipPair


class PredictionResult(NamedTuple):
    prediction: Prediction
    cached_bytes: int = 0


class Worker:
    """The state of one worker process. A method raises JobError if the job fails, and OSError if the store does."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._sources: dict[str, ModelSource] = {}
        self._predictor = Predictor(context)
        self._scene_loader = SceneLoader()
        self._scene_scorer: SceneScorer | None = None
        self._spool: ImageSpool | None = None
        self._predict_clip_image: Callable[[int], Prediction]

    def confirm_start(self) -> None:
        """Do nothing. The call returns once the process has imported hdrbench."""

    def register_source(self, source: ModelSource) -> None:
        """Receive a source once, so that jobs can refer to it by name."""
        self._sources[source.name] = source

    def load_model(self, model_name: str) -> None:
        self._predictor.load_model(self._sources[model_name])

    def predict(self, job: Job, next_scene: SceneContext | None) -> PredictionResult:
        """Read the job's prediction from its file or from the cache, or else compute and cache it."""
        if job.prediction_file:
            with _convert_to_job_error():
                image = read_verified_prediction_file(job.prediction_file, job.prediction_key, job.scene)
            return PredictionResult(Prediction(image, PredictionMetadata()))
        store = self._context.store
        if self._context.use_cache and (prediction := store.read_prediction(job.prediction_key)):
            return PredictionResult(prediction)
        prediction = self._predictor.predict(self._sources[job.model_name], self._load_scene(job.scene, next_scene))
        return PredictionResult(prediction, self._cache_prediction(job, prediction))

    def predict_batch(self, jobs: list[Job]) -> list[PredictionResult]:
        """Compute and cache the predictions of one model for scenes of one shape."""
        with _convert_to_job_error():
            scenes = self._scene_loader.load_batch([job.scene for job in jobs])
        predictions = self._predictor.predict_batch(self._sources[jobs[0].model_name], scenes)
        return [
            PredictionResult(prediction, self._cache_prediction(job, prediction))
            for job, prediction in zip(jobs, predictions, strict=True)
        ]

    def run_job(self, job: Job, next_scene: SceneContext | None, predicted: PredictionResult | None) -> JobResult:
        """Score and store the job's prediction, which is `predicted` if it has been made already."""
        prediction, cached_bytes = predicted or self.predict(job, next_scene)
        if job.export_path:
            write_image(job.export_path, prediction.image, mark_generated=True)
            write_image(job.export_path.with_suffix(".jpg"), render_preview(prediction.image), mark_generated=True)
        scene = self._load_scene(job.scene, next_scene)
        if self._scene_scorer is None or self._scene_scorer.scene is not scene:
            self._scene_scorer = SceneScorer(scene, self._context.device)
        results = {key: self._scene_scorer.score(prediction, protocol) for key, protocol in job.protocols.items()}
        return self._store_results(job, results, cached_bytes)

    def predict_clip_image(self, job: Job, index: int) -> Prediction:
        """Predict or read the image `index` of a clip. Calls must come in order, and index 0 starts a clip."""
        if index == 0:
            self._predict_clip_image = self._start_clip(job)
        return self._predict_clip_image(index)

    def spool_clip_image(self, index: int, prediction: Prediction) -> None:
        """Keep the prediction of the image `index` for `score_spooled_clip`. Index 0 starts a clip."""
        if index == 0:
            if self._spool:
                self._spool.close()
            self._spool = ImageSpool(self._context.store.root, prediction.image.shape)
        assert self._spool is not None
        self._spool.append(prediction.image)

    def score_spooled_clip(self, job: Job, metadata: PredictionMetadata) -> JobResult:
        """Score and store the clip. Only its middle image is cached, for the viewer."""
        assert self._spool is not None
        row, device = job.scene.row, self._context.device
        with closing(self._spool) as spool:
            with _convert_to_job_error():
                clip = ClipPair(spool.read, open_clip_truths(job.scene), row.clip_length, row.frame_rate)
            middle_prediction = Prediction(spool.read(row.clip_length // 2), metadata)
            cached_bytes = 0 if job.prediction_file else self._cache_prediction(job, middle_prediction)
            results = {
                key: score_predicted_clip(clip, metadata, protocol, device)
                for key, protocol in job.protocols.items()
                if protocol
            }
        return self._store_results(job, results, cached_bytes)

    def _start_clip(self, job: Job) -> Callable[[int], Prediction]:
        with _convert_to_job_error():
            file = job.prediction_file
            read_image = open_predicted_clip(file.parent, job) if file else open_clip_frames(job.scene)
        predict = None if file else self._predictor.start_clip(self._sources[job.model_name])

        def predict_image(index: int) -> Prediction:
            with _convert_to_job_error():
                image = read_image(index)
            return predict(image) if predict else Prediction(image, PredictionMetadata())

        return predict_image

    def _cache_prediction(self, job: Job, prediction: Prediction) -> int:
        fits_in_cache = prediction.image.nbytes < self._context.cache_limit_bytes
        return self._context.store.write_prediction(job.prediction_key, prediction) if fits_in_cache else 0

    def _store_results(self, job: Job, results: dict[str, SceneResult], cached_bytes: int) -> JobResult:
        for key, result in results.items():
            self._context.store.write_result(key, result)
        return JobResult(job, results, cached_bytes)

    def _load_scene(self, scene: SceneContext, next_scene: SceneContext | None) -> Scene:
        # On the CPU, decoding ahead would only take a core from the model and distort its timing.
        with _convert_to_job_error():
            return self._scene_loader.load(scene, None if self._context.device == "cpu" else next_scene)


@contextmanager
def _convert_to_job_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise JobError(describe_error(error)) from None
