"""Rendering one source as scenes on disk. The result depends only on the source, its name and the settings."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from hdrbench.catalog.dataset_card import Preparation
from hdrbench.data.calibration.record import Calibration
from hdrbench.data.crops import sample_box
from hdrbench.data.dataset import EXPOSURE_FILE, ManifestRow, compute_content_digest, format_frame_names
from hdrbench.data.duplicates import compute_signature
from hdrbench.data.preparation.clip_rendering import choose_bit_depth, write_captured_clips, write_simulated_clips
from hdrbench.data.preparation.simulated_scenes import simulate_scenes
from hdrbench.data.preparation.source import Source
from hdrbench.data.preparation.source_reader import read_captured_scene
from hdrbench.data.scene import Scene, get_reference_index
from hdrbench.errors import InputError
from hdrbench.files import compute_digest, write_file
from hdrbench.images import read_hdr_image, read_header, write_image
from hdrbench.images.diagnostics import is_channel_order_swapped
from hdrbench.images.types import Image

RENDERER_VERSION = 2
"""Raised whenever the same source and settings can give other scenes, so that `prepare` renders them again."""

_RECORD_FILE = "rendered.json"


@dataclass
class RenderedSource:
    """The scenes of one source, before they have a split and a group."""

    signature: str
    content_digest: str
    rows: list[ManifestRow] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)
    """The condition labels of each scene."""
    calibration: Calibration | None = None
    messages: list[str] = field(default_factory=list)


_RECORD_ADAPTER = TypeAdapter(RenderedSource)


def render_source(source: Source, preparation: Preparation, directory: Path, *, is_published: bool) -> RenderedSource:
    """Write the scenes of `source` under `directory`, unless an interrupted run left them there complete.

    Raises:
        InputError: A file of the source is invalid.
    """
    if rendered := _read_record(directory):
        return rendered
    rng = np.random.default_rng([preparation.seed, zlib.crc32(source.name.encode())])
    if source.kind == "radiance" and source.truth:
        radiance = np.maximum(read_hdr_image(source.truth), 0)
        rendered = _describe_source(source, radiance)
        if preparation.pipeline == "video":
            labelled_rows = write_simulated_clips(source, radiance, preparation, directory, rng)
        else:
            scenes = simulate_scenes(source.name, radiance, preparation, rng)
            labelled_rows = ((_write_scene(scene, source, directory), labels) for scene, labels in scenes)
        for row, labels in labelled_rows:
            rendered.rows.append(row)
            rendered.labels[row.scene] = labels
    elif source.kind == "clips" and source.truth:
        middle_truth = read_hdr_image(source.truth)
        rendered = _describe_source(source, middle_truth)
        rendered.rows += write_captured_clips(source, middle_truth, preparation, directory, rng)
    else:
        scene, calibration = read_captured_scene(source, preparation, is_published=is_published)
        reference_frame = scene.frames[get_reference_index(len(scene.frames))]
        image = reference_frame if scene.truth is None else scene.truth
        rendered = _describe_source(source, image, calibration)
        rendered.rows += [_write_scene(crop, source, directory) for crop in _crop(scene, image, preparation, rng)]
        if scene.truth is not None and is_channel_order_swapped(scene.truth, reference_frame):
            rendered.messages.append(f"warning: {source.truth} looks like BGR: its input has red and blue swapped")
    write_file(directory / _RECORD_FILE, _RECORD_ADAPTER.dump_json(rendered))
    return rendered


def _read_record(directory: Path) -> RenderedSource | None:
    try:
        rendered = _RECORD_ADAPTER.validate_json((directory / _RECORD_FILE).read_bytes())
        for row in rendered.rows:
            row.verify_files(directory)
    except OSError, ValueError:
        return None
    return rendered


def _describe_source(source: Source, image: Image, calibration: Calibration | None = None) -> RenderedSource:
    """`image` is the truth or, without one, the reference frame."""
    if source.truth and not image.max() > 0:
        raise InputError(f"{source.truth}: it is entirely black, so nothing can be scored against it")
    content_digest = compute_content_digest(source.list_files())
    # The dataset's identity must tell apart the versions that read the same bytes as other pixels.
    is_radiance_file = source.truth is not None and read_header(source.truth).format == "Radiance"
    if is_radiance_file:
        content_digest = compute_digest(content_digest, "RGBE without the half step")
    if calibration and _changes_scene(calibration):
        content_digest = compute_digest(content_digest, "calibrated")
    messages = [f"{source.name}: {calibration.describe()}"] if calibration else []
    return RenderedSource(compute_signature(image), content_digest, calibration=calibration, messages=messages)


def _changes_scene(calibration: Calibration) -> bool:
    changes_codes = calibration.response != "gamma" or calibration.white_level or calibration.black_level
    return bool(changes_codes) or calibration.stops != calibration.declared_stops


def _crop(scene: Scene, image: Image, preparation: Preparation, rng: np.random.Generator) -> Iterator[Scene]:
    """Yield `scene` itself, or distinct random crops that avoid the black areas of `image`."""
    if preparation.crop is None:
        yield scene
        return
    boxes = dict.fromkeys(sample_box(image, preparation.crop, rng) for _ in range(preparation.crops))
    for index, box in enumerate(boxes):
        name = f"{scene.name}_{index:02}" if preparation.crops > 1 else scene.name
        truth = None if scene.truth is None else box.crop(scene.truth)
        yield replace(scene, name=name, frames=box.crop(scene.frames), truth=truth)


def _write_scene(scene: Scene, source: Source, directory: Path) -> ManifestRow:
    frame_paths = [directory / name for name in format_frame_names(scene.name, len(scene.frames))]
    for path, frame in zip(frame_paths, scene.frames, strict=True):
        write_image(path, frame, bits=choose_bit_depth(frame))
    stops = " ".join(f"{stop:.6f}" for stop in np.log2(scene.times))
    is_bracket = len(frame_paths) > 1
    if is_bracket:
        write_file(frame_paths[0].with_name(EXPOSURE_FILE), stops.replace(" ", "\n") + "\n")
    truth_name = truth_digest = ""
    if scene.truth is not None:
        truth_name = f"{scene.name}/HDRImg.exr" if is_bracket else f"HDR_gt/{scene.name}.exr"
        write_image(directory / truth_name, scene.truth)
        truth_digest = compute_content_digest([directory / truth_name])
    return ManifestRow(
        scene=scene.name,
        source=source.origin,
        split="",
        group="",
        height=scene.frames.shape[1],
        width=scene.frames.shape[2],
        stops=stops,
        truth=truth_name,
        frames_digest=compute_content_digest(frame_paths, stops),
        truth_digest=truth_digest,
    )
