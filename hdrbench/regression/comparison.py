"""Comparing current scores with recorded ones, or with a rival's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from hdrbench.console import format_names
from hdrbench.regression.baseline import BaselineRow, RowKey, build_baseline_rows
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.scoring.metric_registry import METRICS

# One scene is noisier than a mean. With the default of 0.03 dB, this still detects a loss of 0.1 dB in one scene.
SCENE_TOLERANCE_FACTOR = 3
GAIN_TOLERANCE_STOPS = 0.1


@dataclass(frozen=True)
class CheckResult:
    """One check of the gate."""

    dataset: str
    protocol: str
    model: str
    subject: str
    failure: str = ""
    """Why the check failed; empty if it passed."""
    change: str = ""
    """The compared means."""


@dataclass(frozen=True)
class Tolerances:
    """The losses that pass, by metric, where they differ from the defaults of `MetricSpec`."""

    mean: Mapping[str, float] = field(default_factory=dict)
    scene: Mapping[str, float] = field(default_factory=dict)

    def get_mean_tolerance(self, metric: str) -> float:
        return self.mean.get(metric, METRICS[metric].tolerance)

    def get_scene_tolerance(self, metric: str) -> float:
        return self.scene.get(metric, SCENE_TOLERANCE_FACTOR * self.get_mean_tolerance(metric))


def compare_leaderboards(
    leaderboards: Sequence[Leaderboard], expected_rows: Sequence[BaselineRow], tolerances: Tolerances, rival: str | None
) -> list[CheckResult]:
    """Check every row of `leaderboards`, and that each of `expected_rows` other than the rival's is among them."""
    recorded = {row.key: row for row in expected_rows}
    current = {row.key: row for leaderboard in leaderboards for row in build_baseline_rows(leaderboard)}
    results: list[CheckResult] = []
    checked_keys: set[RowKey] = set()
    for leaderboard in leaderboards:
        for row in leaderboard.rows:
            key = RowKey(
                leaderboard.dataset, leaderboard.protocol.name if leaderboard.protocol else "no truth", row.name
            )
            if key in checked_keys:
                continue
            checked_keys.add(key)
            is_implicit_input = row.name == "input" and len(leaderboard.rows) > 1
            if row.failures:
                scenes = format_names(f"{scene} ({reason})" for scene, reason in row.failures.items())
                results.append(CheckResult(*key, "scenes", f"{row.status} scored; failed or missing: {scenes}"))
            elif key in recorded:
                results += _compare_rows(current[key], recorded[key], tolerances)
            elif leaderboard.protocol and rival is None and not is_implicit_input:
                failure = "not in the baseline; record it with --update, or name a --rival"
                results.append(CheckResult(*key, "baseline", failure))
            if rival and row.name not in (rival, "input") and key in current:
                rival_key = key._replace(model=rival)
                rival_row = current.get(rival_key) or recorded.get(rival_key)
                results += _compare_with_rival(row, current[key], rival, rival_row, tolerances)
    unscored_keys = [key for key in recorded if key not in checked_keys and key.model != rival]
    return results + [
        CheckResult(*key, "scenes", "in the baseline, but not scored in this run") for key in unscored_keys
    ]


def _compare_with_rival(
    row: LeaderboardRow, scores: BaselineRow, rival: str, rival_scores: BaselineRow | None, tolerances: Tolerances
) -> list[CheckResult]:
    if row.entry.model.seen:
        return [CheckResult(*scores.key, f"against {rival}", row.status)]
    if rival_scores is None:
        return [CheckResult(*scores.key, f"against {rival}", f"{rival} has no scores here")]
    return list(_compare_rows(scores, rival_scores, tolerances))


def _compare_rows(current: BaselineRow, reference: BaselineRow, tolerances: Tolerances) -> Iterator[CheckResult]:
    """`reference` is the same model's recorded row, or a rival's."""
    is_rival = current.model != reference.model
    prefix = f"not comparable with {reference.model if is_rival else 'the baseline'}"
    if current.data != reference.data or current.scenes.keys() != reference.scenes.keys():
        yield CheckResult(*current.key, "dataset", f"{prefix}: the dataset has changed")
    elif (current.settings, current.metrics) != (reference.settings, reference.metrics):
        yield CheckResult(*current.key, "protocol", f"{prefix}: the protocol has changed")
    else:
        for metric in current.metrics:
            yield _compare_metric(current, reference, metric, tolerances)
        if current.gains and reference.gains and not is_rival:
            yield _compare_gains(current, reference)


def _compare_metric(current: BaselineRow, reference: BaselineRow, metric: str, tolerances: Tolerances) -> CheckResult:
    spec, index, is_rival = METRICS[metric], current.metrics.index(metric), current.model != reference.model
    pairs = {scene: (reference.scenes[scene][index], values[index]) for scene, values in current.scenes.items()}
    # An infinite PSNR would outweigh any loss in the other scenes, so the means leave it out.
    exact_scenes = [scene for scene, (_, new) in pairs.items() if math.isinf(new)]
    pairs = {scene: pair for scene, pair in pairs.items() if not math.isinf(pair[1])} or pairs
    losses = {scene: 0 if old == new else spec.sign * (old - new) for scene, (old, new) in pairs.items()}
    mean_loss = fmean(losses.values())

    def format_change(old: float, new: float) -> str:
        return f"{spec.format_value(old)} to {spec.format_value(new)}"

    def format_scenes(min_loss: float) -> str:
        scenes = sorted((scene for scene in losses if losses[scene] > min_loss), key=losses.__getitem__, reverse=True)
        return format_names(f"{scene} ({format_change(*pairs[scene])})" for scene in scenes)

    change = format_change(*(fmean(values) for values in zip(*pairs.values(), strict=True)))
    if 0 < len(exact_scenes) < len(current.scenes):
        change += f" without {format_names(exact_scenes)}, where the prediction equals the truth"
    reference_name = reference.model if is_rival else "the baseline"
    mean_tolerance, scene_tolerance = tolerances.get_mean_tolerance(metric), tolerances.get_scene_tolerance(metric)
    failure = ""
    if mean_loss > mean_tolerance:
        failure = f"worse than {reference_name}: the mean went from {change}; scenes: {format_scenes(0)}"
    elif not is_rival and max(losses.values()) > scene_tolerance:
        failure = f"worse than {reference_name} by more than {scene_tolerance:.3g} in {format_scenes(scene_tolerance)}"
    elif current.model == "input" and -mean_loss > mean_tolerance:
        # `input` cannot improve, so a rise means that the same sources and settings gave other pixels.
        failure = f"not comparable with {reference_name}: the dataset's pixels have changed"
    return CheckResult(*current.key, f"{metric} against {reference_name}" if is_rival else metric, failure, change)


def _compare_gains(current: BaselineRow, reference: BaselineRow) -> CheckResult:
    """A protocol that fits a gain hides a change of scale from every metric."""
    scales = {scene: reference.gains[scene] / gain for scene, gain in current.gains.items() if scene in reference.gains}
    moved = [
        f"{scene} (x{scale:.4g})" for scene, scale in scales.items() if abs(math.log2(scale)) > GAIN_TOLERANCE_STOPS
    ]
    failure = f"it declares the shortest frame's scale, but its output's scale changed in {format_names(moved)}"
    return CheckResult(*current.key, "scale", failure if moved else "")
