"""Keeping the cached predictions of a run within their size limit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hdrbench.evaluation.planning import PlannedEvaluation
from hdrbench.results.notable_scenes import select_notable_scenes
from hdrbench.results.schema import SceneResult
from hdrbench.results.store import ResultStore

_EVICTION_THRESHOLD = 0.9  # of the limit; running jobs still write predictions
_EVICTION_TARGET = 0.7


class PredictionCacheManager:
    """Evicts predictions as a run adds them. Those that the viewer will show are evicted last.

    Args:
        store: Holds the predictions.
        limit_bytes: What they may take.
        evaluations: The rows of the run.
        results: The results that are already known, by key.
    """

    def __init__(
        self,
        store: ResultStore,
        limit_bytes: float,
        evaluations: Sequence[PlannedEvaluation],
        results: Mapping[str, SceneResult],
    ) -> None:
        self._store, self._limit_bytes, self._evaluations = store, limit_bytes, evaluations
        self._previously_pinned_keys = store.read_pinned_keys()
        self._used_bytes = store.evict_predictions(limit_bytes, self._previously_pinned_keys)
        # For each evaluation, its notable scenes at the last eviction and all scenes that were scored since.
        self._candidates: list[dict[str, SceneResult]] = [{} for _ in evaluations]
        self._scenes_by_key: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for index, evaluation in enumerate(evaluations):
            for scene, key in evaluation.record.results.items():
                self._scenes_by_key[key].append((index, scene))
        self.add_results(results, cached_bytes=0)

    def add_results(self, results: Mapping[str, SceneResult], cached_bytes: int) -> None:
        """Take note of new results, whose prediction added `cached_bytes` to the cache."""
        for key, result in results.items():
            for index, scene in self._scenes_by_key[key]:
                self._candidates[index][scene] = result
        self._used_bytes += cached_bytes
        if cached_bytes and self._used_bytes > _EVICTION_THRESHOLD * self._limit_bytes:
            pinned_keys = self._previously_pinned_keys.union(*self._select_pinned_keys().values())
            self._used_bytes = self._store.evict_predictions(_EVICTION_TARGET * self._limit_bytes, pinned_keys)

    def close(self) -> None:
        """Store the pinned keys for later runs."""
        for dataset_name, keys in self._select_pinned_keys().items():
            self._store.write_pinned_keys(dataset_name, keys)

    def _select_pinned_keys(self) -> dict[str, set[str]]:
        """Return for each dataset every model's predictions of the scenes that are some model's best or worst."""
        notable_scenes: dict[str, set[str]] = defaultdict(set)
        for index, evaluation in enumerate(self._evaluations):
            candidates = self._candidates[index]
            selected_scenes = select_notable_scenes(candidates, evaluation.protocol)
            self._candidates[index] = {scene: candidates[scene] for scene in selected_scenes}
            notable_scenes[evaluation.dataset.name].update(selected_scenes)
        keys: dict[str, set[str]] = defaultdict(set)
        for evaluation in self._evaluations:
            name, predictions = evaluation.dataset.name, evaluation.record.predictions
            keys[name].update(predictions[scene] for scene in notable_scenes[name] if scene in predictions)
        return keys
