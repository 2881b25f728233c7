"""Hu et al. (CVPR 2013): for each outer frame, a latent image with its exposure and the reference frame's geometry.

The official code only aligns the stack. The merge of the latent images is hdrbench's own choice.
"""

import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import scipy.fft
from numpy.typing import NDArray

from hdrbench.data.scene import Frames, Times, linearize_frame
from hdrbench.images.types import Image
from hdrbench.processes import get_thread_limit
from hdrbench.zoo.classical.patch_based.intensity_mapping import (
    MAX_VALID,
    MIN_VALID,
    IntensityMapping,
    apply_mapping,
    match_quantiles,
    refit_mapping,
)
from hdrbench.zoo.classical.patch_based.patch_distance import Codes
from hdrbench.zoo.classical.patch_based.patch_match import (
    Distances,
    Field,
    clamp_field,
    compute_distances,
    quantize_image,
    search_field,
)
from hdrbench.zoo.classical.patch_based.resizing import pad_to_minimum_size
from hdrbench.zoo.classical.patch_based.voting import VoteAccumulator, Weights

_PATCH_SIZE, _INITIAL_PATCH_SIZE = 10, 7
_PATCH_CENTRES = (slice(5, -4), slice(5, -4))  # the pixels at which the patches' weights are looked up
_MAX_COARSEST_SIDE = 32
_EQUALIZATION_LEVEL_COUNT = 64
_DISTANCE_DECAY, _MAX_DECAY_PIXELS = 1.3, 20
_CONFIDENCE_PERCENTILE, _MIN_CONFIDENCE = 75, 0.6065
_CLIPPED_PRIOR_WEIGHT = 2.2e-16  # of the mapped reference where it is clipped; elsewhere the weight is 1
_GRADIENT_WEIGHT = 0.5


class Hu2013:
    """Hu's method on three frames, which it rounds to 8 bits.

    Args:
        seed: The seed of the randomized search. The result does not depend on the number of threads.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seeds = np.random.SeedSequence(seed).spawn(2)

    def predict(self, frames: Frames, times: Times) -> Image:
        """Return the radiance (H, W, 3) of three `frames` (3, H, W, 3), per unit of `times`."""
        dark, reference, bright = _round_to_codes(pad_to_minimum_size(frames))
        with ThreadPoolExecutor(get_thread_limit()) as executor:
            latents = executor.map(compute_latent_image, (reference, reference), (dark, bright), self._seeds)
            dark_latent, bright_latent = latents
        aligned = np.stack([dark_latent, reference / np.float32(255), bright_latent])
        return merge_aligned_frames(aligned[:, : frames.shape[1], : frames.shape[2]], times)


def merge_aligned_frames(frames: Frames, times: Times) -> Image:
    """Average with triangle weights, which are 1 for the dark frame above 0.5 and for the bright frame below 0.5."""
    weights = 1 - np.abs(2 * frames - 1)
    weights[0][frames[0] > 0.5] = 1
    weights[2][frames[2] < 0.5] = 1
    radiances = np.stack([linearize_frame(frame, time) for frame, time in zip(frames, times, strict=True)])
    total = weights.sum(0)
    return np.asarray(np.divide((weights * radiances).sum(0), total, out=radiances[1].copy(), where=total > 0))


def compute_latent_image(reference: Codes, source: Codes, seed: np.random.SeedSequence) -> Image:
    """Return an image (H, W, 3) in [0, 1] with the geometry of `reference` and the exposure of `source`."""
    rng = np.random.default_rng(seed)
    level_count = 1 + math.ceil(math.log2(min(reference.shape[:2]) / _MAX_COARSEST_SIDE))
    references, sources = _build_pyramid(reference, level_count), _build_pyramid(source, level_count)
    mapping, inverse_mapping = match_quantiles(reference, source)
    field, _ = search_field(_equalize_grey(references[-1]), _equalize_grey(sources[-1]), _INITIAL_PATCH_SIZE, rng)
    offsets = _expand_to_image_size(field, references[-1])
    for index in reversed(range(level_count)):
        level = _Level(references[index], sources[index], mapping, inverse_mapping)
        field = _resize_offsets(offsets, references[index])
        latent = level.mapped_reference if index == level_count - 1 else level.fill_invalid_values(field)
        for _ in range(min(30, 2 * index + 3)):
            field, distances = search_field(_round_to_codes(latent), sources[index], _PATCH_SIZE, rng, previous=field)
            latent = level.blend_votes(field, distances)
        offsets = _expand_to_image_size(field, references[index])
        if index > 0:
            latent_codes = quantize_image(latent)
            mapping = refit_mapping(mapping, references[index], latent_codes)
            inverse_mapping = refit_mapping(inverse_mapping, latent_codes, references[index])
    return latent


class _Level:
    """The quantities that stay fixed during the iterations at one pyramid level."""

    def __init__(
        self, reference: Codes, source: Codes, mapping: IntensityMapping, inverse_mapping: IntensityMapping
    ) -> None:
        self._reference, self._source = reference, source
        self.mapped_reference = apply_mapping(mapping, reference)
        self._mapped_source = quantize_image(apply_mapping(inverse_mapping, source))
        is_source_brighter = mapping[127:129, 0].mean() > 0.5
        self._is_invalid = reference <= 255 * MIN_VALID if is_source_brighter else reference >= 255 * MAX_VALID
        self._is_clipped = cv2.dilate(self._is_invalid.view(np.uint8), np.ones((2, 2), np.uint8)).view(bool)
        distances_to_valid = cv2.distanceTransform(
            self._is_invalid.any(2).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
        )
        self._decay = _DISTANCE_DECAY ** -np.minimum(distances_to_valid[_PATCH_CENTRES], _MAX_DECAY_PIXELS)
        self._window_areas = cv2.boxFilter(
            np.ones(reference.shape[:2], np.float32),
            -1,
            (_PATCH_SIZE, _PATCH_SIZE),
            anchor=(4, 4),
            normalize=False,
            borderType=cv2.BORDER_CONSTANT,
        )
        # The official vote reads 8-bit images, so negative gradients become 0.
        self._source_layers = np.maximum(_append_gradients(source.astype(np.float32)), 0)
        self._reference_layers = _append_gradients(self.mapped_reference)

    def fill_invalid_values(self, field: Field) -> Image:
        """Return the mapped reference frame with its invalid values replaced by a vote along `field`."""
        distances = compute_distances(quantize_image(self.mapped_reference), self._source, _PATCH_SIZE, field)
        voted, _ = self._vote(self._source_layers[..., :3], field, distances)
        return np.where(self._is_invalid, voted, self.mapped_reference)

    def blend_votes(self, field: Field, distances: Distances) -> Image:
        """Blend the values and gradients of the mapped reference and the vote, and return the best-fitting image."""
        voted, mean_weights = self._vote(self._source_layers, field, distances)
        prior_weights = np.where(self._is_clipped, np.float32(_CLIPPED_PRIOR_WEIGHT), np.float32(1))
        opacity = np.tile(mean_weights / (mean_weights + prior_weights), 3)
        voted -= self._reference_layers
        voted *= opacity
        voted += self._reference_layers
        return solve_screened_poisson(*np.split(voted, 3, 2)).clip(0, 1)

    def _vote(self, layers: Image, field: Field, distances: Distances) -> tuple[Image, Weights]:
        """Return the vote of `layers`, from codes to 8-bit values in [0, 1], and each pixel's mean weight (H, W, 1)."""
        reverse_distances = compute_distances(self._reference, self._mapped_source, _PATCH_SIZE, field)
        is_red_clipped = self._is_clipped[..., 0][_PATCH_CENTRES]
        confidences = np.where(is_red_clipped, _compute_confidences(reverse_distances), _compute_confidences(distances))
        votes = VoteAccumulator(layers, _PATCH_SIZE)
        votes.add_forward_votes(field, np.asarray(confidences * self._decay, np.float32))
        mean_weights = np.asarray(votes.get_total_weights() / self._window_areas, np.float32)
        return np.asarray(np.rint(votes.compute_mean()) / 255, np.float32), mean_weights[..., None]


def solve_screened_poisson(values: Image, x_gradients: Image, y_gradients: Image) -> Image:
    """Return the X (H, W, C) that minimizes |X - values|^2 + 0.5 |grad X - gradients|^2, with periodic borders."""
    height, width, _ = values.shape
    divergence = x_gradients - np.roll(x_gradients, 1, 1) + y_gradients - np.roll(y_gradients, 1, 0)
    spectrum = scipy.fft.rfft2(values - _GRADIENT_WEIGHT * divergence, axes=(0, 1))
    y_gains, x_gains = (4 * np.sin(np.pi * cycles) ** 2 for cycles in (np.fft.fftfreq(height), np.fft.rfftfreq(width)))
    spectrum *= (1 / (1 + _GRADIENT_WEIGHT * np.add.outer(y_gains, x_gains))).astype(np.float32)[..., None]
    return np.asarray(scipy.fft.irfft2(spectrum, (height, width), axes=(0, 1)), np.float32)


def _append_gradients(image: Image) -> Image:
    """Return (H, W, 9): `image` and its forward differences along x and y, which wrap around."""
    return np.dstack([image, np.roll(image, -1, 1) - image, np.roll(image, -1, 0) - image])


def _compute_confidences(distances: Distances) -> Weights:
    """Return a Gaussian of each distance, which is cut off at about the distances' 75th percentile."""
    spread = float(np.percentile(distances[:-1, :-1], _CONFIDENCE_PERCENTILE, method="hazen"))
    confidences = np.exp(-0.5 * np.square(distances.astype(np.float32) / max(spread, 1e-3)))
    return np.where(confidences > _MIN_CONFIDENCE, confidences, 0)


def _round_to_codes(image: NDArray[np.float32]) -> Codes:
    return np.rint(image * 255).astype(np.uint8)


def _build_pyramid(image: Codes, level_count: int) -> list[Codes]:
    levels = [image]
    for _ in range(level_count - 1):
        blurred = cv2.GaussianBlur(levels[-1].astype(np.float32), (5, 5), 1, borderType=cv2.BORDER_REFLECT)
        height, width = ((side + 1) // 2 for side in blurred.shape[:2])
        levels.append(np.floor(cv2.resize(np.rint(blurred), (width, height)) + 0.5).astype(np.uint8))
    return levels


def _equalize_grey(image: Codes) -> Codes:
    """Return the grey image with its histogram equalized to 64 levels, repeated in three channels."""
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    frequencies = np.bincount(grey.ravel(), minlength=256) / grey.size
    levels = np.floor((frequencies.cumsum() - frequencies / 2) * _EQUALIZATION_LEVEL_COUNT)
    table = _round_to_codes((levels / (_EQUALIZATION_LEVEL_COUNT - 1)).clip(0, 1))
    return np.dstack([table[grey]] * 3)


def _expand_to_image_size(field: Field, image: Codes) -> Field:
    """Return offsets for every pixel of `image`. The last 10 rows and columns repeat the ones before them."""
    interior = field[: image.shape[0] - _PATCH_SIZE, : image.shape[1] - _PATCH_SIZE]
    return np.pad(interior, ((0, _PATCH_SIZE), (0, _PATCH_SIZE), (0, 0)), "edge")


def _resize_offsets(offsets: Field, image: Codes) -> Field:
    """Return the field for the patches of `image` from the per-pixel `offsets` of the previous level."""
    height, width, _ = image.shape
    resized = np.rint(np.rint(cv2.resize(offsets.astype(np.float32), (width, height))) * (height / len(offsets)))
    return clamp_field(resized[: 1 - _PATCH_SIZE, : 1 - _PATCH_SIZE].astype(np.int32))
