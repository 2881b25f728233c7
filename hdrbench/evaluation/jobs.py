"""The units of work that a run hands to its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.data.dataset import ManifestRow
from hdrbench.errors import InputError
from hdrbench.inference.model import PredictionError
from hdrbench.results.schema import SceneResult
from hdrbench.results.store import ResultStore

OUT_OF_MEMORY_ADVICE = "to need less, run it in tiles, as in --models ID:tile=256, or with fewer --jobs"
_BASE_TIMEOUT_SECONDS = 300
_TIMEOUT_SECONDS_PER_MEGAPIXEL = 600
_MAX_REASON_LENGTH = 400


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What all jobs of one run share."""

    run_id: str
    store: ResultStore
    device: str
    use_cache: bool
    cache_limit_bytes: float
    timeout: float | None
    revisions: Mapping[str, str]
    """The revision of each model that runs a user's code, by the model's key."""
    working_directory: Path
    search_path: list[str]
    """The caller's `sys.path`."""

    @property
    def should_batch_scenes(self) -> bool:
        """Whether small scenes share forward passes. One alone would leave most of a GPU idle."""
        return self.device != "cpu"


@dataclass(frozen=True)
class SceneContext:
    """A scene of the prepared dataset in `directory`."""

    directory: Path
    row: ManifestRow

    @property
    def pixel_count(self) -> int:
        return self.row.height * self.row.width

    @property
    def default_timeout(self) -> float:
        """The seconds that one model may take on this scene."""
        return _BASE_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_MEGAPIXEL * self.pixel_count / 1e6


@dataclass(frozen=True, kw_only=True)
class Job:
    """One model on one scene."""

    scene: SceneContext
    model_name: str
    prediction_key: str
    protocols: dict[str, ProtocolCard | None] = field(default_factory=dict)
    """The protocol of each result to compute, by the result's key. It is None for a scene without a truth."""
    prediction_file: Path | None = None
    export_path: Path | None = None
    """Where to write the prediction of a scene without a truth."""


@dataclass(frozen=True)
class JobResult:
    job: Job
    results: dict[str, SceneResult]
    cached_bytes: int = 0
    """What the job added to the prediction cache."""
    is_bad_input: bool = False


class JobError(Exception):
    """A job failed, and the run goes on. `is_bad_input` means that the user's card or options are wrong."""

    def __init__(self, reason: str, is_bad_input: bool = False) -> None:
        super().__init__(reason, is_bad_input)
        self.reason, self.is_bad_input = reason, is_bad_input


def describe_error(error: BaseException) -> str:
    """Return the reason for a scene's failure, on one line."""
    text = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
    if isinstance(error, MemoryError) or "out of memory" in text.lower() or "allocate memory" in text.lower():
        return f"out of memory; {OUT_OF_MEMORY_ADVICE}"
    return text if isinstance(error, InputError | PredictionError) else f"{type(error).__name__}: {text}"


def record_failure(context: RunContext, job: Job, error: JobError) -> JobResult:
    """Store `error` as each result of `job`."""
    failure = SceneResult(failure=error.reason, device=context.device)
    for key in job.protocols:
        # Another row with the same key, such as a copy of a prediction file, may have succeeded.
        stored = context.store.read_result(key) if context.use_cache else None
        if stored is None or stored.failure:
            context.store.write_result(key, failure)
    return JobResult(job, dict.fromkeys(job.protocols, failure), is_bad_input=error.is_bad_input)
