"""Deciding which models are scored on which datasets under which protocols, and the key of each result."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.console import print_message
from hdrbench.data.clips import list_hdr_images
from hdrbench.data.dataset import SAMPLE_DATASETS, ManifestRow, PreparedDataset, format_prediction_instructions
from hdrbench.data.preparation.pipeline import open_verified_dataset
from hdrbench.errors import InputError
from hdrbench.evaluation.prediction_files import find_prediction_files
from hdrbench.files import compute_digest, normalize_name
from hdrbench.inference.cache_keys import compute_prediction_key
from hdrbench.inference.model import get_minimum_frame_count
from hdrbench.inference.model_sources import ModelSource, PredictionDirectorySource
from hdrbench.paths import list_prepared_datasets
from hdrbench.results.overlap import find_training_overlap
from hdrbench.results.schema import FORMAT, DatasetRecord, EvaluationRecord, ModelRecord
from hdrbench.scoring import clip_cvvdp
from hdrbench.scoring.clip_scorer import CLIP_SCORING_VERSION
from hdrbench.scoring.diagnostics import DIAGNOSTICS_VERSION
from hdrbench.scoring.protocols import compute_protocol_key, find_protocol, require_extras

type PredictionFiles = dict[str, Path]
"""The prediction file of each scene, or the middle file of each clip."""


@dataclass(frozen=True)
class PlannedEvaluation:
    """One row of a leaderboard, before its scenes are scored. `protocol` is None for scenes without a truth."""

    dataset: PreparedDataset
    rows: list[ManifestRow]
    protocol: ProtocolCard | None
    source: ModelSource
    record: EvaluationRecord


class Plan(NamedTuple):
    evaluations: list[PlannedEvaluation]
    missing_predictions: list[tuple[str, str]]
    """(model name, dataset name) for each directory of predictions that has no file for a named dataset."""


class _Table(NamedTuple):
    """The scenes of a dataset that one leaderboard covers."""

    protocol: ProtocolCard | None
    rows: list[ManifestRow]


def open_datasets(names: Sequence[str] | None, jobs: int | None) -> list[PreparedDataset]:
    """Open and verify the named datasets. Without names, open all that have test scenes, or else the samples."""
    if names:
        datasets = [open_verified_dataset(name, "test", jobs) for name in dict.fromkeys(names)]
        for dataset in datasets:
            if not dataset.select_split("test"):
                raise InputError(f"{dataset.name} holds only training scenes, and those are never scored")
        return datasets
    available_names = list_prepared_datasets()
    if set(available_names) <= set(SAMPLE_DATASETS):  # a run may have been interrupted between the two samples
        available_names = sorted(SAMPLE_DATASETS)
    datasets = [open_verified_dataset(name, "test", jobs) for name in available_names]
    return [dataset for dataset in datasets if dataset.select_split("test")] or open_datasets(SAMPLE_DATASETS, jobs)


def select_protocols(dataset: PreparedDataset, chosen_name: str | None) -> list[ProtocolCard]:
    """Return the chosen protocol; by default `standard`, and the dataset's own if its packages are installed."""
    default_names = dict.fromkeys(filter(None, ["standard", dataset.metadata.card.protocol]))
    protocols = []
    for name in [chosen_name] if chosen_name else default_names:
        protocol = find_protocol(name)
        try:
            require_extras(protocol)
        except InputError as error:
            if chosen_name:
                raise
            print_message(f"{dataset.name} is not scored under {name}. {error}")
        else:
            protocols += [protocol, *map(find_protocol, protocol.also)]
    return protocols


def plan_evaluations(
    sources: Sequence[ModelSource],
    revisions: Mapping[str, str],
    *,
    dataset_names: Sequence[str] | None,
    protocol_name: str | None,
    device: str,
    jobs: int | None,
) -> Plan:
    """Plan a row for each source on each dataset and protocol that it applies to.

    Args:
        sources: The models, of which the first is `input`.
        revisions: The revision of each source that runs a user's code, by its key.
        dataset_names: See `open_datasets`.
        protocol_name: See `select_protocols`.
        device: Where the models run. Its type is part of each prediction's key.
        jobs: The worker processes for a dataset that has to be prepared first.
    """
    if protocol_name:
        require_extras(find_protocol(protocol_name))  # before any dataset is prepared
    datasets = open_datasets(dataset_names, jobs)
    files = {
        source.name: _index_prediction_directory(source.directory, datasets)
        for source in sources
        if isinstance(source, PredictionDirectorySource)
    }
    if files and not dataset_names and len(files) == len(sources) - 1:
        datasets = [dataset for dataset in datasets if any(index[dataset.name] for index in files.values())]
    plan = Plan([], [])
    for dataset in datasets:
        tables = _list_tables(dataset, protocol_name)
        for source in sources:
            source_files = files[source.name][dataset.name] if source.name in files else None
            if source_files is None or source_files:
                revision = revisions.get(source.key, "")
                plan.evaluations.extend(_plan_source(dataset, tables, source, revision, source_files, device))
            elif dataset_names:
                plan.missing_predictions.append((source.name, dataset.name))
    return plan


def _list_tables(dataset: PreparedDataset, protocol_name: str | None) -> list[_Table]:
    rows = dataset.select_split("test")
    rows_with_truth, rows_without_truth = [row for row in rows if row.truth], [row for row in rows if not row.truth]
    tables = [_Table(None, rows_without_truth)] if rows_without_truth else []
    if rows_with_truth:
        tables += [_Table(protocol, rows_with_truth) for protocol in select_protocols(dataset, protocol_name)]
    return tables


def _find_predicted_clips(directory: Path, dataset: PreparedDataset) -> PredictionFiles:
    """Return the middle file of each clip that has a subdirectory in `directory / dataset.name` or `directory`."""
    root = directory / dataset.name if (directory / dataset.name).is_dir() else directory
    subdirectories = {normalize_name(path.name): path for path in root.iterdir() if path.is_dir()}
    files = {}
    for row in dataset.select_split("test"):
        if (subdirectory := subdirectories.get(normalize_name(row.scene))) and (paths := list_hdr_images(subdirectory)):
            files[row.scene] = paths[len(paths) // 2]
    return files


def _index_prediction_directory(directory: Path, datasets: Sequence[PreparedDataset]) -> dict[str, PredictionFiles]:
    index = {
        dataset.name: (_find_predicted_clips if dataset.has_clips else find_prediction_files)(directory, dataset)
        for dataset in datasets
    }
    paths = [path for files in index.values() for path in files.values()]
    if not paths:
        instructions = format_prediction_instructions(datasets)
        raise InputError(f"{directory}: no HDR file in it is named after a test scene.\n{instructions}")
    if len(set(paths)) < len(paths):
        raise InputError(
            f"{directory}: its files fit scenes of several sets; name one with --datasets, or use a directory per set"
        )
    return index


def _is_applicable(source: ModelSource, table: _Table) -> bool:
    has_enough_frames = min(row.frame_count for row in table.rows) >= get_minimum_frame_count(source.card.frames)
    needs_true_scale = table.protocol is not None and table.protocol.align == "none"
    return has_enough_frames and not (needs_true_scale and source.card.scale == "own")


def _plan_source(
    dataset: PreparedDataset,
    tables: Sequence[_Table],
    source: ModelSource,
    revision: str,
    files: PredictionFiles | None,
    device: str,
) -> Iterator[PlannedEvaluation]:
    if not (tables := [table for table in tables if _is_applicable(source, table)]):
        return
    model_record = _build_model_record(source, revision, dataset)
    if files is None:
        model_key = compute_digest(source.key, revision, device.partition(":")[0])
        prediction_keys = {
            row.scene: compute_digest(model_key, row.frames_digest) for row in dataset.select_split("test")
        }
    elif dataset.has_clips:
        prediction_keys = {clip: compute_prediction_key(list_hdr_images(path.parent)) for clip, path in files.items()}
    else:
        prediction_keys = {scene: compute_prediction_key([path]) for scene, path in files.items()}
    scorer_version = (
        (CLIP_SCORING_VERSION, clip_cvvdp.is_cvvdp_installed()) if dataset.has_clips else DIAGNOSTICS_VERSION
    )
    for protocol, rows in tables:
        protocol_key = compute_protocol_key(protocol) if protocol else ""
        # With FORMAT in the key, no score of format 1 is reused. Those were not checked against the bytes read.
        scoring_key = compute_digest(FORMAT, protocol_key, scorer_version)
        predicted_rows = [row for row in rows if row.scene in prediction_keys]
        record = EvaluationRecord(
            dataset=_build_dataset_record(dataset, rows),
            protocol=protocol.model_dump(mode="json") if protocol else None,
            protocol_key=protocol_key,
            model=model_record,
            predictions={row.scene: prediction_keys[row.scene] for row in predicted_rows},
            results={
                row.scene: compute_digest(prediction_keys[row.scene], row.frames_digest, row.truth_digest, scoring_key)
                for row in predicted_rows
            },
            files={scene: str(path) for scene, path in (files or {}).items()},
            started=time.time(),
        )
        yield PlannedEvaluation(dataset, predicted_rows, protocol, source, record)


def _build_model_record(source: ModelSource, revision: str, dataset: PreparedDataset) -> ModelRecord:
    card, is_directory = source.card, isinstance(source, PredictionDirectorySource)
    return ModelRecord(
        name=source.name,
        spec=source.spec,
        key=source.key,
        is_folder=is_directory,
        reload=source.reload_id,
        note=source.note,
        seen=find_training_overlap(card.training, dataset) if source.is_learned or card.training else [],
        frames=None if is_directory else card.frames,
        scale=None if is_directory else card.scale,
        display_name=card.display_name and card.display_name + source.name.removeprefix(card.name),
        trained_on_simulator=card.training is not None and card.training.simulated,
        revision=revision,
    )


def _build_dataset_record(dataset: PreparedDataset, rows: Sequence[ManifestRow]) -> DatasetRecord:
    metadata = dataset.metadata
    scenes = {row.scene: (row.group, row.height * row.width) for row in rows}
    conditions = {label: [name for name in names if name in scenes] for label, names in metadata.conditions.items()}
    return DatasetRecord(
        name=dataset.name,
        card=metadata.card.name,
        fingerprint=metadata.fingerprint,
        identity=metadata.identity,
        notes=metadata.notes,
        scenes=scenes,
        conditions={label: names for label, names in conditions.items() if names},
        is_simulated=metadata.is_simulated,
        has_clips=dataset.has_clips,
    )
