"""A prepared dataset on disk: `manifest.csv`, `set.json` and image files. The field names are the stored format."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import TypeAdapter

from hdrbench.catalog.cards import OMIT_IF_FALSY, Record
from hdrbench.catalog.dataset_card import DatasetCard, Preparation
from hdrbench.catalog.registry import build_lookup_error, validate_record
from hdrbench.data.calibration.record import Calibration
from hdrbench.data.scene import Scene
from hdrbench.errors import InputError
from hdrbench.files import compute_digest, compute_file_digest, format_csv, parse_csv, read_text, write_file
from hdrbench.paths import (
    MANIFEST_FILE,
    METADATA_FILE,
    get_dataset_directory,
    is_prepared_dataset,
    list_prepared_datasets,
)

FORMAT = 1
METADATA_BACKUP_FILE = ".set.json"  # rebuilding a corrupt dataset needs its metadata
EXPOSURE_FILE = "exposure.txt"
CLIP_FRAME_DIRECTORY, CLIP_TRUTH_DIRECTORY = "LDR_in", "HDR_gt"
_CLIP_COLUMNS = ("clip_length", "frame_rate")
SAMPLE_DATASETS = ("sample-single", "sample-brackets")
_MAX_FILE_BYTES = 2**30


class CorruptDatasetError(InputError):
    """The files of a prepared dataset differ from those that `prepare` wrote."""


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One scene or video clip of a prepared dataset. Methods take the directory of that dataset.

    Where a method returns one image's paths or pixels, a clip is represented by its middle image.
    """

    scene: str
    source: str
    """The key of its source in `DatasetMetadata.sources`."""
    split: str
    group: str
    """Scenes of one group show the same location, and are one sampling unit in statistics."""
    height: int
    width: int
    stops: str
    """The exposure of each frame in stops above the shortest, separated by spaces."""
    truth: str
    """The path of the truth relative to the split's directory; empty if there is none."""
    frames_digest: str
    truth_digest: str
    clip_length: int = 0
    """The number of images of a clip, each of which is one frame with a truth; 0 for a still scene."""
    frame_rate: float = 0

    @property
    def frame_count(self) -> int:
        return len(self.stops.split())

    def get_frame_paths(self, directory: Path) -> list[Path]:
        if self.clip_length:
            return [directory / self.split / format_clip_image_names(self.scene, self.clip_length // 2)[0]]
        return [directory / self.split / name for name in format_frame_names(self.scene, self.frame_count)]

    def get_truth_path(self, directory: Path) -> Path | None:
        if self.clip_length:
            return directory / self.split / format_clip_image_names(self.scene, self.clip_length // 2)[1]
        return directory / self.split / self.truth if self.truth else None

    def list_clip_paths(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the paths of all frames of a clip, and those of all its truths."""
        root = directory / self.split
        names = [format_clip_image_names(self.scene, index) for index in range(self.clip_length)]
        return [root / frame for frame, _ in names], [root / truth for _, truth in names]

    def list_paths(self, directory: Path) -> list[Path]:
        """Return every file: the frames, the exposure file of a bracket, and the truths."""
        if self.clip_length:
            return [path for paths in self.list_clip_paths(directory) for path in paths]
        paths = self.get_frame_paths(directory)
        if self.frame_count > 1:
            paths.append(paths[0].with_name(EXPOSURE_FILE))
        if truth_path := self.get_truth_path(directory):
            paths.append(truth_path)
        return paths

    def load_scene(self, directory: Path) -> Scene:
        """Decode the frames and the truth. Raises InputError for a missing or unreadable file."""
        from hdrbench.images import read_image

        frames = np.stack([read_image(path) for path in self.get_frame_paths(directory)])
        times = np.exp2([float(stop) for stop in self.stops.split()])
        truth_path = self.get_truth_path(directory)
        return Scene(self.scene, frames, times, read_image(truth_path) if truth_path else None)

    def verify_files(self, directory: Path) -> None:
        """Raise CorruptDatasetError, naming the file, unless every file matches its recorded digest."""
        for path in self.list_paths(directory):
            if not path.is_file():
                raise CorruptDatasetError(f"{path} is missing")
        if self.clip_length:
            self._verify_clip_files(directory)
        else:
            self._verify_scene_files(directory)

    def _verify_clip_files(self, directory: Path) -> None:
        frame_paths, truth_paths = self.list_clip_paths(directory)
        if compute_content_digest(frame_paths, f"{self.frame_rate} fps") != self.frames_digest:
            raise CorruptDatasetError(f"{frame_paths[0].parent} has changed")
        if compute_content_digest(truth_paths) != self.truth_digest:
            raise CorruptDatasetError(f"{truth_paths[0].parent} has changed")

    def _verify_scene_files(self, directory: Path) -> None:
        frame_paths, is_bracket = self.get_frame_paths(directory), self.frame_count > 1
        if compute_content_digest(frame_paths, self.stops) != self.frames_digest:
            raise CorruptDatasetError(f"{frame_paths[0].parent if is_bracket else frame_paths[0]} has changed")
        exposure_path = frame_paths[0].with_name(EXPOSURE_FILE)
        if is_bracket and exposure_path.read_bytes().split() != self.stops.encode().split():
            raise CorruptDatasetError(f"{exposure_path} has changed")
        truth_path = self.get_truth_path(directory)
        if truth_path and compute_content_digest([truth_path]) != self.truth_digest:
            raise CorruptDatasetError(f"{truth_path} has changed")


class SourceMetadata(Record):
    """One source image, pair or bracket of a prepared dataset."""

    name: str
    signature: str
    """See `duplicates.compute_signature`."""
    calibration: Annotated[Calibration | None, OMIT_IF_FALSY] = None
    """The response curve and exposures that were estimated for a bracket."""


class DatasetMetadata(Record):
    """The content of `set.json`."""

    format: int = FORMAT
    card: DatasetCard
    paths: dict[str, list[str]]
    """The archives and directories that the sources of each card were read from."""
    plan: str
    """A digest of the settings and of the source files' sizes and timestamps."""
    notes: list[str]
    identity: str
    """A digest of the settings and the source files' bytes. Unlike `fingerprint`, it is equal on every processor."""
    recipe: dict[str, Any]
    """The fields of `Preparation` exactly as `fingerprint` hashed them; `preparation` parses them."""
    fingerprint: str
    """A digest of the settings and of every scene's bytes."""
    sources: dict[str, SourceMetadata]
    conditions: dict[str, list[str]] = {}
    """The scenes of each labelled condition."""

    @property
    def is_simulated(self) -> bool:
        """Whether hdrbench rendered the frames from HDR images."""
        return self.card.source == "radiance"

    @property
    def preparation(self) -> Preparation:
        return validate_record(Preparation, self.recipe, METADATA_FILE)


@dataclass(frozen=True)
class PreparedDataset:
    directory: Path
    rows: list[ManifestRow]
    metadata: DatasetMetadata

    @classmethod
    def open(cls, name: str) -> Self:
        """Read the manifest and metadata of the dataset `name`, without reading its images.

        Raises:
            CorruptDatasetError: Either file is missing or has changed.
            InputError: There is no such dataset, or its format is newer than `FORMAT`.
        """
        directory, metadata = get_dataset_directory(name), read_metadata(name)
        try:
            rows = read_manifest(directory)
        except ValueError:
            rows = []
        if compute_fingerprint(metadata.recipe, rows) != metadata.fingerprint:
            raise CorruptDatasetError(f"{directory / MANIFEST_FILE} is missing or has changed")
        return cls(directory, rows, metadata)

    def write_index(self) -> None:
        """Write the manifest and both copies of the metadata."""
        columns = [field.name for field in fields(ManifestRow) if self.has_clips or field.name not in _CLIP_COLUMNS]
        write_file(self.directory / MANIFEST_FILE, format_csv(columns, map(asdict, self.rows)))
        card = self.metadata.card.model_dump(
            mode="json", exclude_defaults=True, exclude={"files", "sha256", "downloads"}
        )
        content = self.metadata.model_dump(mode="json") | {"card": card}
        text = json.dumps(content | {"digest": compute_digest(content)}, indent=1) + "\n"
        for name in (METADATA_FILE, METADATA_BACKUP_FILE):
            write_file(self.directory / name, text)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def has_clips(self) -> bool:
        """Whether its rows are video clips. A dataset never mixes them with still scenes."""
        return bool(self.rows) and self.rows[0].clip_length > 0

    def select_split(self, split: str) -> list[ManifestRow]:
        """Return the rows of the split "train" or "test"."""
        return [row for row in self.rows if row.split == split]

    def verify_files(self, rows: Iterable[ManifestRow]) -> None:
        """Raise CorruptDatasetError unless the files of `rows` match their digests."""
        for row in rows:
            row.verify_files(self.directory)


def format_frame_names(scene: str, frame_count: int) -> list[str]:
    """Return the frames' paths in a split: HDR-Real's layout for one frame, Kalantari's for a bracket."""
    if frame_count == 1:
        return [f"LDR_in/{scene}.png"]
    return [f"{scene}/frame_{index + 1:02}.png" for index in range(frame_count)]


def format_clip_image_names(clip: str, index: int) -> tuple[str, str]:
    """Return the paths, in a split, of the frame and the truth with `index`."""
    return f"{clip}/{CLIP_FRAME_DIRECTORY}/{index:06}.png", f"{clip}/{CLIP_TRUTH_DIRECTORY}/{index:06}.exr"


def compute_content_digest(paths: Sequence[Path], stops: str = "") -> str:
    return compute_digest([compute_file_digest(path) for path in paths], stops)


def compute_fingerprint(settings: dict[str, Any], rows: Sequence[ManifestRow]) -> str:
    """Hash the preparation `settings` and each scene's content. The paths of the sources are not included."""
    scenes = [
        (row.scene, row.split, row.group, row.truth, row.stops, row.frames_digest, row.truth_digest) for row in rows
    ]
    return compute_digest(settings, scenes)


def read_manifest(directory: Path) -> list[ManifestRow]:
    """Parse the manifest in `directory`. Raises ValueError if it is missing or malformed."""
    records = parse_csv(read_text(directory / MANIFEST_FILE, _MAX_FILE_BYTES))
    return TypeAdapter(list[ManifestRow]).validate_python(records)


def read_metadata(name: str, file_name: str = METADATA_FILE) -> DatasetMetadata:
    """Read the metadata of the dataset `name`. Raises the errors of `PreparedDataset.open`."""
    directory = get_dataset_directory(name)
    if not is_prepared_dataset(directory):
        raise build_lookup_error("prepared dataset", name, list_prepared_datasets())
    path = directory / file_name
    try:
        content: dict[str, Any] = dict(json.loads(read_text(path, _MAX_FILE_BYTES)))
    except ValueError, TypeError, RecursionError:
        content = {}
    if content.get("format", FORMAT) != FORMAT:
        raise InputError(f"{directory} has format {content['format']}, from a newer hdrbench; upgrade to open it")
    if content.pop("digest", None) != compute_digest(content):
        raise CorruptDatasetError(f"{path} is missing or has changed")
    return validate_record(DatasetMetadata, content, path)


def format_prediction_instructions(datasets: Iterable[PreparedDataset]) -> str:
    """Describe where the test inputs of each dataset are, and how to name the predictions."""
    lines = []
    for dataset in datasets:
        if not (rows := dataset.select_split("test")):
            continue
        if dataset.has_clips:
            lines += [
                f"{dataset.name}: inputs are in {dataset.directory / 'test' / 'CLIP' / CLIP_FRAME_DIRECTORY}",
                "  for each clip, write a directory of its name with one linear .exr, .hdr or .pfm per PNG, "
                f"such as {rows[0].scene}/000000.exr",
            ]
            continue
        input_directory, input_description = rows[0].get_frame_paths(dataset.directory)[0].parent, "PNG"
        if rows[0].frame_count > 1:
            input_directory = input_directory.parent
            input_description = f"directory (frames from short to long, stops in {EXPOSURE_FILE})"
        lines += [
            f"{dataset.name}: inputs are in {input_directory}",
            f"  for each {input_description}, write one linear .exr, .hdr or .pfm of its name, "
            f"such as {rows[0].scene}.exr",
        ]
    return "\n".join(lines)
