"""The data of a training run: a prepared dataset or a stream, split into training and validation groups."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hdrbench.catalog.dataset_card import DatasetCard
from hdrbench.catalog.registry import find_card
from hdrbench.console import format_count, track_progress
from hdrbench.data import duplicates
from hdrbench.data.dataset import ManifestRow, PreparedDataset, compute_content_digest
from hdrbench.data.preparation.acquisition import list_source_files, locate_sources
from hdrbench.data.preparation.discovery import find_sources
from hdrbench.data.preparation.pipeline import open_verified_dataset
from hdrbench.data.preparation.source import Source
from hdrbench.data.scene import Scene
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.images import read_image
from hdrbench.inference.model import get_minimum_frame_count
from hdrbench.training.array_cache import ArrayCache
from hdrbench.training.batch import BatchSource
from hdrbench.training.examples import ExampleReader, InputFormat
from hdrbench.training.recipe import Recipe
from hdrbench.training.sampler import PatchSampler
from hdrbench.training.stream import CachedImages, SimulatedStream, StreamSettings, simulate_validation_scenes


@dataclass(frozen=True)
class TrainingSet:
    name: str
    batches: BatchSource
    training_count: int
    """The number of scenes, or of a stream's HDR images, from which batches are sampled."""
    load_validation_scenes: Callable[[], Iterable[Scene]]
    fingerprint: str
    signatures: dict[str, str]
    """The content signature of every source that is used for training or validation, by name."""
    is_simulated: bool


def open_prepared_set(recipe: Recipe, input_format: InputFormat, cache: ArrayCache) -> TrainingSet:
    """Open the training split of the prepared dataset `recipe.data`, without duplicates of its test scenes."""
    dataset = open_verified_dataset(recipe.data, "train")
    rows = select_training_rows(dataset)
    if len({row.group for row in rows}) < 2:
        raise InputError(f"{dataset.name} needs at least two different training scenes with a truth; see --test-share")
    _validate_rows(rows, recipe, input_format)

    validation_groups = duplicates.select_holdout_groups(
        [row.group for row in rows], recipe.validation.share, recipe.seed
    )
    training_rows = [row for row in rows if row.group not in validation_groups]
    candidates = [row for row in rows if row.group in validation_groups]
    shuffled_indices = np.random.default_rng(recipe.seed).permutation(len(candidates))
    validation_rows = [candidates[index] for index in shuffled_indices[: recipe.validation.scenes]]

    reader = ExampleReader(dataset.directory, training_rows, input_format, recipe.sampling, cache)
    sizes = [(row.height, row.width) for row in training_rows]
    sources = [dataset.metadata.sources[row.source] for row in training_rows + validation_rows]
    return TrainingSet(
        name=dataset.name,
        batches=PatchSampler(reader.read, sizes, recipe.sampling, recipe.seed),
        training_count=len(training_rows),
        load_validation_scenes=lambda: (row.load_scene(dataset.directory) for row in validation_rows),
        fingerprint=dataset.metadata.fingerprint,
        signatures={source.name: source.signature for source in sources},
        is_simulated=dataset.metadata.card.source == "radiance",
    )


def select_training_rows(dataset: PreparedDataset) -> list[ManifestRow]:
    """Return the training scenes that have a truth and show no location of the test split."""
    test_groups = {row.group for row in dataset.select_split("test")}
    return [row for row in dataset.select_split("train") if row.truth and row.group not in test_groups]


def _validate_rows(rows: Sequence[ManifestRow], recipe: Recipe, input_format: InputFormat) -> None:
    minimum_frame_count = get_minimum_frame_count(input_format.frames)
    for row in rows:
        location = f"{row.scene} of {recipe.data}"
        if row.frame_count < minimum_frame_count:
            raise InputError(f"{recipe.model} needs {minimum_frame_count} frames, and {location} has {row.frame_count}")
        if input_format.frames in ("bracket", "any") and row.frame_count != rows[0].frame_count:
            raise InputError(
                f"{location} has {row.frame_count} frames and {rows[0].scene} has {rows[0].frame_count}, "
                "but a batch needs equal counts; set frames = 3 or frames = 1 in the model's card"
            )
        if not recipe.sampling.resize and min(row.height, row.width) < recipe.sampling.patch:
            raise InputError(f"{location} is smaller than the recipe's patch of {recipe.sampling.patch} pixels")


def open_stream(
    recipe: Recipe,
    settings: StreamSettings,
    input_format: InputFormat,
    cache: ArrayCache,
    *,
    source_paths: Sequence[Path] = (),
    worker_count: int = 0,
    pin_memory: bool = False,
) -> TrainingSet:
    """Decode the HDR images that `recipe.data` names into `cache`, and simulate scenes from them."""
    name, sources = _find_hdr_sources(recipe.data, source_paths)
    signatures = [
        _cache_source(source, str(index), cache)
        for index, source in enumerate(track_progress(sources, name, len(sources)))
    ]
    groups = duplicates.group_sources([source.family for source in sources], signatures)
    if len(set(groups)) < 2:
        raise InputError(f"{name} needs at least two different HDR images: one for training, one for validation")
    validation_groups = duplicates.select_holdout_groups(groups, recipe.validation.share, recipe.seed)
    training_images, validation_images = (
        CachedImages(
            cache, [str(index) for index, group in enumerate(groups) if (group in validation_groups) == held_out]
        )
        for held_out in (False, True)
    )
    validation_scenes = simulate_validation_scenes(
        validation_images, settings, input_format.frames != 1, recipe.seed, recipe.validation.scenes
    )
    return TrainingSet(
        name=name,
        batches=SimulatedStream(
            training_images, settings, input_format, recipe.sampling, recipe.seed, worker_count, pin_memory
        ),
        training_count=len(training_images),
        load_validation_scenes=lambda: validation_scenes,
        fingerprint=compute_digest([compute_content_digest(source.list_files()) for source in sources], groups),
        signatures={source.name: signature for source, signature in zip(sources, signatures, strict=True)},
        is_simulated=True,
    )


def _find_hdr_sources(data: str, source_paths: Sequence[Path]) -> tuple[str, list[Source]]:
    """Return the name and the images of a directory or a dataset card. An official test split is left out."""
    if Path(data).is_absolute() and not data.endswith(".toml"):
        card, name, source_paths = (
            find_card(DatasetCard, "radiance-folder"),
            Path(data).name,
            source_paths or [Path(data)],
        )
    else:
        card = find_card(DatasetCard, data)
        name = card.name
    if card.source != "radiance":
        raise InputError(f"a stream simulates frames from HDR images, but {card.name} consists of {card.source}")
    paths = locate_sources(card, source_paths)
    sources = find_sources(card, list_source_files(paths), card.preparation.exclude, paths[0])
    test_families = {source.family for source in sources if source.split == "test"}
    return name, [source for source in sources if source.family not in test_families]


def _cache_source(source: Source, key: str, cache: ArrayCache) -> str:
    """Decode the image of `source` into `cache`, and return its content signature."""
    (path,) = source.list_files()
    image = np.maximum(read_image(path), 0)
    if np.isnan(image).any():
        raise InputError(f"{path}: NaN in {format_count(int(np.isnan(image).any(-1).sum()), 'pixel')}")
    # A sun can overflow a float16 file. It is far above any simulated exposure's white either way.
    image = np.minimum(image, image.max(where=np.isfinite(image), initial=0))
    if not image.max() > 0:
        raise InputError(f"{path}: every pixel is black, so no frames can be simulated from it")
    # Sources differ in scale by many orders of magnitude, and the simulator has absolute lower limits.
    cache.write(key, image / image.mean(dtype=np.float64).astype(np.float32))
    return duplicates.compute_signature(image)
