"""Loads the truth and the aligned predictions of a scored scene, for the viewer and the comparison figure."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from hdrbench.data.dataset import ManifestRow, PreparedDataset
from hdrbench.data.scene import get_reference_index, linearize_frame
from hdrbench.errors import InputError
from hdrbench.files import compute_digest
from hdrbench.images import read_hdr_image
from hdrbench.images.types import Image
from hdrbench.results.leaderboard import Leaderboard, LeaderboardRow
from hdrbench.results.notable_scenes import select_notable_scenes
from hdrbench.results.store import open_store
from hdrbench.scoring.aligned_image import AlignedImage
from hdrbench.scoring.protocols import find_protocol
from hdrbench.scoring.scorer import Scorer

# Keeps a black reference frame usable as the target of the alignment.
_BLACK_LEVEL = np.float32(1e-6)


@dataclass
class SceneView:
    """One scene of a leaderboard. Pixels are loaded on first use."""

    board: Leaderboard
    directory: Path
    manifest_row: ManifestRow

    @property
    def name(self) -> str:
        return self.manifest_row.scene

    @cached_property
    def scorer(self) -> Scorer:
        """Without a truth, predictions are aligned to the reference frame, so that they are equally bright."""
        scene = self.manifest_row.load_scene(self.directory)
        if self.board.protocol and scene.truth is not None:
            return Scorer(self.board.protocol, scene.truth)
        reference_frame = scene.frames[get_reference_index(len(scene.frames))]
        return Scorer(find_protocol("standard"), linearize_frame(reference_frame) + _BLACK_LEVEL)

    def load_prediction(self, row: LeaderboardRow) -> AlignedImage:
        """Load a model's prediction, cropped and scaled as it was for scoring.

        Raises:
            InputError: The prediction is not available. The message gives the reason.
        """
        if row.is_stale:
            raise InputError(row.status)
        if self.name in row.failures:
            raise InputError(f"failed: {row.failures[self.name]}")
        return self.scorer.align(self._read_prediction(row))[0]

    def _read_prediction(self, row: LeaderboardRow) -> Image:
        if self.name in row.entry.files:
            return read_hdr_image(Path(row.entry.files[self.name]))
        prediction = open_store().read_prediction(row.entry.predictions[self.name])
        if prediction is None:
            raise InputError("the prediction is no longer in the cache; run the model again with --no-cache")
        return prediction.image


@dataclass(frozen=True)
class SceneLoader:
    """The prepared dataset of a leaderboard."""

    board: Leaderboard
    directory: Path
    manifest_rows: dict[str, ManifestRow]

    @classmethod
    def open(cls, board: Leaderboard) -> SceneLoader:
        """Raises InputError if the dataset was deleted, or prepared differently, after it was scored."""
        try:
            dataset = PreparedDataset.open(board.dataset)
        except InputError:
            raise InputError("the prepared dataset was not available when this report was written") from None
        if dataset.metadata.fingerprint != board.entry.dataset.fingerprint:
            raise InputError("the dataset was prepared differently after it was scored")
        return cls(board, dataset.directory, {row.scene: row for row in dataset.select_split("test")})

    def create_view(self, scene: str) -> SceneView:
        """Return a new view of a scene. Its pixels are freed with it."""
        return SceneView(self.board, self.directory, self.manifest_rows[scene])


def reduce_image(image: Image, scale: float) -> Image:
    """Shrink `image` (H x W x channels) by area averaging. A `scale` of 1 or more leaves it unchanged."""
    if scale >= 1:
        return image
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    return np.asarray(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), np.float32)


def compute_prediction_key(row: LeaderboardRow, scene: str) -> str:
    """Return a key that changes whenever a model's aligned prediction of a scene does.

    It covers the scores, because `--no-cache` can store another prediction under the same result key.
    """
    result = row.results.get(scene)
    return compute_digest(row.entry.results.get(scene), row.is_stale, result and (result.values, result.failure))


def list_notable_scenes(board: Leaderboard) -> list[str]:
    """Return the scenes that are notable for some model, with those that are so for the most models first."""
    votes = Counter(scene for row in board.rows for scene in select_notable_scenes(row.results, board.protocol))
    return [scene for scene, _ in votes.most_common()]
