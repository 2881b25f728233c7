"""Columns that show why a model wins: PSNR-mu after curve correction, in clipped pixels and in moving pixels."""

import numpy as np

from hdrbench import metrics
from hdrbench.data.scene import Frames, Times
from hdrbench.images.types import Image
from hdrbench.metrics.backend.arrays import to_numpy
from hdrbench.scoring.masks import Mask, compute_clipped_mask, compute_moving_mask
from hdrbench.scoring.scorer import Scorer

DIAGNOSTICS_VERSION = 1
"""Part of the cache key of these columns. Increment it whenever a change moves their values."""

# A mask that covers this fraction of the image or less gives no score: a few pixels would make the mean noisy.
_MINIMUM_MASK_FRACTION = 0.005


class DiagnosticScorer:
    """Scores any number of predictions of one scene. The masks are computed once.

    Args:
        scorer: Holds the scene's truth, and supplies the protocol's crop and alignment.
        frames: The scene's codes in [0, 1], F x H x W x 3, from the shortest exposure to the longest.
        times: The F exposure times.
    """

    def __init__(self, scorer: Scorer, frames: Frames, times: Times) -> None:
        self._scorer = scorer
        cropped_frames = np.moveaxis(scorer.crop_border(np.moveaxis(frames, 0, 2)), 2, 0)
        self.clipped_mask = compute_clipped_mask(cropped_frames)
        self.moving_mask = compute_moving_mask(cropped_frames, times, scorer.truth.unit)

    def score(self, prediction: Image) -> dict[str, float]:
        """Score `prediction`, which is linear RGB of the truth's shape.

        Returns:
            `psnr_mu_corrected`, and `psnr_mu_clipped` and `psnr_mu_moving` if the scene has such pixels, in dB.
            The keys depend only on the scene.
        """
        scorer = self._scorer
        aligned = scorer.align(prediction)[0].unit
        corrected = aligned if scorer.protocol.curve_correction else scorer.correct_camera_curve(aligned)
        truth_mu = to_numpy(scorer.truth.mu)
        values = {"psnr_mu_corrected": metrics.psnr(metrics.mu_law(corrected), truth_mu)}
        for key, test, mask in (
            ("psnr_mu_clipped", corrected, self.clipped_mask),
            ("psnr_mu_moving", aligned, self.moving_mask),
        ):
            if mask.mean() > _MINIMUM_MASK_FRACTION:
                values[key] = metrics.psnr(metrics.mu_law(_select_pixels(test, mask)), _select_pixels(truth_mu, mask))
        return values


def _select_pixels(image: Image, mask: Mask) -> Image:
    """Return the N pixels of `image` in `mask` as an N x 1 x 3 image."""
    return image.reshape(-1, 1, 3).compress(mask.ravel(), axis=0)
