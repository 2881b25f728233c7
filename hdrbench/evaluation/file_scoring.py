"""Scoring two HDR files, or two directories of them, without a prepared dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from hdrbench.catalog.protocol_card import ProtocolCard
from hdrbench.console import format_names, print_message, track_progress
from hdrbench.errors import InputError
from hdrbench.evaluation.prediction_files import index_hdr_files, remove_common_suffix
from hdrbench.files import normalize_name
from hdrbench.images import is_generated_file, read_hdr_image, read_header, write_image
from hdrbench.images.colour import compute_luminance, render_preview
from hdrbench.images.diagnostics import (
    PredictionDefect,
    diagnose_prediction,
    format_defect_warnings,
    suggest_size_remedy,
)
from hdrbench.images.types import Image
from hdrbench.processes import map_in_workers
from hdrbench.scoring.aligned_image import AlignedImage
from hdrbench.scoring.memory import count_pairs_that_fit
from hdrbench.scoring.scorer import Scorer

_TRUTH_SUFFIXES = tuple(
    separator + word for separator in "_-." for word in ("gt", "truth", "ref", "reference", "target", "hdr")
)
_HEAT_MAP_OPACITY = 0.7


@dataclass(frozen=True)
class FilePair:
    """A prediction and its truth. `map_path` receives their visibility map, if one is requested."""

    name: str
    prediction_path: Path
    truth_path: Path
    map_path: Path | None = None


@dataclass(frozen=True)
class _PairResult:
    scores: dict[str, float]
    defects: list[PredictionDefect]


def score_files(
    prediction_path: Path,
    truth_path: Path,
    protocol: ProtocolCard,
    *,
    map_path: Path | None = None,
    max_workers: int = 1,
    device: str = "cpu",
) -> dict[str, dict[str, float]]:
    """Score predictions against their truths, and print a warning if they look wrongly saved.

    Args:
        prediction_path: An HDR file, or a directory of them.
        truth_path: The truth, or a directory of truths with the same names.
        protocol: The alignment and the metrics.
        map_path: The file, or for directories the directory, that receives HDR-VDP's visibility maps.
        max_workers: The largest number of worker processes.
        device: The torch device on which the metrics run.

    Returns:
        The scores by scene name and metric key.

    Raises:
        InputError: A file is unmatched, unreadable, not HDR, of another size than its truth, too small for a
            metric or too large for the memory, or a map would replace a file that it must not.
    """
    pairs = match_files(prediction_path, truth_path, map_path)
    worker_count = min(max_workers, len(pairs), *(_validate_size(pair, protocol) for pair in pairs))
    if prediction_path.is_dir():
        import joblib

        tasks = (joblib.delayed(_score_pair)(pair, protocol, device) for pair in pairs)
        results = list(track_progress(map_in_workers(tasks, worker_count), "scoring", len(pairs)))
    else:
        results = [_score_pair(pairs[0], protocol, device)]
    results_by_name = {pair.name: result for pair, result in zip(pairs, results, strict=True)}
    defects_by_name = {name: result.defects for name, result in results_by_name.items()}
    for warning in format_defect_warnings(str(prediction_path), defects_by_name):
        print_message(warning)
    return {name: result.scores for name, result in results_by_name.items()}


def match_files(prediction_path: Path, truth_path: Path, map_path: Path | None = None) -> list[FilePair]:
    """Pair two files, or the files of two directories by name. Raises InputError unless every file has a partner."""
    for path in (prediction_path, truth_path):
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
    if prediction_path.is_dir() != truth_path.is_dir():
        raise InputError(f"{prediction_path} and {truth_path} must be two files or two directories")
    if prediction_path.is_dir():
        return _match_directories(prediction_path, truth_path, map_path)
    if map_path and map_path.exists() and any(map(map_path.samefile, (prediction_path, truth_path))):
        raise InputError(f"{map_path} is an input, and would be overwritten; choose another --map")
    return [FilePair(prediction_path.stem, prediction_path, truth_path, map_path)]


def _match_directories(prediction_directory: Path, truth_directory: Path, map_directory: Path | None) -> list[FilePair]:
    predictions, truths = _index_directory(prediction_directory), _index_directory(truth_directory)
    if not remove_common_suffix(predictions, truths).keys() & truths.keys():
        truths = _remove_truth_suffix(truths)
    predictions = remove_common_suffix(predictions, truths)
    _require_names(prediction_directory, predictions, truths)
    _require_names(truth_directory, truths, predictions)
    pairs = []
    for key, path in predictions.items():
        name = _get_scene_name(key, path, prediction_directory)
        map_path = map_directory / f"{name}.visibility.png" if map_directory else None
        if map_path and map_path.exists() and not is_generated_file(map_path):
            raise InputError(f"{map_path} was not written by hdrbench, and would be overwritten; choose another --map")
        pairs.append(FilePair(name, path, truths[key], map_path))
    return pairs


def _index_directory(directory: Path) -> dict[str, Path]:
    if files := index_hdr_files(directory):
        return files
    raise InputError(f"{directory}: no HDR files in it (.exr, .hdr, .pfm, float TIFF, PQ or HLG images, .npy or .mat)")


def _remove_truth_suffix(truths: dict[str, Path]) -> dict[str, Path]:
    """Remove only a suffix that means "truth". Removing any suffix on both sides would pair `a_left` with `a_right`."""
    for suffix in _TRUTH_SUFFIXES:
        if all(name.endswith(suffix) for name in truths):
            return {name.removesuffix(suffix): path for name, path in truths.items()}
    return truths


def _require_names(directory: Path, files: Mapping[str, Path], other_files: Mapping[str, Path]) -> None:
    if unmatched := [path for name, path in other_files.items() if name not in files]:
        raise InputError(f"{directory} has no HDR file of the same name for {format_names(unmatched)}")


def _get_scene_name(key: str, path: Path, directory: Path) -> str:
    """Return the name that normalizes to `key`, in the spelling of the prediction's file or subdirectory."""
    name = path.stem if path.parent == directory else path.parent.name
    prefixes = (name[:length] for length in range(len(name), 0, -1))
    return next((prefix for prefix in prefixes if normalize_name(prefix) == key), key)


def _validate_size(pair: FilePair, protocol: ProtocolCard) -> int:
    """Check the sizes in both headers, and return how many such pairs fit in memory at once."""
    size, truth_size = (read_header(path).upright_size for path in (pair.prediction_path, pair.truth_path))
    if size != truth_size:
        raise InputError(
            f"{pair.prediction_path} is {_format_size(size)}, but {pair.truth_path} is {_format_size(truth_size)}"
            + suggest_size_remedy(size, truth_size)
        )
    width, height = size
    try:
        return count_pairs_that_fit(protocol, height, width)
    except InputError as error:
        raise InputError(f"{pair.truth_path}: {error}") from None


def _format_size(size: Sequence[int]) -> str:
    return "x".join(map(str, size))


def _score_pair(pair: FilePair, protocol: ProtocolCard, device: str) -> _PairResult:
    prediction, truth = read_hdr_image(pair.prediction_path), read_hdr_image(pair.truth_path)
    defects = diagnose_prediction(prediction, truth)
    try:
        scorer = Scorer(protocol, truth, device, low_memory=True)
        del truth  # Each image is freed as soon as its scaled copy exists.
        aligned, gain = scorer.align(prediction)
        del prediction
        scores = scorer.score_aligned(aligned, gain)
        if scores.too_small:
            raise InputError(f"{next(iter(scores.too_small.values()))}; choose other metrics with --metrics")
        if pair.map_path:
            write_image(pair.map_path, _render_visibility_map(scorer, aligned), bits=8, mark_generated=True)
    except InputError as error:
        raise InputError(f"{pair.truth_path}: {error}") from None
    return _PairResult(scores.values, defects)


def _render_visibility_map(scorer: Scorer, aligned: AlignedImage) -> Image:
    """Draw the probability of detection, from blue (0) to red (1), over a grey preview of the truth."""
    probability_codes = np.rint(scorer.compute_visibility(aligned) * 255).astype(np.uint8)
    heat_map = np.asarray(cv2.applyColorMap(probability_codes, cv2.COLORMAP_TURBO), np.float32)[..., ::-1] / 255
    background = compute_luminance(render_preview(scorer.truth.unit))[..., None]
    return np.asarray(np.clip(_HEAT_MAP_OPACITY * heat_map + (1 - _HEAT_MAP_OPACITY) * background, 0, 1))
