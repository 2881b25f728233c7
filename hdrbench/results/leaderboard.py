"""Leaderboards: stored results grouped by dataset and protocol, with means, ranks and statistics."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.inference.model_selection import REFERENCE_MODEL_ID
from hdrbench.results import statistics
from hdrbench.results.schema import EvaluationRecord, SceneResult
from hdrbench.scoring.metric_registry import METRICS


def get_score(result: SceneResult, key: str) -> float | None:
    """Return the value of a protocol metric or of a diagnostic, or None if the scene has none."""
    return result.values.get(key, result.diagnostics.get(key))


@dataclass
class LeaderboardRow:
    """One model on a leaderboard. It has means and a rank only if `status` is empty.

    `results` maps scene names to results; the other dictionaries map metric keys to statistics.
    """

    entry: EvaluationRecord
    results: dict[str, SceneResult]
    is_stale: bool = False
    rank: int | None = None
    means: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    p_values: dict[str, float] = field(default_factory=dict)
    exact_scenes: dict[str, None] = field(default_factory=dict)
    """The ordered set of the scenes on which some score is infinite."""

    @property
    def name(self) -> str:
        return self.entry.model.name

    @cached_property
    def failures(self) -> dict[str, str]:
        """The reason for each scene that has no score."""
        missing = SceneResult(failure="no prediction file" if self.entry.model.is_folder else "not run yet")
        reasons = {scene: self.results.get(scene, missing).failure for scene in self.entry.dataset.scenes}
        return {scene: reason for scene, reason in reasons.items() if reason}

    @property
    def scored_count(self) -> int:
        return len(self.entry.dataset.scenes) - len(self.failures)

    @property
    def status(self) -> str:
        """The reason why the row is not ranked; empty if it is."""
        scene_count, training_scenes = len(self.entry.dataset.scenes), self.entry.model.seen
        if self.is_stale:
            return "changed since it was scored; run it again"
        if self.failures:
            return f"{self.scored_count} of {scene_count} scenes"
        return f"trained on {len(training_scenes)} of the {scene_count} scenes" if training_scenes else ""

    @property
    def overlap(self) -> str:
        """Whether the model was trained on any of the scenes: "yes", "none" or "unknown"."""
        training_scenes = self.entry.model.seen
        if training_scenes is None:
            return "unknown"
        return "yes" if training_scenes else "none"

    @property
    def shares_simulator(self) -> bool:
        """Whether one camera simulator rendered both the model's training data and the dataset."""
        return self.entry.model.trained_on_simulator and self.entry.dataset.is_simulated

    @cached_property
    def seconds_per_megapixel(self) -> float | None:
        """The median over scenes, which is insensitive to the warm-up of the first call."""
        rates = [
            result.seconds / pixel_count * 1e6
            for scene, (_, pixel_count) in self.entry.dataset.scenes.items()
            if (result := self.results.get(scene)) and result.seconds is not None
        ]
        return float(np.median(rates)) if rates else None

    @cached_property
    def macs_per_pixel(self) -> float | None:
        """The median over scenes of the multiply-accumulate operations per pixel."""
        counts = [result.macs_per_pixel for result in self.results.values() if result.macs_per_pixel is not None]
        return float(np.median(counts)) if counts else None

    @cached_property
    def frame_count(self) -> int | None:
        """The largest number of frames that the model used for a scene; None for prediction files."""
        declared = self.entry.model.frames
        counts = filter(None, map(self.get_used_frame_count, self.results.values()))
        return max(counts, default=declared if isinstance(declared, int) else None)

    def get_used_frame_count(self, result: SceneResult) -> int | None:
        """Return the number of frames used for one scene. `input` receives a whole bracket but reads one frame."""
        return 1 if self.name == REFERENCE_MODEL_ID else result.frame_count

    @property
    def parameters(self) -> int | None:
        return next((result.parameters for result in self.results.values() if result.parameters is not None), None)


@dataclass
class Leaderboard:
    """One dataset under one protocol. Construction ranks and sorts the rows.

    Attributes:
        protocol: None for the scenes of the dataset that have no truth.
        rows: At least one row; all are of the same dataset.
        condition: Restricts the statistics to the scenes of this capture condition, unless it is empty.
        reference_name: The model that the others are tested against. By default it is the best of each column.
    """

    protocol: ProtocolCard | None
    rows: list[LeaderboardRow]
    condition: str = ""
    reference_name: str | None = None

    def __post_init__(self) -> None:
        self.rows = [LeaderboardRow(row.entry, row.results, row.is_stale) for row in self.rows]
        if self.reference_name not in {row.name for row in self.ranked_rows}:
            self.reference_name = None
        for key in self.score_keys:
            self._compute_statistics(key)
        if self.ranking_key:
            sign = METRICS[self.ranking_key].sign
            merits = [sign * row.means[self.ranking_key] for row in self.ranked_rows]
            for row, merit in zip(self.ranked_rows, merits, strict=True):
                row.rank = 1 + sum(other > merit for other in merits)
        self.rows.sort(key=lambda row: (row.rank or math.inf, row.name))

    @property
    def entry(self) -> EvaluationRecord:
        return self.rows[0].entry

    @property
    def dataset(self) -> str:
        return self.entry.dataset.name

    @cached_property
    def scenes(self) -> list[str]:
        dataset = self.entry.dataset
        if not self.condition:
            return list(dataset.scenes)
        return [scene for scene in dataset.conditions[self.condition] if scene in dataset.scenes]

    @property
    def ranked_rows(self) -> list[LeaderboardRow]:
        return [row for row in self.rows if not row.status]

    @property
    def metrics(self) -> list[str]:
        """The keys of the protocol's metrics."""
        return self.protocol.metrics if self.protocol else []

    @cached_property
    def diagnostics(self) -> list[str]:
        """The keys of the scores that some scene has in addition to the protocol's metrics."""
        results = (row.results[scene] for row in self.rows for scene in self.scenes if scene in row.results)
        keys = {key for result in results for key in (*result.values, *result.diagnostics)}
        return [key for key in METRICS if key in keys and key not in self.metrics]

    @property
    def score_keys(self) -> list[str]:
        return [*self.metrics, *self.diagnostics]

    @property
    def ranking_key(self) -> str | None:
        """The first of the protocol's metrics that has a mean."""
        return next((key for key in self.metrics if key not in self.too_small), None)

    @cached_property
    def too_small(self) -> dict[str, str]:
        """The metrics that some scene is too small for, with the reason. They have no mean, which would omit it."""
        return {
            key: f"{scene}: {reason}"
            for row in self.rows
            for scene, result in row.results.items()
            for key, reason in result.too_small.items()
        }

    @cached_property
    def averaged_scenes(self) -> dict[str, list[str]]:
        """The scenes in the means of each score. A diagnostic omits the scenes that have no pixels of its kind."""
        scenes = {key: [] if key in self.too_small else self.scenes for key in self.metrics}
        rows = self.ranked_rows
        for key in self.diagnostics:
            scenes[key] = [
                scene for scene in self.scenes if any(get_score(row.results[scene], key) is not None for row in rows)
            ]
        return scenes

    @cached_property
    def condition_boards(self) -> list[Leaderboard]:
        """A leaderboard for each capture condition that has scenes."""
        dataset = self.entry.dataset
        if self.condition or not self.protocol:
            return []
        labels = [label for label, scenes in dataset.conditions.items() if dataset.scenes.keys() & scenes]
        return [replace(self, condition=label) for label in labels]

    def get_groups(self, scenes: Iterable[str]) -> list[str]:
        """Return the source group of each scene."""
        dataset = self.entry.dataset
        return [dataset.scenes[scene][0] for scene in scenes]

    def find_best_row(self, key: str) -> LeaderboardRow | None:
        """Return the row with the best mean of a score, or None if no row has a mean."""
        rows = (row for row in self.rows if key in row.means)
        return max(rows, key=lambda row: METRICS[key].sign * row.means[key], default=None)

    def _compute_statistics(self, key: str) -> None:
        scenes = self.averaged_scenes[key]
        # A row that lacks a diagnostic on one of these scenes has no mean, since that would not be comparable.
        columns = [(row, [get_score(row.results[scene], key) for scene in scenes]) for row in self.ranked_rows]
        columns = [(row, scores) for row, scores in columns if None not in scores]
        if not (scenes and columns):
            return
        rows = [row for row, _ in columns]
        values = np.array([scores for _, scores in columns], float).T
        for scene_index, row_index in np.argwhere(np.isposinf(values)):
            rows[row_index].exact_scenes[scenes[scene_index]] = None
        values, groups = _replace_infinite_scores(values), self.get_groups(scenes)
        means = values.mean(axis=0)
        intervals = statistics.compute_intervals(values, groups, METRICS[key].value_range)
        p_values = np.full(len(rows), np.nan)
        names = [row.name for row in rows]
        if self.reference_name is None:
            p_values = statistics.compute_p_values(values, groups, int(np.argmax(METRICS[key].sign * means)))
        elif self.reference_name in names:
            reference_index = names.index(self.reference_name)
            p_values = statistics.compute_p_values(values, groups, reference_index, is_reference_selected=False)
        for row, mean, (low, high), p_value in zip(rows, means, intervals.tolist(), p_values, strict=True):
            row.means[key] = float(mean)
            if not math.isnan(low):
                row.intervals[key] = low, high
            if not math.isnan(p_value):
                row.p_values[key] = float(p_value)


def _replace_infinite_scores(values: statistics.Array) -> statistics.Array:
    """Make the exact scenes of `values` (scenes, models) finite, so that they do not hide a model's other scenes.

    Each becomes the best finite score of its scene or of its model. A model that is exact on all stays infinite.
    """
    is_exact = np.isposinf(values)
    finite = np.where(is_exact, -np.inf, values)
    replacements = np.maximum(finite.max(axis=1, keepdims=True), finite.max(axis=0, keepdims=True))
    return np.where(is_exact & ~is_exact.all(axis=0), replacements, values)


def build_leaderboards(
    entries: Iterable[EvaluationRecord],
    get_result: Callable[[str], SceneResult | None],
    is_stale: Callable[[EvaluationRecord], bool] = lambda _: False,
) -> list[Leaderboard]:
    """Build a leaderboard for each dataset and protocol name.

    Args:
        entries: The evaluations. Those whose data or protocol settings differ from the latest one's are omitted.
        get_result: Returns the result that is stored under a key, or None.
        is_stale: Whether a model's files have changed since it was scored.

    Returns:
        The leaderboards by dataset name. Within a dataset, `standard` is first and the scenes without a truth last.
    """
    entries_by_board: dict[tuple[str, bool, bool, str], list[EvaluationRecord]] = defaultdict(list)
    for entry in entries:
        protocol_name = entry.protocol["name"] if entry.protocol else ""
        sort_key = entry.dataset.name, not entry.protocol, protocol_name != "standard", protocol_name
        entries_by_board[sort_key].append(entry)
    boards = []
    for _, board_entries in sorted(entries_by_board.items()):
        latest = max(board_entries, key=lambda entry: entry.started)
        rows = []
        for entry in sorted(board_entries, key=lambda entry: entry.model.name):
            if (entry.dataset.fingerprint, entry.protocol_key) == (latest.dataset.fingerprint, latest.protocol_key):
                results = {scene: result for scene, key in entry.results.items() if (result := get_result(key))}
                # An older record of the same data may lack its conditions.
                rows.append(LeaderboardRow(replace(entry, dataset=latest.dataset), results, is_stale(entry)))
        boards.append(Leaderboard(ProtocolCard.model_validate(latest.protocol) if latest.protocol else None, rows))
    return boards
