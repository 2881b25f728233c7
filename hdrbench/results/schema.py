"""The records of the result store. Their field names are the stored format."""

from dataclasses import dataclass, field
from typing import Any

from hdrbench.catalog.model_card import FrameRequirement, OutputScale
from hdrbench.version import __version__

FORMAT = 2


@dataclass(frozen=True, slots=True)
class PredictionMetadata:
    """How a prediction was made. Each field is copied to the `SceneResult` field of the same name."""

    seconds: float | None = None
    parameters: int | None = None
    device: str = ""
    frame_count: int | None = None
    macs_per_pixel: float | None = None


@dataclass(frozen=True, slots=True)
class SceneResult:
    """One prediction under one protocol: its values, or why there are none."""

    values: dict[str, float] = field(default_factory=dict)
    too_small: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    gain: float | None = None
    white: float | None = None
    seconds: float | None = None
    parameters: int | None = None
    device: str = ""
    version: str = __version__
    diagnostics: dict[str, float] = field(default_factory=dict)
    """The value of each diagnostic metric. A key is absent if the scene has no pixels of that kind."""
    frame_count: int | None = None
    """The number of frames that the model received; None for a prediction file."""
    macs_per_pixel: float | None = None
    """The multiply-accumulate operations per pixel; None unless the model is a network."""


@dataclass(frozen=True)
class DatasetRecord:
    """The state of a prepared dataset when it was scored."""

    name: str
    card: str
    fingerprint: str
    identity: str
    notes: list[str]
    scenes: dict[str, tuple[str, int]]
    """The group and the pixel count of each scene."""
    conditions: dict[str, list[str]] = field(default_factory=dict)
    """The scene names of each labelled capture condition."""
    is_simulated: bool = False
    """Whether hdrbench's camera simulator rendered the frames."""
    has_clips: bool = False
    """Whether each scene is a video clip. `EvaluationRecord.files` then names the middle file of each."""


@dataclass(frozen=True)
class ModelRecord:
    """The state of a model when it was scored."""

    name: str
    spec: str
    """The value of `--models` or `--predictions` that selects the model; empty for a Python object."""
    key: str
    is_folder: bool
    reload: str
    """An id that loads a user's model from any working directory; empty for built-in models."""
    note: str
    seen: list[str] | None
    """The test scenes that the model was trained on; None if its training data is unknown."""
    frames: FrameRequirement | None = None
    """The `frames` key of the model's card; None for prediction files and in format 1."""
    scale: OutputScale | None = None
    """The `scale` key of the model's card; None for prediction files and in format 1."""
    display_name: str = ""
    """The name for tables in papers; empty if it is `name`."""
    trained_on_simulator: bool = False
    """Whether hdrbench's camera simulator rendered the model's training data."""
    revision: str = ""
    """The observed dependencies of a user's code; see `results.revisions`. Empty for other models."""


@dataclass(frozen=True)
class EvaluationRecord:
    """The latest run of one model on one dataset under one protocol: a row of a leaderboard."""

    dataset: DatasetRecord
    protocol: dict[str, Any] | None
    """The fields of the `ProtocolCard`; None for scenes without a truth."""
    protocol_key: str
    model: ModelRecord
    predictions: dict[str, str]
    """The key of each scene's prediction."""
    results: dict[str, str]
    """The key of each scene's `SceneResult`."""
    files: dict[str, str]
    """The path of each scene's prediction file, for `--predictions`."""
    started: float
    format: int = FORMAT
    """The format of the file that the record was read from."""
