"""Building a prepared dataset from its sources: in parallel, resumable, and visible only once it is complete."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import joblib

from hdrbench.catalog.dataset_card import DatasetCard, Preparation
from hdrbench.console import format_count, print_message, track_progress
from hdrbench.data.dataset import DatasetMetadata, ManifestRow, PreparedDataset, SourceMetadata, compute_fingerprint
from hdrbench.data.duplicates import group_sources, select_holdout_groups
from hdrbench.data.preparation.contact_sheet import write_contact_sheet
from hdrbench.data.preparation.discovery import require_unique_names
from hdrbench.data.preparation.ownership import require_replaceable
from hdrbench.data.preparation.rendering import RENDERER_VERSION, RenderedSource, render_source
from hdrbench.data.preparation.source import Source
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.processes import get_thread_limit, map_in_workers

# Starting workers takes about as long as one process needs for this many bytes of sources and scenes.
_MIN_BYTES_FOR_WORKERS = 30 * 10**6
_BYTES_PER_SIMULATED_SCENE = 500_000
_MAX_REPORTED_SOURCES = 10


@dataclass(frozen=True)
class BuildPlan:
    """Everything that determines a prepared dataset."""

    card: DatasetCard
    preparation: Preparation
    source_paths: dict[str, list[Path]]
    """The archives and directories of the card, or of each of its parts."""
    sources: list[Source]
    notes: list[str]

    @cached_property
    def source_keys(self) -> list[str]:
        """A key per source that changes whenever its scenes could."""
        settings = self.preparation.model_dump(mode="json", exclude={"test_share", "exclude"})
        return [
            compute_digest(RENDERER_VERSION, source.name, source.origin, _stat_files(source), settings)
            for source in self.sources
        ]

    @cached_property
    def key(self) -> str:
        splits = [source.split for source in self.sources]
        return compute_digest(self.card.name, self.preparation.model_dump(mode="json"), self.source_keys, splits)


def _stat_files(source: Source) -> list[tuple[str, int, int, int]]:
    statuses = {str(path): path.stat() for path in source.list_files()}
    return [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses.items()]


def build_dataset(
    directory: Path, plan: BuildPlan, jobs: int | None, expected_identity: str | None = None
) -> PreparedDataset:
    """Render the dataset in a staging directory, then move it to `directory`.

    Args:
        directory: The dataset's directory, or a symbolic link to it.
        plan: The sources and settings.
        jobs: The number of worker processes; by default it depends on the size of the job.
        expected_identity: If given, `directory` is replaced only by a dataset with this identity.

    Raises:
        InputError: A source is invalid, the identity differs, or `directory` holds files of the user's.
    """
    destination = directory.resolve()
    staging = destination.with_name(f".{destination.name}.partial")
    source_directories = [staging / key for key in plan.source_keys]
    staging.mkdir(parents=True, exist_ok=True)
    for stale_directory in set(staging.iterdir()) - set(source_directories):
        shutil.rmtree(stale_directory)

    rendered_sources = _render_sources(plan, source_directories, jobs, directory.name)
    groups = group_sources([source.family for source in plan.sources], [each.signature for each in rendered_sources])
    splits = _assign_splits(plan.sources, groups, plan.preparation)
    rows = [
        replace(row, split=split, group=plan.sources[group].name)
        for rendered, group, split in zip(rendered_sources, groups, splits, strict=True)
        for row in rendered.rows
    ]
    require_unique_names([row.scene for row in rows], "scenes")
    metadata = _build_metadata(plan, rendered_sources, rows)
    if expected_identity not in (None, metadata.identity):
        shutil.rmtree(staging)
        raise InputError("its sources have changed")

    assembled = staging / "assembled"
    for rendered, source_directory, split in zip(rendered_sources, source_directories, splits, strict=True):
        for path in (path for row in rendered.rows for path in row.list_paths(source_directory)):
            new_path = assembled / split / path.relative_to(source_directory)
            new_path.parent.mkdir(parents=True, exist_ok=True)
            path.replace(new_path)
    write_contact_sheet(assembled, rows)
    PreparedDataset(assembled, rows, metadata).write_index()
    require_replaceable(directory, rows)
    if destination.exists():
        destination.replace(staging / "replaced")
    assembled.replace(destination)
    shutil.rmtree(staging)
    _print_findings(directory.name, metadata, rendered_sources)
    return PreparedDataset(directory, rows, metadata)


def _render_sources(plan: BuildPlan, directories: Sequence[Path], jobs: int | None, label: str) -> list[RenderedSource]:
    """Render every source and report all invalid ones together. The valid ones are kept for the next attempt."""
    tasks = (
        joblib.delayed(_render_or_return_error)(source, plan.preparation, plan.card.is_published, directory)
        for source, directory in zip(plan.sources, directories, strict=True)
    )
    worker_count = min(jobs or _choose_worker_count(plan), len(plan.sources))
    outcomes = list(track_progress(map_in_workers(tasks, worker_count), label, len(plan.sources)))
    if errors := [str(outcome) for outcome in outcomes if isinstance(outcome, InputError)]:
        lines = errors[:_MAX_REPORTED_SOURCES]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines)} more")
        sources = format_count(len(errors), "source")
        lines.append(f"{label} is not prepared. Fix the {sources} above, or leave them out with --exclude NAME.")
        raise InputError("\n".join(lines))
    return outcomes


def _render_or_return_error(
    source: Source, preparation: Preparation, is_published: bool, directory: Path
) -> RenderedSource | InputError:
    try:
        return render_source(source, preparation, directory, is_published=is_published)
    except InputError as error:
        return error


def _choose_worker_count(plan: BuildPlan) -> int:
    preparation = plan.preparation
    scenes_per_image = preparation.crops * (len(preparation.conditions) or len(preparation.tone_mappers))
    simulated_scene_count = scenes_per_image * sum(source.kind == "radiance" for source in plan.sources)
    source_bytes = sum(path.stat().st_size for source in plan.sources for path in source.list_files())
    total_bytes = source_bytes + simulated_scene_count * _BYTES_PER_SIMULATED_SCENE
    return get_thread_limit() if total_bytes > _MIN_BYTES_FOR_WORKERS else 1


def _assign_splits(sources: Sequence[Source], groups: Sequence[int], preparation: Preparation) -> list[str]:
    """Keep official splits. Other sources follow a duplicate that has one, or are split group by group."""
    group_splits: dict[int, str] = {}
    for source, group in zip(sources, groups, strict=True):
        if source.split and group_splits.get(group) != "test":
            group_splits[group] = source.split
    if unassigned := [group for group in groups if group not in group_splits]:
        test_fraction = 1 if preparation.test_share is None else preparation.test_share
        test_groups = select_holdout_groups(unassigned, test_fraction, preparation.seed)
        group_splits |= {group: "test" if group in test_groups else "train" for group in unassigned}
    return [source.split or group_splits[group] for source, group in zip(sources, groups, strict=True)]


def _build_metadata(
    plan: BuildPlan, rendered_sources: Sequence[RenderedSource], rows: Sequence[ManifestRow]
) -> DatasetMetadata:
    settings = plan.preparation.model_dump(mode="json")
    # Simulated pixels can differ in their last bit between processors. The files that they come from cannot.
    contents = [rendered.content_digest for rendered in rendered_sources]
    identity = compute_digest(settings, contents, [(row.scene, row.split) for row in rows])
    notes = list(plan.notes)
    if plan.card.identity not in ("", identity):
        notes.append(f"differs from the frozen {plan.card.name} in its source files or settings")
    conditions: dict[str, list[str]] = defaultdict(list)
    for rendered in rendered_sources:
        for scene, labels in rendered.labels.items():
            for label in labels:
                conditions[label].append(scene)
    sources = {
        source.origin: SourceMetadata(name=source.name, signature=rendered.signature, calibration=rendered.calibration)
        for source, rendered in zip(plan.sources, rendered_sources, strict=True)
    }
    return DatasetMetadata(
        card=plan.card,
        paths={part: [str(path) for path in paths] for part, paths in plan.source_paths.items()},
        plan=plan.key,
        notes=notes,
        identity=identity,
        recipe=settings,
        fingerprint=compute_fingerprint(settings, rows),
        sources=sources,
        conditions=conditions,
    )


def _print_findings(name: str, metadata: DatasetMetadata, rendered_sources: Sequence[RenderedSource]) -> None:
    messages = [message for rendered in rendered_sources for message in rendered.messages]
    for message in [*metadata.notes, *messages[:_MAX_REPORTED_SOURCES]]:
        print_message(f"{name}: {message}")
    if len(messages) > _MAX_REPORTED_SOURCES:
        print_message(f"{name}: and {len(messages) - _MAX_REPORTED_SOURCES:,} more such messages")
