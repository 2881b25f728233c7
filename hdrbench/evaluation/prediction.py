"""Loading models and predicting with them, in a worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hdrbench.data.scene import Scene
from hdrbench.errors import InputError
from hdrbench.evaluation.jobs import JobError, RunContext, describe_error
from hdrbench.files import compute_digest
from hdrbench.images.types import Image
from hdrbench.inference.cache_keys import compute_weights_digest, list_checkpoint_files
from hdrbench.inference.dependency_observer import DependencyObserver
from hdrbench.inference.model import Model
from hdrbench.inference.model_sources import ModelSource
from hdrbench.inference.user_code import measure_inference_time
from hdrbench.results.schema import PredictionMetadata
from hdrbench.results.store import Prediction
from hdrbench.video.predictor import start_clip

MAX_RESIDENT_PARAMETERS = 64 * 10**6  # 256 MB in float32, beside the model in use


class Predictor:
    """Loads models on demand, and keeps as many in memory as `MAX_RESIDENT_PARAMETERS` allows."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._models: dict[str, Model] = {}
        self._operation_counts: dict[str, float | None] = {}
        self._load_errors: dict[str, JobError] = {}
        self._observer: DependencyObserver | None = None
        self._stored_dependency_counts: dict[str, int] = {}

    def load_model(self, source: ModelSource) -> Model:
        """Return the model of `source`. Raises JobError if it cannot be loaded, which is attempted only once."""
        if source.key in self._load_errors:
            raise self._load_errors[source.key].with_traceback(None)
        if source.key not in self._models:
            self._evict_models(source)
            try:
                with self._call_model(source, is_loading=True):
                    model = source.load(self._context.device)
            except JobError as error:
                self._load_errors[source.key] = error
                raise
            self._models[source.key] = model
            if source.key not in self._operation_counts:
                self._operation_counts[source.key] = self._count_operations(source, model)
        return self._models[source.key]

    def predict(self, source: ModelSource, scene: Scene) -> Prediction:
        """Run the model of `source` on `scene`. Raises JobError for whatever the model raises."""
        model = self.load_model(source)
        frame_count = len(model.select_frame_indices(scene.times))
        return self._time_predictions(source, lambda: [model.predict(scene.frames, scene.times)], frame_count)[0]

    def predict_batch(self, source: ModelSource, scenes: Sequence[Scene]) -> list[Prediction]:
        """Run the model on `scenes` of one shape at once. Each gets an equal share of the time. Raises JobError."""
        model, brackets = self.load_model(source), [(scene.frames, scene.times) for scene in scenes]
        frame_count = len(model.select_frame_indices(scenes[0].times))
        return self._time_predictions(source, lambda: model.predict_batch(brackets), frame_count)

    def start_clip(self, source: ModelSource) -> Callable[[Image], Prediction]:
        """Return a function that predicts the frames (H, W, 3) of one clip in order. Both raise as `predict` does."""
        model = self.load_model(source)
        with self._call_model(source, is_loading=False):
            predict_frame = start_clip(model)
        return lambda frame: self._time_predictions(source, lambda: [predict_frame(frame)], frame_count=1)[0]

    def _time_predictions(
        self, source: ModelSource, predict: Callable[[], list[Image]], frame_count: int
    ) -> list[Prediction]:
        with self._call_model(source, is_loading=False), measure_inference_time() as timer:
            images = predict()
        metadata = PredictionMetadata(
            seconds=timer.seconds / len(images),
            parameters=self._models[source.key].parameters,
            device=self._context.device,
            frame_count=frame_count,
            macs_per_pixel=self._operation_counts.get(source.key),
        )
        return [Prediction(image, metadata) for image in images]

    def _count_operations(self, source: ModelSource, model: Model) -> float | None:
        """Return the multiply-accumulates per pixel. Counting takes seconds, so the result is stored."""
        store, key = self._context.store, compute_digest(source.key, self._context.revisions.get(source.key))
        if self._context.use_cache and (count := store.read_operation_count(key)):
            return count
        with self._call_model(source, is_loading=False):
            count = model.count_macs_per_pixel()
        if count:
            store.write_operation_count(key, count)
        return count

    def _evict_models(self, next_source: ModelSource) -> None:
        if next_source.process_group:  # the size of a user's model is unknown
            self._models.clear()
        # Every scene uses the models in the same order, so the latest is the one that is needed last.
        while sum(model.parameters or 0 for model in self._models.values()) > MAX_RESIDENT_PARAMETERS:
            self._models.popitem()

    @contextmanager
    def _call_model(self, source: ModelSource, *, is_loading: bool) -> Iterator[None]:
        """Around a call of the model: store what it depended on, and turn its exception into a JobError."""
        observer = self._get_observer(source)
        try:
            if observer:
                with observer.observe(source.named_paths if is_loading else ()):
                    yield
            else:
                yield
        except (Exception, SystemExit) as error:
            raise JobError(describe_error(error), is_loading and type(error) is InputError) from None
        finally:
            if observer:
                self._store_new_dependencies(source, observer)
        may_have_read_weights = is_loading or (observer and observer.has_used_ignored_file)
        if may_have_read_weights and compute_weights_digest(source.weights) != source.weights_digest:
            raise JobError(f"{source.weights} has changed since the run started; run again")

    def _get_observer(self, source: ModelSource) -> DependencyObserver | None:
        if source.process_group is None:
            return None
        self._observer = self._observer or DependencyObserver(source.installed_code_prefix)
        if source.key not in self._stored_dependency_counts:
            self._stored_dependency_counts[source.key] = 0
            # Weights are in the model's key. As dependencies they would pass to later checkpoints in this process.
            self._observer.ignored_files.update(path.resolve() for path in list_checkpoint_files(source.weights))
        return self._observer

    def _store_new_dependencies(self, source: ModelSource, observer: DependencyObserver) -> None:
        if dependencies := observer.dependencies[self._stored_dependency_counts[source.key] :]:
            self._context.store.append_dependencies(source.key, self._context.revisions[source.key], dependencies)
            self._stored_dependency_counts[source.key] = len(observer.dependencies)
