"""Repeating the run that a `run.json` records, and naming whatever is missing or differs."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomli_w

from hdrbench.catalog.dataset_card import DatasetCard, Preparation
from hdrbench.catalog.model_card import ModelCard
from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.catalog.registry import find_card, list_built_in_card_paths, load_cards, validate_record
from hdrbench.data.dataset import read_metadata
from hdrbench.data.preparation.pipeline import prepare_dataset
from hdrbench.errors import InputError
from hdrbench.evaluation.run_record import (
    RecordedDataset,
    RecordedModel,
    RecordedRow,
    RunRecord,
    list_recorded_rows,
    list_versions,
    read_run_record,
)
from hdrbench.evaluation.runner import EvaluationConfig, evaluate
from hdrbench.inference.loading import parse_model_id
from hdrbench.inference.model_sources import ModelSource, create_card_source, resolve_prediction_directory
from hdrbench.paths import list_prepared_datasets
from hdrbench.results.leaderboard import Leaderboard
from hdrbench.scoring.metric_registry import METRICS


@dataclass
class Reproduction:
    """The outcome of `reproduce_run`. The run is reproduced if there are no `problems`."""

    row_count: int
    boards: list[Leaderboard] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each score that is missing or differs, and each input that could not be had."""
    notes: list[str] = field(default_factory=list)
    """Differences in versions and inputs, which may explain a problem."""


def reproduce_run(
    path: Path, config: EvaluationConfig, *, allow_code: bool, dataset_sources: Mapping[str, str]
) -> Reproduction:
    """Prepare the recorded datasets if they are absent, compute every score again, and compare the means.

    Args:
        path: The `run.json`.
        config: Supplies `out`, `jobs`, `threads`, `device` and `timeout`.
        allow_code: Whether to run models that are not built into hdrbench.
        dataset_sources: The archive or directory of a dataset's sources, by its name, in place of the recorded one.

    Raises:
        InputError: The record is invalid, or `dataset_sources` names a dataset that it does not hold.
    """
    record = read_run_record(path)
    if unknown_names := dataset_sources.keys() - {dataset.name for dataset in record.datasets}:
        raise InputError(f"--from names {min(unknown_names)!r}, but {path} holds no such dataset")
    base_directory = path.absolute().parent / record.working_directory
    outcome = Reproduction(len(record.rows), notes=list(_compare_versions(record)))
    sources, dataset_names = [], []
    for model in record.models:
        try:
            sources.append(source := _resolve_model(model, base_directory, allow_code=allow_code))
            if source.weights_digest != model.weights_sha256:
                outcome.notes.append(f"the weights of {model.name} differ from the recorded {model.weights_sha256}")
        except InputError as error:
            outcome.problems.append(f"model {model.name} was not run: {error}")
    for dataset in record.datasets:
        try:
            _ensure_dataset(dataset, base_directory, dataset_sources.get(dataset.name), config.jobs)
            dataset_names.append(dataset.name)
        except InputError as error:
            outcome.problems.append(f"dataset {dataset.name} was not scored: {error}")
    if not record.rows:
        outcome.problems.append("the record holds no scores")
    if sources and dataset_names:
        with tempfile.TemporaryDirectory() as directory:
            protocol = _write_protocol_card(record, Path(directory))
            result = evaluate(
                replace(config, models=sources, datasets=dataset_names, protocol=protocol, use_cache=False)
            )
        outcome.boards = result.boards
        actual_rows = {(row.dataset, row.protocol, row.model): row for row in list_recorded_rows(result)}
        for expected in record.rows:
            if expected.dataset in dataset_names and expected.model in {source.name for source in sources}:
                _compare_row(expected, actual_rows.get((expected.dataset, expected.protocol, expected.model)), outcome)
    listed = {(dataset.name, model.name) for dataset in record.datasets for model in record.models}
    if any((row.dataset, row.model) not in listed for row in record.rows):
        outcome.problems.append("the record has scores of a model or dataset that it does not describe")
    return outcome


def _compare_versions(record: RunRecord) -> Iterator[str]:
    versions = list_versions()
    for package, version in record.versions.items():
        if versions.get(package) != version:
            yield f"{package} is {versions.get(package, 'not installed')} here, and was {version}"


def _locate_file(recorded_path: str, base_directory: Path) -> Path:
    """Look where the run was started, relative to the record, and else in the working directory."""
    path = base_directory / recorded_path
    return path if path.exists() else Path(recorded_path)


def _resolve_model(model: RecordedModel, base_directory: Path, *, allow_code: bool) -> ModelSource:
    if model.kind == "object":
        raise InputError("it was a Python object, which a record cannot hold; write a card for it")
    if model.kind == "predictions":
        return resolve_prediction_directory(model.name, _locate_file(model.path, base_directory))
    is_path = model.card.lower().endswith((".toml", ".onnx"))
    card_id = str(_locate_file(model.card, base_directory)) if is_path else model.card
    if not (allow_code or _is_built_in_method(card_id)):
        raise InputError(f"{model.card} is a model from outside hdrbench; if you trust it, pass --allow-code")
    options = model.options | ({"weights": str(_locate_file(model.path, base_directory))} if model.path else {})
    source = create_card_source(parse_model_id(card_id)[0], options, spec=card_id)
    return replace(source, name=model.name)


def _is_built_in_method(card_id: str) -> bool:
    """Return whether the card names the same class as a built-in card does. This imports nothing."""
    if card_id.lower().endswith(".onnx"):
        return False
    built_in_cards = [card for card in load_cards(ModelCard).values() if card.path in list_built_in_card_paths()]
    return find_card(ModelCard, card_id).entry in {card.entry for card in built_in_cards}


def _ensure_dataset(dataset: RecordedDataset, base_directory: Path, source: str | None, jobs: int | None) -> None:
    """Prepare `dataset` unless its name is taken. Raises InputError unless it then has the recorded identity."""
    was_prepared = dataset.name in list_prepared_datasets()
    if not was_prepared:
        _prepare_dataset(dataset, base_directory, source, jobs)
    metadata = read_metadata(dataset.name)
    if metadata.identity != dataset.identity:
        part = "source files" if metadata.recipe == dataset.preparation else "preparation settings"
        advice = "; it is left unchanged, so set HDRBENCH_HOME to an empty directory" if was_prepared else ""
        raise InputError(f"its {part} differ from the recorded ones{advice}")


def _prepare_dataset(dataset: RecordedDataset, base_directory: Path, source: str | None, jobs: int | None) -> None:
    # A record is not trusted with addresses: only a card on this machine can start a download.
    recorded_values = {key: value for key, value in dataset.card.items() if key not in ("downloads", "files", "folder")}
    recorded_card = validate_record(DatasetCard, recorded_values, "its card")
    card = load_cards(DatasetCard).get(recorded_card.name, recorded_card)
    card = card.model_copy(update={"preparation": validate_record(Preparation, dataset.preparation, "its settings")})
    paths = [Path(source).expanduser()] if source else [_locate_file(path, base_directory) for path in dataset.sources]
    missing_paths = [path for path in paths if not path.exists()]
    if missing_paths and (source or not (card.list_downloads() or card.parts)):
        raise InputError(f"{missing_paths[0]} does not exist; give its sources with --from {dataset.name}=PATH")
    prepare_dataset(card, [] if missing_paths else paths, dataset.name, jobs=jobs)


def _write_protocol_card(record: RunRecord, directory: Path) -> str | None:
    """Return the value of `--protocol`: the name of a known protocol, or a card that is written to `directory`."""
    if record.protocol is None:
        return None
    card = validate_record(ProtocolCard, record.protocol, "the recorded protocol")
    if card.name in load_cards(ProtocolCard):
        return card.name
    path = directory / "protocol.toml"
    path.write_text(tomli_w.dumps(card.model_dump(mode="json")), encoding="utf-8")
    return str(path)


def _compare_row(expected: RecordedRow, actual: RecordedRow | None, outcome: Reproduction) -> None:
    label = f"{expected.model} on {expected.dataset} under {expected.protocol}"
    if actual is None:
        outcome.problems.append(f"{label} has no row")
        return
    if actual.protocol_key != expected.protocol_key:
        outcome.notes.append(f"the definition of protocol {expected.protocol} differs from the recorded one")
    if actual.predictions_digest != expected.predictions_digest:
        outcome.notes.append(f"the prediction files of {label} differ from the recorded ones")
    if actual.scored != expected.scored:
        outcome.problems.append(f"{label}: {actual.scored} scenes were scored, and the record has {expected.scored}")
        return
    for key, expected_mean in expected.means.items():
        if key not in actual.means or key not in METRICS:
            outcome.problems.append(f"{label}: {key} was not computed")
        elif (mean := actual.means[key]) != expected_mean and not abs(mean - expected_mean) <= METRICS[key].tolerance:
            outcome.problems.append(f"{label}: {key} is {mean:.6g}, and the record has {expected_mean:.6g}")
