"""Detecting sources that show the same scene, and splitting a dataset so that each scene stays in one split."""

import base64
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.images.colour import compute_luminance
from hdrbench.images.types import Image

_THUMBNAIL_SIZE = 16
_RANKING_SIZE = 8 * _THUMBNAIL_SIZE
_MATCH_CORRELATION = 0.75  # different scenes correlate up to about 0.55, copies of one scene from about 0.8
_MIN_DESCRIPTOR_NORM = 30  # keeps the noise of a featureless thumbnail from being scaled up to a match
_MAX_FLAT_SIGNATURE_SYMBOLS = 6
_BLOCK_ROWS = 256
_COPY_SUFFIXES = re.compile(r"(\s*\(\d+\)|(?<=\d)p|[_ -]p|[_ -]+copy( \d+)?)+$")


def get_family_name(name: str) -> str:
    """Return `name` in lower case, without suffixes that mark a repeat of one scene: `(1)`, `_p`, `copy`."""
    return _COPY_SUFFIXES.sub("", name.casefold()) or name


def compute_signature(image: Image) -> str:
    """Return a base64 thumbnail of the luminance ranks of `image` (H, W, 3).

    Ranks do not depend on the exposure, the tone curve, the file format or the size.
    """
    stride = max(1, min(image.shape[:2]) // 512)
    luminance = compute_luminance(image[::stride, ::stride])
    luminance = np.asarray(cv2.resize(luminance, (_RANKING_SIZE, _RANKING_SIZE), interpolation=cv2.INTER_AREA))
    ranks = np.searchsorted(np.sort(luminance, axis=None), luminance).astype(np.float32) * (255 / luminance.size)
    thumbnail = cv2.resize(ranks, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return base64.b64encode(np.rint(thumbnail).astype(np.uint8).tobytes()).decode()


def _compute_descriptors(signatures: Sequence[str]) -> NDArray[np.float32]:
    """Return a unit vector of gradients per signature. Removing each row's mean removes the horizon."""
    byte_count = _THUMBNAIL_SIZE**2
    data = b"".join(base64.b64decode(signature).ljust(byte_count, b"\0")[:byte_count] for signature in signatures)
    thumbnails = np.frombuffer(data, np.uint8).reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE).astype(np.float32)
    thumbnails -= thumbnails.mean(axis=2, keepdims=True)
    gradient_count = _THUMBNAIL_SIZE * (_THUMBNAIL_SIZE - 1)
    gradients = np.hstack([np.diff(thumbnails, axis=axis).reshape(-1, gradient_count) for axis in (1, 2)])
    norms = np.linalg.norm(gradients, axis=1, keepdims=True)
    return np.asarray(gradients / np.maximum(norms, _MIN_DESCRIPTOR_NORM))


def find_matches(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield each pair of indices into two lists of signatures that shows the same scene."""
    first_descriptors, second_descriptors = _compute_descriptors(first), _compute_descriptors(second)
    for start in range(0, len(first), _BLOCK_ROWS):
        correlations = first_descriptors[start : start + _BLOCK_ROWS] @ second_descriptors.T
        for row, column in np.argwhere(correlations > _MATCH_CORRELATION).tolist():
            yield start + row, column


def group_sources(families: Sequence[str], signatures: Sequence[str]) -> list[int]:
    """Return, for each source, the index of the first source that shows its scene, by name or by content."""
    labels = np.arange(len(families))
    labels = _merge_groups(labels, labels, _find_first_occurrences(families))
    # Flat images all have the same signature, which does not make them one scene.
    keys = [
        signature if len(set(signature)) > _MAX_FLAT_SIGNATURE_SYMBOLS else index
        for index, signature in enumerate(signatures)
    ]
    labels = _merge_groups(labels, np.arange(len(labels)), _find_first_occurrences(keys))

    descriptors = _compute_descriptors(signatures)
    for start in range(0, len(labels), _BLOCK_ROWS):
        block = np.arange(start, min(start + _BLOCK_ROWS, len(labels)))
        recent = np.arange(max(start - _BLOCK_ROWS, 0), block[-1] + 1)
        labels = _merge_matches(labels, descriptors, block, recent)
        # In a time lapse the block has now joined the earlier frames, and comparing with them would add nothing.
        earlier = np.arange(recent[0])
        if (labels[block] == labels[start]).all():
            earlier = earlier[labels[earlier] != labels[start]]
        labels = _merge_matches(labels, descriptors, block, earlier)
    return list(labels.tolist())


def _find_first_occurrences(keys: Sequence[Hashable]) -> NDArray[np.intp]:
    first_indices: dict[Hashable, int] = {}
    return np.array([first_indices.setdefault(key, index) for index, key in enumerate(keys)], np.intp)


def _merge_matches(
    labels: NDArray[np.intp], descriptors: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[np.intp]:
    matching_rows, matching_columns = np.nonzero(descriptors[rows] @ descriptors[columns].T > _MATCH_CORRELATION)
    return _merge_groups(labels, rows[matching_rows], columns[matching_columns])


def _merge_groups(labels: NDArray[np.intp], first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """Join the groups of each pair `first[i]`, `second[i]`. A group's label is the lowest index in it."""
    is_new = labels[first] != labels[second]
    if not is_new.any():
        return labels
    from scipy.sparse import coo_array, csgraph

    edges = labels[first[is_new]], labels[second[is_new]]
    graph = coo_array((np.ones(is_new.sum()), edges), shape=(len(labels), len(labels)))
    components = csgraph.connected_components(graph, directed=False)[1]
    lowest_indices = np.unique(components, return_index=True)[1]
    return np.asarray(lowest_indices[components[labels]])


def select_holdout_groups[T](groups: Sequence[T], fraction: float, seed: int) -> set[T]:
    """Select complete groups that hold about `fraction` of the items; `groups` has one entry per item.

    Unless `fraction` is 0 or 1, at least one group is selected and, if there are two, at least one is not.
    """
    sizes = Counter(groups)
    if fraction in (0, 1) or len(sizes) == 1:
        return set(sizes) if fraction else set()
    names = list(sizes)
    selected: set[T] = set()
    selected_count, target_count = 0, fraction * len(groups)
    for index in np.random.default_rng(seed).permutation(len(names)):
        name = names[index]
        if selected_count + sizes[name] / 2 <= target_count and len(selected) < len(names) - 1:
            selected.add(name)
            selected_count += sizes[name]
    return selected or {min(names, key=sizes.__getitem__)}
