"""The baseline file of the regression gate: JSON with one line per scene, to keep under version control."""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from hdrbench.catalog.cards import OMIT_IF_FALSY, PositiveFloat, Record
from hdrbench.catalog.registry import validate_record
from hdrbench.errors import InputError
from hdrbench.files import format_json, read_text, write_file
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.scoring.metric_registry import METRICS, get_metric

FORMAT = 2
"""Format 2 adds `Baseline.datasets` and `BaselineRow.gains`. Format 1 is read as a file without them."""

_MAX_FILE_BYTES = 2**30
_GAIN_SIGNIFICANT_DIGITS = 4


class RowKey(NamedTuple):
    dataset: str
    protocol: str
    model: str


class BaselineRow(Record):
    """The scores of one model on one dataset under one protocol."""

    model_config = ConfigDict(allow_inf_nan=True)

    dataset: str
    protocol: str
    model: str
    run_as: tuple[Literal["models", "predictions"], str]
    """The option and the value that select the model."""
    chosen_protocol: str | None = None
    """The value of `--protocol` when the row was recorded."""
    data: str
    """The identity of the dataset."""
    settings: str
    """The key of the protocol."""
    metrics: list[str]
    scenes: dict[str, list[float]]
    """For each scene, a value per metric."""
    gains: Annotated[dict[str, PositiveFloat], OMIT_IF_FALSY] = {}
    """The gain that the protocol fitted to each scene, if the model declares the shortest frame's scale."""

    @property
    def key(self) -> RowKey:
        return RowKey(self.dataset, self.protocol, self.model)

    @model_validator(mode="after")
    def _validate_scores(self) -> Self:
        for metric in self.metrics:
            get_metric(metric)
        is_complete = all(len(values) == len(self.metrics) for values in self.scenes.values())
        has_nan = any(math.isnan(value) for values in self.scenes.values() for value in values)
        if not self.scenes or not is_complete or has_nan:
            raise ValueError("each scene needs a number for each metric")
        return self


class DatasetRecipe(Record):
    """The arguments of `prepare` that build a recorded dataset."""

    card: str
    sources: list[str] = []
    """The values of `--from`, relative to the working directory."""
    options: dict[str, Any] = {}
    """The fields of `Preparation` that differ from the card's."""


class Baseline(Record):
    format: Annotated[int, Field(ge=1, le=FORMAT)] = FORMAT
    datasets: dict[str, DatasetRecipe] = {}
    rows: list[BaselineRow]


def read_baseline(path: Path) -> Baseline:
    """Read a baseline of any format up to `FORMAT`. Raises InputError for any other file."""
    text = read_text(path, _MAX_FILE_BYTES)
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a baseline file: {error}") from None
    if isinstance(values, dict) and isinstance(values.get("format"), int) and values["format"] > FORMAT:
        raise InputError(f"{path} has format {values['format']}, from a newer hdrbench; upgrade to open it")
    return validate_record(Baseline, values, f"{path}: not a baseline file")


def write_baseline(path: Path, rows: list[BaselineRow], datasets: dict[str, DatasetRecipe]) -> None:
    baseline = Baseline(datasets=dict(sorted(datasets.items())), rows=sorted(rows, key=lambda row: row.key))
    write_file(path, format_json(baseline.model_dump(exclude_none=True)) + "\n")


def build_baseline_rows(leaderboard: Leaderboard, chosen_protocol: str | None = None) -> list[BaselineRow]:
    """Convert the rows of `leaderboard` that have a score for every scene."""
    if leaderboard.protocol is None:
        return []
    metrics = [metric for metric in leaderboard.protocol.metrics if metric not in leaderboard.too_small]
    if leaderboard.entry.dataset.has_clips:
        metrics.append("flicker")
    fits_gain = leaderboard.protocol.align == "gain"
    return [
        BaselineRow(
            dataset=leaderboard.dataset,
            protocol=leaderboard.protocol.name,
            model=row.name,
            run_as=("predictions" if row.entry.model.is_folder else "models", row.entry.model.spec),
            chosen_protocol=chosen_protocol,
            data=row.entry.dataset.identity,
            settings=row.entry.protocol_key,
            metrics=metrics,
            scenes={scene: _round_scores(row.results[scene].values, metrics) for scene in leaderboard.scenes},
            gains=_round_gains(row) if fits_gain and row.entry.model.scale == "shortest" else {},
        )
        for row in leaderboard.rows
        if not row.failures
    ]


def _round_scores(values: dict[str, float], metrics: list[str]) -> list[float]:
    return [round(values[metric], METRICS[metric].decimals + 1) for metric in metrics]


def _round_gains(row: LeaderboardRow) -> dict[str, float]:
    gains = {scene: result.gain for scene, result in row.results.items()}
    return {scene: float(f"{gain:.{_GAIN_SIGNIFICANT_DIGITS}g}") for scene, gain in gains.items() if gain}
