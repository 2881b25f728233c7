"""Detection of predictions that were saved with the wrong convention: channel order, row order or encoding.

Each test looks for the signature of one mistake, so that a prediction that is only inaccurate shows no defect.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from hdrbench.console import format_count, format_names
from hdrbench.images.colour import compute_channel_maximum, compute_luminance
from hdrbench.images.sampling import sample_pixels
from hdrbench.images.transfer import decode_gamma
from hdrbench.images.types import Image

type Values = NDArray[np.float64]

_MIN_SAMPLE_COUNT = 100
_DARK_PERCENTILE, _BRIGHT_PERCENTILE = 20, 90  # Noise dominates below, and clipping above.
_WELL_EXPOSED_CODES = (0.1, 0.95)
_MIN_DEVIATION = 0.01  # The natural-log spread under which an image is flat or grey, and shows no defect.
_MAX_SWAPPED_CORRELATION = -0.6
_MAX_REMAINING_ERROR = 0.4  # The fraction of the error that may remain after flipping.
_MIN_ENCODED_CORRELATION = 0.8
_MAX_ENCODED_SLOPE = 0.7
_CROP_MULTIPLES = (64, 32, 16, 8, 4, 2)


class PredictionDefect(StrEnum):
    """A mistake in how a prediction was saved. The value is the text of the warning."""

    SWAPPED_CHANNELS = "the channel order looks like BGR, not RGB; swap red and blue before saving"
    FLIPPED_ROWS = "the rows look flipped vertically; PFM files store the bottom row first"
    NOT_LINEAR = "the values do not look linear; undo the gamma or mu-law encoding before saving"


def diagnose_prediction(prediction: Image, truth: Image) -> list[PredictionDefect]:
    """Return the defects that `prediction` shows against `truth`. Both are finite (H, W, 3), in any scale."""
    truth_samples, samples = sample_pixels(truth), sample_pixels(prediction)
    is_midtone = _select_midtones(truth_samples)
    defects = []
    if _is_flipped(samples, flipped := sample_pixels(prediction[::-1]), truth_samples):
        defects.append(PredictionDefect.FLIPPED_ROWS)
        samples = flipped
    is_usable = is_midtone & (samples.min(axis=-1) > 0)
    if is_usable.sum() < _MIN_SAMPLE_COUNT:
        return defects
    pixels, truth_pixels = samples[is_usable], truth_samples[is_usable]
    if _is_swapped(pixels, truth_pixels):
        defects.append(PredictionDefect.SWAPPED_CHANNELS)
    if _is_display_encoded(pixels, truth_pixels):
        defects.append(PredictionDefect.NOT_LINEAR)
    return defects


def is_channel_order_swapped(truth: Image, frame: Image) -> bool:
    """Return whether a linear `truth` has red and blue exchanged against its display-encoded `frame` (H, W, 3)."""
    truth_samples, codes = sample_pixels(truth), sample_pixels(frame)
    lowest, highest = _WELL_EXPOSED_CODES
    is_well_exposed = (codes.min(axis=-1) > lowest) & (compute_channel_maximum(codes) < highest)
    is_usable = is_well_exposed & (truth_samples.min(axis=-1) > 0)
    if is_usable.sum() < _MIN_SAMPLE_COUNT:
        return False
    return _is_swapped(truth_samples[is_usable], decode_gamma(codes[is_usable]))


def format_defect_warnings(source_name: str, defects_by_scene: Mapping[str, Collection[PredictionDefect]]) -> list[str]:
    """Return a warning per defect that at least half of the scenes show. A mistake in saving affects every file."""
    warnings = []
    for defect in PredictionDefect:
        scenes = [scene for scene, defects in defects_by_scene.items() if defect in defects]
        if scenes and 2 * len(scenes) >= len(defects_by_scene):
            checked = format_count(len(defects_by_scene), "checked scene")
            warnings.append(f"warning: {source_name}: {defect} ({len(scenes)} of {checked}: {format_names(scenes)})")
    return warnings


def describe_size_mismatch(prediction_shape: tuple[int, ...], truth_shape: tuple[int, ...]) -> str:
    """Return "WxH, but the truth is WxH", followed by the remedy if the two sizes suggest the cause."""
    size, truth_size = prediction_shape[:2], truth_shape[:2]
    return (
        f"{size[1]}x{size[0]}, but the truth is {truth_size[1]}x{truth_size[0]}{suggest_size_remedy(size, truth_size)}"
    )


def suggest_size_remedy(size: tuple[int, ...], truth_size: tuple[int, ...]) -> str:
    """Return a clause to append to a size error, or "". Both sizes list their axes in the same order."""
    if size == truth_size[::-1]:
        return "; its width and height are exchanged"
    for multiple in _CROP_MULTIPLES:
        if size == tuple(length // multiple * multiple for length in truth_size):
            return (
                "; it looks cropped to a multiple of the network's stride. Pad the input to that multiple instead, "
                "and crop the output back to the input's size"
            )
        if size == tuple(-(-length // multiple) * multiple for length in truth_size):
            return "; it looks padded to a multiple of the network's stride. Crop the output to the input's size"
    return ""


def _select_midtones(truth: Image) -> NDArray[np.bool_]:
    luminance = compute_luminance(truth)
    dark, bright = np.percentile(luminance, [_DARK_PERCENTILE, _BRIGHT_PERCENTILE])
    return np.asarray((luminance >= dark) & (luminance <= bright) & (truth.min(axis=-1) > 0))


def _compute_correlation(first: Values, second: Values) -> float:
    if min(first.std(), second.std()) < _MIN_DEVIATION:
        return 0.0
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _compute_log_luminance(image: Image) -> Values:
    luminance = compute_luminance(image).astype(np.float64)
    floor = np.max([np.percentile(luminance, 1), 1e-6 * luminance.max(), np.finfo(np.float32).tiny])
    return np.asarray(np.log(np.maximum(luminance, floor)))


def _is_flipped(samples: Image, flipped_samples: Image, truth: Image) -> bool:
    log_truth = _compute_log_luminance(truth)
    error, flipped_error = (
        1 - _compute_correlation(_compute_log_luminance(image), log_truth) for image in (samples, flipped_samples)
    )
    is_different = error > _MIN_DEVIATION
    return is_different and flipped_error < _MAX_REMAINING_ERROR * min(error, 1)


def _is_swapped(pixels: Image, reference: Image) -> bool:
    """Compare log(red / blue) of positive pixels (N, 3). A correlation ignores white balance and contrast."""
    log_ratios = [np.log(image[:, 0].astype(np.float64) / image[:, 2]) for image in (pixels, reference)]
    return _compute_correlation(*log_ratios) < _MAX_SWAPPED_CORRELATION


def _is_display_encoded(pixels: Image, truth: Image) -> bool:
    """Return whether positive `pixels` (N, 3) follow `truth` with both contrast and saturation compressed.

    Gamma 2.2 scales both by 0.45 in the log domain, and the mu-law by less. A weak reconstruction of a tone-mapped
    input also has low contrast, but keeps its saturation.
    """
    brightness, chroma = _split_brightness_and_chroma(pixels)
    truth_brightness, truth_chroma = _split_brightness_and_chroma(truth)
    if _compute_correlation(brightness, truth_brightness) < _MIN_ENCODED_CORRELATION:
        return False
    is_grey = truth_chroma.std() < _MIN_DEVIATION
    is_desaturated = is_grey or chroma.std() < _MAX_ENCODED_SLOPE * truth_chroma.std()
    return bool(is_desaturated and brightness.std() < _MAX_ENCODED_SLOPE * truth_brightness.std())


def _split_brightness_and_chroma(pixels: Image) -> tuple[Values, Values]:
    """Return the mean log channel (N), and each channel's difference from it (N, 3) without the colour cast."""
    log_pixels = np.log(pixels.astype(np.float64))
    brightness = log_pixels.mean(axis=1)
    chroma = log_pixels - brightness[:, None]
    return brightness, chroma - chroma.mean(axis=0)
