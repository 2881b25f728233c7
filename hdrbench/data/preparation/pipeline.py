"""`prepare` for datasets: from a card and options to a complete dataset, and rebuilding a corrupt one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from hdrbench.catalog.dataset_card import DatasetCard, Preparation
from hdrbench.catalog.registry import find_card, load_cards, merge_tables, validate_record
from hdrbench.console import format_count, format_names, print_message
from hdrbench.data.dataset import (
    METADATA_BACKUP_FILE,
    SAMPLE_DATASETS,
    CorruptDatasetError,
    PreparedDataset,
    read_metadata,
)
from hdrbench.data.preparation.acquisition import list_source_files, locate_sources, print_licence
from hdrbench.data.preparation.discovery import find_sources
from hdrbench.data.preparation.ownership import require_replaceable
from hdrbench.data.preparation.source import Source
from hdrbench.errors import InputError
from hdrbench.paths import get_dataset_directory, is_prepared_dataset

if TYPE_CHECKING:
    from hdrbench.data.preparation.builder import BuildPlan

_VIDEO_SAMPLE = "sample-video"  # prepared only when it is named


def prepare_dataset(
    card: DatasetCard,
    given_paths: Sequence[Path] = (),
    name: str | None = None,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    base: Preparation | None = None,
) -> PreparedDataset:
    """Build a dataset, unless an identical one exists.

    Args:
        card: The dataset's card.
        given_paths: Archives, directories or files to use in place of the card's downloads.
        name: The name of the prepared dataset; by default the card's.
        options: Fields of `Preparation` that override the card's.
        jobs: The number of worker processes.
        base: Settings to which `options` apply in place of the card's.

    Raises:
        InputError: An option or a source is invalid, or the dataset's directory holds files of the user's.
    """
    if card.name.endswith("-folder") and not (given_paths and name):
        raise InputError(f"{card.name} takes your own files: hdrbench prepare {card.name} --from DIR --as NAME")
    directory = get_dataset_directory(name or card.name)
    preparation = _resolve_preparation(card, base or card.preparation, options or {})
    parts = [find_card(DatasetCard, part) for part in card.parts] or [card]
    for part in parts:
        print_licence(part)
    source_paths = {part.name: locate_sources(part, given_paths) for part in parts}
    return _build_if_outdated(directory, _plan_build(card, preparation, source_paths), jobs)


def open_verified_dataset(name: str, split: str, jobs: int | None = None) -> PreparedDataset:
    """Open a dataset and verify the files of `split`. A missing sample is prepared, and a corrupt dataset rebuilt.

    Raises:
        InputError: The dataset is not prepared, or is corrupt and cannot be rebuilt from its sources.
    """
    card = load_cards(DatasetCard).get(name)
    if card and not is_prepared_dataset(get_dataset_directory(name)):
        if name not in (*SAMPLE_DATASETS, _VIDEO_SAMPLE):
            raise InputError(f"{name} is not prepared yet; run: hdrbench prepare {name}")
        return prepare_dataset(card, jobs=jobs)
    try:
        dataset = PreparedDataset.open(name)
        dataset.verify_files(dataset.select_split(split))
    except CorruptDatasetError as corruption:
        print_message(f"{corruption}; rebuilding {name} from its sources")
        try:
            return _rebuild_dataset(name, jobs)
        except (InputError, OSError) as error:
            raise InputError(f"{corruption}, and {name} cannot be rebuilt: {error}. Prepare it again") from None
    return dataset


def _rebuild_dataset(name: str, jobs: int | None) -> PreparedDataset:
    """Use only local files, and only if they are still those that the dataset was built from."""
    try:
        metadata = read_metadata(name)
    except CorruptDatasetError:
        metadata = read_metadata(name, METADATA_BACKUP_FILE)
    source_paths = {part: [Path(path) for path in paths] for part, paths in metadata.paths.items()}
    plan = _plan_build(metadata.card, metadata.preparation, source_paths)
    return _build_if_outdated(get_dataset_directory(name), plan, jobs, metadata.identity)


def _resolve_preparation(card: DatasetCard, base: Preparation, options: Mapping[str, Any]) -> Preparation:
    values = merge_tables(base.model_dump(exclude_unset=True), options)
    keeps_full_images = card.source in ("pairs", "brackets", "clips") and values.get("crop") is None
    if keeps_full_images and values.setdefault("crops", 1) != 1:
        raise InputError("--crops needs --crop, the side of each crop in pixels")
    preparation = validate_record(Preparation, values, "options")
    if preparation.response and (card.is_published or card.source != "brackets"):
        reason = "is a published dataset, which is never recalibrated" if card.is_published else "has no real brackets"
        raise InputError(f"--response does not apply: {card.name} {reason}")
    if preparation.pipeline == "video" and card.source not in ("radiance", "clips"):
        raise InputError(f"--pipeline video simulates clips from HDR images, and {card.name} has {card.source} sources")
    if preparation.clip_length and not (preparation.pipeline == "video" and card.source == "radiance"):
        raise InputError("--clip-length applies only to clips that --pipeline video simulates")
    return preparation


def _plan_build(card: DatasetCard, preparation: Preparation, source_paths: dict[str, list[Path]]) -> BuildPlan:
    from hdrbench.data.preparation.builder import BuildPlan

    sources: list[Source] = []
    notes: list[str] = []
    parts_share_paths = len(set(map(tuple, source_paths.values()))) < len(source_paths)
    for name, paths in source_paths.items():
        part = find_card(DatasetCard, name) if card.parts else card
        tree = list_source_files(paths)
        if parts_share_paths:  # a combined dataset given with --from: the paths of each part contain its name
            tree = {path: display for path, display in tree.items() if name in display.lower().partition("/")[2]}
        part_sources = find_sources(part, tree, preparation.exclude, paths[0])
        notes += _describe_count_mismatch(part, part_sources)
        if card.parts:
            part_sources = [
                replace(source, name=f"{name}_{source.name}", origin=f"{name}/{source.origin}")
                for source in part_sources
            ]
        sources += part_sources
    if preparation.test_share != card.preparation.test_share and all(source.split for source in sources):
        raise InputError(f"{paths[0]} is already split into training and test scenes, so --test-share does not apply")
    return BuildPlan(card, preparation, source_paths, sources, notes)


def _describe_count_mismatch(card: DatasetCard, sources: Sequence[Source]) -> list[str]:
    if card.test_count:
        noun, expected, actual = "test source", card.test_count, sum(source.split == "test" for source in sources)
    else:
        noun, expected, actual = "source", card.count or len(sources), len(sources)
    return [] if actual == expected else [f"holds {format_count(actual, noun)} where {card.name} has {expected:,}"]


def _build_if_outdated(
    directory: Path, plan: BuildPlan, jobs: int | None, expected_identity: str | None = None
) -> PreparedDataset:
    from hdrbench.data.preparation.builder import build_dataset

    resolved_directory = directory.resolve()
    source_files = (path for source in plan.sources for path in source.list_files())
    if is_prepared_dataset(directory) and any(path.is_relative_to(resolved_directory) for path in source_files):
        raise InputError(f"{directory} holds the sources and would be replaced; choose another name with --as")
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f".{directory.name}.lock")):
        existing = None
        with suppress(InputError):
            existing = PreparedDataset.open(directory.name)
            if existing.metadata.plan == plan.key:
                existing.verify_files(existing.rows)
                return existing
        require_replaceable(directory)
        dataset = build_dataset(directory, plan, jobs, expected_identity)
    if existing and existing.metadata.identity != dataset.metadata.identity:
        old_paths = format_names(path for paths in existing.metadata.paths.values() for path in paths)
        print_message(f"{directory.name}: replaced the dataset of that name, which was prepared from {old_paths}")
    return dataset
