"""Scoring a video clip with one white point and one gain, while holding only a few of its images."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.errors import InputError, TooSmallError
from hdrbench.images.types import Image
from hdrbench.scoring import clip_cvvdp
from hdrbench.scoring.flicker import FlickerMeter
from hdrbench.scoring.scorer import SceneScores, Scorer

CLIP_SCORING_VERSION = 1
"""Part of the cache key of a clip's scores. Increment it whenever a change moves them."""

_MAX_ALIGNMENT_PIXELS = 2 * 10**6
_MAXIMUM_VALUE = 1e30  # leaves room in float32 for the conversion to cd/m2


@dataclass(frozen=True)
class ClipPair:
    """A predicted clip and its truth. The functions return linear RGB (H, W, 3) by index, and are called repeatedly."""

    read_prediction: Callable[[int], Image]
    read_truth: Callable[[int], Image]
    length: int
    frame_rate: float


def score_clip(protocol: ProtocolCard, clip: ClipPair, device: str = "cpu") -> SceneScores:
    """Apply `protocol` to a clip.

    Returns:
        The protocol's metrics pooled over the images, `flicker`, and `cvvdp` as a video metric if it is installed.

    Raises:
        InputError: The truth is black throughout, or does not suit the protocol.
    """
    white, gain = _fit_white_and_gain(protocol, clip)

    def read_prediction(index: int) -> Image:
        return _crop_and_scale(clip.read_prediction(index), protocol.border, gain / white)

    def read_truth(index: int) -> Image:
        return _crop_and_scale(clip.read_truth(index), protocol.border, 1 / white)

    image_metrics = [key for key in protocol.metrics if key != "cvvdp"]
    image_protocol = protocol.model_copy(
        update={"align": "none", "absolute": False, "border": 0, "metrics": image_metrics}
    )
    scores, flicker_meter = SceneScores({}, gain, white), FlickerMeter()
    values_by_key: dict[str, list[float]] = defaultdict(list)
    for index in range(clip.length):
        prediction, truth = read_prediction(index), read_truth(index)
        flicker_meter.add_image(prediction, truth)
        image_scores = Scorer(image_protocol, truth, device).score(prediction)
        scores.too_small.update(image_scores.too_small)
        for key, value in image_scores.values.items():
            values_by_key[key].append(value)
    scores.values.update({key: _pool_values(key, values) for key, values in values_by_key.items()})
    scores.values["flicker"] = flicker_meter.compute()
    if clip_cvvdp.is_cvvdp_installed():
        nits = np.float32(protocol.nits)
        try:
            scores.values["cvvdp"] = clip_cvvdp.compute_video_cvvdp(
                lambda index: read_prediction(index) * nits,
                lambda index: read_truth(index) * nits,
                clip.length,
                clip.frame_rate,
                protocol.ppd,
            )
        except TooSmallError as error:
            scores.too_small["cvvdp"] = str(error)
    return scores


def _crop_and_scale(image: Image, border: int, factor: float = 1) -> Image:
    height, width = image.shape[:2]
    if min(height, width) <= 2 * border:
        raise InputError(f"a border of {border} leaves nothing of {width}x{height} pixels")
    cropped = image[border : height - border, border : width - border]
    return np.clip(cropped * np.float64(factor), 0, _MAXIMUM_VALUE).astype(np.float32)


def _fit_white_and_gain(protocol: ProtocolCard, clip: ClipPair) -> tuple[float, float]:
    """Align the clip as if it were one image. A long clip is represented by a random sample of its pixels."""
    rng, sample_size = np.random.default_rng(0), max(1, _MAX_ALIGNMENT_PIXELS // clip.length)
    prediction_samples, truth_samples = [], []
    for index in range(clip.length):
        prediction = _crop_and_scale(clip.read_prediction(index), protocol.border).reshape(-1, 1, 3)
        truth = _crop_and_scale(clip.read_truth(index), protocol.border).reshape(-1, 1, 3)
        if len(truth) > sample_size:
            brightest = [truth.argmax() // 3, prediction.argmax() // 3]  # for protocols that align the maximum
            pixel_indices = np.append(rng.integers(len(truth), size=sample_size), brightest)
            prediction, truth = prediction[pixel_indices], truth[pixel_indices]
        prediction_samples.append(prediction)
        truth_samples.append(truth)
    scorer = Scorer(protocol.model_copy(update={"border": 0, "curve_correction": False}), np.concat(truth_samples))
    return scorer.white, scorer.align(np.concat(prediction_samples))[1]


def _pool_values(key: str, values: Sequence[float]) -> float:
    """Return the mean, but for a PSNR that of the mean squared error, which one exact image cannot make infinite."""
    if "psnr" not in key:
        return fmean(values)
    mean_squared_error = fmean(10 ** (-value / 10) for value in values)
    return -10 * math.log10(mean_squared_error) if mean_squared_error else math.inf
