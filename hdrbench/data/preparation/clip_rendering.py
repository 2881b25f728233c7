"""Writing the clips of one source, image by image."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from hdrbench.catalog.dataset_card import Preparation
from hdrbench.data.clips import DEFAULT_CLIP_LENGTH, DEFAULT_FRAME_RATE
from hdrbench.data.crops import Box, sample_box
from hdrbench.data.dataset import CLIP_TRUTH_DIRECTORY, ManifestRow, compute_content_digest, format_clip_image_names
from hdrbench.data.preparation.simulated_scenes import DEFAULT_CROP_SIZE
from hdrbench.data.preparation.source import Source
from hdrbench.data.simulation.clips import ClipImage, simulate_clip
from hdrbench.errors import InputError
from hdrbench.images import read_frame, read_hdr_image, write_image
from hdrbench.images.types import Image


def choose_bit_depth(frame: Image) -> int:
    """Return 8 if that stores the codes of `frame` exactly, and otherwise 16."""
    codes = frame * 255
    return 8 if np.abs(codes - np.rint(codes)).max() < 1e-3 else 16


def write_simulated_clips(
    source: Source, radiance: Image, preparation: Preparation, directory: Path, rng: np.random.Generator
) -> Iterator[tuple[ManifestRow, list[str]]]:
    """Simulate `preparation.crops` clips of `radiance` under each condition. Yield each row with its labels."""
    variants = [(condition.labels, preparation.apply_condition(condition)) for condition in preparation.conditions]
    length, frame_rate = preparation.clip_length or DEFAULT_CLIP_LENGTH, preparation.frame_rate or DEFAULT_FRAME_RATE
    for labels, settings in variants or [([], preparation)]:
        for index in range(settings.crops):
            box = sample_box(radiance, settings.crop or DEFAULT_CROP_SIZE, rng)
            images = simulate_clip(radiance, box, length, frame_rate, settings.camera, rng)
            name = "_".join([source.name, *labels, f"{index:02}"])
            yield _write_clip(name, images, source, frame_rate, directory), labels


def write_captured_clips(
    source: Source, middle_truth: Image, preparation: Preparation, directory: Path, rng: np.random.Generator
) -> Iterator[ManifestRow]:
    """Copy a user's clip, or distinct random crops of it, and yield each row."""
    boxes: list[Box | None] = [None]
    if preparation.crop:
        boxes = list(dict.fromkeys(sample_box(middle_truth, preparation.crop, rng) for _ in range(preparation.crops)))
    for index, box in enumerate(boxes):
        name = f"{source.name}_{index:02}" if preparation.crops > 1 else source.name
        images = _read_images(source, middle_truth.shape, box)
        yield _write_clip(name, images, source, preparation.frame_rate or DEFAULT_FRAME_RATE, directory)


def _read_images(source: Source, expected_shape: tuple[int, ...], box: Box | None) -> Iterator[ClipImage]:
    for frame_path, truth_path in zip(source.frames, source.clip_truths, strict=True):
        frame, truth = read_frame(frame_path), np.maximum(read_hdr_image(truth_path), 0)
        for path, image in ((frame_path, frame), (truth_path, truth)):
            if image.shape != expected_shape:
                raise InputError(f"{path} and {source.truth} differ in size, but belong to one clip")
        yield ClipImage(box.crop(frame), box.crop(truth)) if box else ClipImage(frame, truth)


def _write_clip(
    name: str, images: Iterable[ClipImage], source: Source, frame_rate: float, directory: Path
) -> ManifestRow:
    length = height = width = 0
    for frame, truth in images:
        frame_name, truth_name = format_clip_image_names(name, length)
        write_image(directory / frame_name, frame, bits=choose_bit_depth(frame))
        write_image(directory / truth_name, truth)
        length, (height, width) = length + 1, frame.shape[:2]
    row = ManifestRow(
        scene=name,
        source=source.origin,
        split="",
        group="",
        height=height,
        width=width,
        stops="0.000000",
        truth=f"{name}/{CLIP_TRUTH_DIRECTORY}",
        frames_digest="",
        truth_digest="",
        clip_length=length,
        frame_rate=float(frame_rate),
    )
    frame_paths, truth_paths = row.list_clip_paths(directory)
    return replace(
        row,
        frames_digest=compute_content_digest(frame_paths, f"{row.frame_rate} fps"),
        truth_digest=compute_content_digest(truth_paths),
    )
