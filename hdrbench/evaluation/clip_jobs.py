"""Predicting and scoring a clip one image at a time, in workers. Predictions wait on disk until the gain is known."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from hdrbench.data.clips import list_hdr_images
from hdrbench.errors import InputError
from hdrbench.evaluation.jobs import Job, SceneContext
from hdrbench.evaluation.scene_loading import VerifiedFiles, require_scene_size, verify_scene
from hdrbench.images import read_hdr_image, read_image
from hdrbench.images.types import Image
from hdrbench.inference.cache_keys import compute_prediction_key

type ImageReader = Callable[[int], Image]


def _open_images(paths: Sequence[Path], verify: Callable[[], None], read: Callable[[Path], Image]) -> ImageReader:
    files = VerifiedFiles(paths, verify)
    return lambda index: files.read(lambda: read(paths[index]), [paths[index]])


def open_clip_frames(scene: SceneContext) -> ImageReader:
    """Return a reader of the clip's LDR frames. Both raise InputError if the files differ from the planned ones."""
    return _open_images(scene.row.list_clip_paths(scene.directory)[0], lambda: verify_scene(scene), read_image)


def open_clip_truths(scene: SceneContext) -> ImageReader:
    """Return a reader of the clip's truths, as `open_clip_frames` does."""
    return _open_images(scene.row.list_clip_paths(scene.directory)[1], lambda: verify_scene(scene), read_image)


def open_predicted_clip(directory: Path, job: Job) -> ImageReader:
    """Return a reader of the prediction files in `directory`. Raises InputError if any is missing or has changed."""
    paths, expected_length = list_hdr_images(directory), job.scene.row.clip_length

    def verify() -> None:
        if compute_prediction_key(paths) != job.prediction_key:
            raise InputError(f"{directory} has changed since the run started; run again")
        if len(paths) != expected_length:
            raise InputError(f"{directory} has {len(paths)} HDR files, but the clip has {expected_length} frames")

    return _open_images(paths, verify, lambda path: require_scene_size(read_hdr_image(path), path, job.scene))


class ImageSpool:
    """Float32 images of one `shape` in an unnamed file in `directory`, which even a killed process cannot leave."""

    def __init__(self, directory: Path, shape: tuple[int, ...]) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115 - `close` closes it
        self._shape = shape

    def append(self, image: Image) -> None:
        self._file.write(image.tobytes())

    def read(self, index: int) -> Image:
        image = np.empty(self._shape, np.float32)
        self._file.seek(index * image.nbytes)
        self._file.readinto(image.data)
        return image

    def close(self) -> None:
        self._file.close()
