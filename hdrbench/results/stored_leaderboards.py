"""Leaderboards from the store alone, without running any model."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from hdrbench.catalog.registry import build_lookup_error
from hdrbench.data.clips import list_hdr_images
from hdrbench.data.dataset import PreparedDataset
from hdrbench.errors import InputError
from hdrbench.inference.cache_keys import compute_prediction_key
from hdrbench.inference.model_selection import REFERENCE_MODEL_ID, expand_model_id
from hdrbench.inference.model_sources import CardSource, resolve_model_id
from hdrbench.results.leaderboard import Leaderboard, build_leaderboards
from hdrbench.results.overlap import find_training_overlap
from hdrbench.results.revisions import read_revision
from hdrbench.results.schema import EvaluationRecord
from hdrbench.results.store import ResultStore, open_store

_UNVERIFIED_NOTE = "scored by an earlier hdrbench, which did not record the files that the model read"


def load_stored_leaderboards(
    models: Sequence[str] | None = None, datasets: Sequence[str] | None = None
) -> list[Leaderboard]:
    """Return each model as it was last run on each dataset, unless the dataset has been prepared differently since.

    Args:
        models: Row names, or any values that `run --models` takes. By default, all rows.
        datasets: Names of datasets. By default, all.

    Raises:
        InputError: The store is empty, or has no scores for one of the names.
    """
    store = open_store()
    validator = _RecordValidator(store)
    records = [record for record in store.read_records() if validator.has_current_dataset(record)]
    if not records:
        raise InputError(f"there are no results in {store.root} yet; run: hdrbench run")
    if datasets and "all" not in datasets:
        scored_names = {record.dataset.name for record in records}
        if unknown_names := [name for name in datasets if name not in scored_names]:
            raise build_lookup_error("scored dataset", unknown_names[0], scored_names)
        records = [record for record in records if record.dataset.name in datasets]
    if models and "all" not in models:
        names = {REFERENCE_MODEL_ID}.union(*(_find_row_names(model, records) for model in models))
        records = [record for record in records if record.model.name in names]
    return build_leaderboards(map(validator.update_record, records), store.read_result, validator.has_changed)


def _find_row_names(model: str, records: Collection[EvaluationRecord]) -> set[str]:
    """Return the names of the stored rows that one value of `--models` selects."""
    scored_names = {record.model.name for record in records}
    if model in scored_names:
        return {model}
    names = {record.model.name for record in records if record.model.spec == model}
    with suppress(InputError):
        names |= {resolve_model_id(model_id).name for model_id in expand_model_id(model)} & scored_names
    if not names:
        raise build_lookup_error("scored model", model, scored_names)
    return names


class _RecordValidator:
    """Compares stored records with the current datasets, cards and files, each of which is read once."""

    def __init__(self, store: ResultStore) -> None:
        self._store = store
        self._open_dataset = cache(_open_dataset_if_present)
        self._resolve_source = cache(_resolve_source_if_present)

    def has_current_dataset(self, record: EvaluationRecord) -> bool:
        """Return False if the dataset has other scenes now. The scores of a deleted dataset remain valid."""
        dataset = self._open_dataset(record.dataset.name)
        return dataset is None or dataset.metadata.fingerprint == record.dataset.fingerprint

    def update_record(self, record: EvaluationRecord) -> EvaluationRecord:
        """Return `record` with the training overlap that the model's card gives now."""
        source, dataset = self._resolve_source(record.model.reload), self._open_dataset(record.dataset.name)
        model = record.model
        if source and dataset and source.is_learned:
            model = replace(model, seen=find_training_overlap(source.card.training, dataset), note=source.note)
        if record.format == 1 and (model.reload or not model.spec):
            model = replace(model, note=f"{model.note}; {_UNVERIFIED_NOTE}")
        return replace(record, model=model)

    def has_changed(self, record: EvaluationRecord) -> bool:
        """Return whether a user's files differ from those that were scored. A deleted file has not changed."""
        if record.files:
            return any(_have_prediction_files_changed(record, scene) for scene in record.predictions)
        source = self._resolve_source(record.model.reload)
        if source is None or record.format == 1:
            return False
        if source.key != record.model.key:
            return True
        dependencies = record.model.revision and read_revision(self._store, source.key, record.model.revision)
        return bool(dependencies and dependencies.has_edited_input())


def _have_prediction_files_changed(record: EvaluationRecord, scene: str) -> bool:
    path = Path(record.files[scene])
    paths = list_hdr_images(path.parent) if record.dataset.has_clips else list(filter(Path.exists, [path]))
    return bool(paths) and compute_prediction_key(paths) != record.predictions[scene]


def _open_dataset_if_present(name: str) -> PreparedDataset | None:
    with suppress(InputError):
        return PreparedDataset.open(name)
    return None


def _resolve_source_if_present(model_id: str) -> CardSource | None:
    with suppress(InputError, OSError):
        return resolve_model_id(model_id) if model_id else None
    return None
