"""Finds the region of a scene in which the predictions of several models differ most visibly."""

from collections.abc import Sequence

import cv2
import numpy as np

from hdrbench.data.crops import Box
from hdrbench.images.colour import compute_luminance, render_preview
from hdrbench.images.types import Image
from hdrbench.reporting.scene_views import reduce_image

BOX_FRACTION = 0.25
ANALYSIS_SIDE = 128
# The band of visible structure, as Gaussian sigmas in pixels of the reduced image. Noise is finer, and a difference
# in the tone curve is coarser.
FINE_SIGMA, COARSE_SIGMA = 0.8, 4.0


def select_box(predictions: Sequence[Image], truth: Image) -> tuple[Box, float]:
    """Select a square with `BOX_FRACTION` of the shorter side.

    The images are tone-mapped with one exposure and band-pass filtered. A box scores the geometric mean of the
    spread between the predictions and of the truth's own contrast, so neither noise nor a blank area scores highly.
    A single prediction is compared with the truth.

    Args:
        predictions: Linear RGB, each H x W x 3, aligned to `truth`.
        truth: Linear RGB, H x W x 3.

    Returns:
        The box with the highest score, and that score, which is comparable between scenes.
    """
    height, width = truth.shape[:2]
    scale = min(1.0, ANALYSIS_SIDE / min(height, width))
    reduced = [reduce_image(image, scale) for image in (*predictions, truth)]
    bands = [_filter_band(compute_luminance(render_preview(image, reduced[-1]))) for image in reduced]
    window = max(1, int(min(bands[0].shape) * BOX_FRACTION))
    spread = np.std(bands[:-1] if len(predictions) > 1 else bands, axis=0)
    scores = np.sqrt(_average_windows(spread, window) * _average_windows(np.abs(bands[-1]), window))
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    side = max(1, int(min(height, width) * BOX_FRACTION))
    box = Box(min(round(row / scale), height - side), min(round(column / scale), width - side), side)
    return box, float(scores.max())


def _filter_band(luminance: Image) -> Image:
    fine, coarse = (cv2.GaussianBlur(luminance, (0, 0), sigma) for sigma in (FINE_SIGMA, COARSE_SIGMA))
    return np.asarray(fine - coarse)


def _average_windows(values: Image, window: int) -> Image:
    """Return the mean of every square of side `window` that lies within `values`, indexed by its top left corner."""
    means = np.asarray(cv2.boxFilter(values, -1, (window, window), anchor=(0, 0)))
    return np.maximum(means[: len(values) - window + 1, : values.shape[1] - window + 1], 0)
