"""`run.json`: what a run used and what it measured, from which `hdrbench reproduce` repeats it."""

import json
import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from hdrbench.catalog.registry import get_packaged_directory, list_built_in_card_paths, validate_record
from hdrbench.data.dataset import PreparedDataset
from hdrbench.errors import InputError
from hdrbench.evaluation.runner import EvaluationConfig, EvaluationResult
from hdrbench.files import compute_digest, format_json, read_text
from hdrbench.inference.model_sources import CardSource, ModelSource, PredictionDirectorySource
from hdrbench.paths import get_home_subdirectory
from hdrbench.processes import get_thread_limit
from hdrbench.results.leaderboard import LeaderboardRow
from hdrbench.results.output_directory import OutputDirectory
from hdrbench.scoring.protocols import find_protocol
from hdrbench.version import __version__

RUN_RECORD_FORMAT = 1
_RECORDED_PACKAGES = ("numpy", "scipy", "torch", "opencv-python-headless", "OpenImageIO", "numba", "onnxruntime")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class RecordedDataset(_Section):
    name: str
    card: dict[str, Any]
    preparation: dict[str, Any]
    sources: list[str]
    """The value of `--from`; empty if the sources were downloaded or ship with hdrbench."""
    fingerprint: str
    identity: str


class RecordedModel(_Section):
    name: str
    kind: Literal["card", "predictions", "object"]
    card: str = ""
    """The name of a built-in model or an entry point, or else the path of a card or an ONNX file."""
    options: dict[str, JsonValue] = {}
    path: str = ""
    """The directory of predictions, or the value of the `weights` option."""
    weights_sha256: str = ""
    """For weights in several files, a digest of their hashes."""


class RecordedRow(_Section):
    dataset: str
    protocol: str
    protocol_key: str
    model: str
    scored: int
    predictions_digest: str = ""
    """A digest of the prediction files, for a directory of predictions."""
    means: dict[str, float]
    """The mean of each metric over the scenes that have it."""


class RunRecord(_Section):
    """The content of `run.json`. Relative paths start at the directory in which the command ran."""

    generator: str
    format: int
    command: list[str]
    working_directory: str
    """Relative to the directory of the record."""
    protocol: dict[str, Any] | None
    """The card that `--protocol` named; None for the default protocols."""
    protocols: dict[str, dict[str, Any]]
    """The settings of every protocol that was used."""
    versions: dict[str, str]
    hardware: dict[str, str | int]
    datasets: list[RecordedDataset]
    models: list[RecordedModel]
    rows: list[RecordedRow]


def write_run_record(result: EvaluationResult, config: EvaluationConfig, command: Sequence[str], out: Path) -> None:
    """Write `run.json` to the directory `out`, for the run of `config` that `command` started."""
    datasets = {evaluation.dataset.name: evaluation.dataset for evaluation in result.evaluations}
    sources = {evaluation.source.name: evaluation.source for evaluation in result.evaluations}
    protocols = [evaluation.protocol for evaluation in result.evaluations if evaluation.protocol]
    record = RunRecord(
        generator=f"hdrbench {__version__}",
        format=RUN_RECORD_FORMAT,
        command=list(command),
        working_directory=Path(os.path.relpath(Path.cwd(), out.resolve())).as_posix(),
        protocol=find_protocol(config.protocol).model_dump(mode="json") if config.protocol else None,
        protocols={protocol.name: protocol.settings() for protocol in protocols},
        versions=list_versions(),
        hardware=_describe_hardware(result.device, config.threads),
        datasets=[_record_dataset(dataset) for dataset in datasets.values()],
        models=[_record_model(source) for source in sources.values()],
        rows=list_recorded_rows(result),
    )
    text = format_json(record.model_dump(exclude_defaults=True)) + "\n"
    OutputDirectory(out).write("run.json", text.encode(errors="backslashreplace"))


def read_run_record(path: Path) -> RunRecord:
    """Read `run.json`. Raises InputError if it is not a record of a run, or is from a newer hdrbench."""
    try:
        content = json.loads(read_text(path))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(content, dict) or not str(content.get("generator")).startswith("hdrbench"):
        raise InputError(f"{path}: not a run.json that `hdrbench run` wrote")
    if content.get("format") != RUN_RECORD_FORMAT:
        raise InputError(f"{path} has format {content.get('format')}, from a newer hdrbench; upgrade to open it")
    return validate_record(RunRecord, content, path)


def list_recorded_rows(result: EvaluationResult) -> list[RecordedRow]:
    """Return the means of every row that has a truth."""
    return [_record_row(row) for board in result.boards if board.protocol for row in board.rows]


def list_versions() -> dict[str, str]:
    """Return the versions of hdrbench, Python and the installed packages that can move a score."""
    versions = {"hdrbench": __version__, "python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _describe_hardware(device: str, threads: int | None) -> dict[str, str | int]:
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    hardware: dict[str, str | int] = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor,
        "threads": get_thread_limit(threads),
        "device": device,
    }
    if device.startswith("cuda"):
        import torch

        if torch.cuda.is_available():  # with a cluster, the GPU is on another machine
            hardware["gpu"] = torch.cuda.get_device_name(device)
    return hardware


def _format_path(path: Path) -> str:
    """Return `path` relative to the working directory if it is inside or beside it, so that a project can move."""
    is_nearby = path.is_relative_to(Path.cwd().parent)
    return Path(os.path.relpath(path) if is_nearby else path).as_posix()


def _record_dataset(dataset: PreparedDataset) -> RecordedDataset:
    own_directories = (get_home_subdirectory("downloads").resolve(), get_packaged_directory("datasets").resolve())
    paths = dict.fromkeys(Path(path) for part in dataset.metadata.paths.values() for path in part)
    given_paths = [path for path in paths if not any(map(path.is_relative_to, own_directories))]
    return RecordedDataset(
        name=dataset.name,
        card=dataset.metadata.card.model_dump(mode="json", exclude_defaults=True, exclude={"preparation"}),
        preparation=dataset.metadata.recipe,
        sources=list(map(_format_path, given_paths)),
        fingerprint=dataset.metadata.fingerprint,
        identity=dataset.metadata.identity,
    )


def _record_model(source: ModelSource) -> RecordedModel:
    if isinstance(source, PredictionDirectorySource):
        return RecordedModel(name=source.name, kind="predictions", path=_format_path(source.directory))
    if isinstance(source, CardSource):
        is_named = not source.card.path.name or source.card.path in list_built_in_card_paths()
        with suppress(ValidationError):  # `load_model` also takes options that JSON cannot hold
            return RecordedModel(
                name=source.name,
                kind="card",
                card=source.card.name if is_named else _format_path(source.card.path.resolve()),
                options=source.options,
                path=_format_path(source.weights) if source.weights and source.has_weights_option else "",
                weights_sha256=source.weights_digest,
            )
    return RecordedModel(name=source.name, kind="object")


def _record_row(row: LeaderboardRow) -> RecordedRow:
    record = row.entry
    scores = [result.values | result.diagnostics for result in row.results.values() if not result.failure]
    keys = dict.fromkeys(key for scene_scores in scores for key in scene_scores)
    return RecordedRow(
        dataset=record.dataset.name,
        protocol=record.protocol["name"] if record.protocol else "",
        protocol_key=record.protocol_key,
        model=record.model.name,
        scored=len(scores),
        predictions_digest=compute_digest(record.predictions) if record.files else "",
        means={key: round(fmean(values[key] for values in scores if key in values), 6) for key in keys},
    )
