"""Comparing two pyramids: their differences, and the contrast that masks those differences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdrbench.metrics.backend.arrays import (
    Array,
    StripIndex,
    get_namespace,
    get_strip_height,
    is_tensor,
    iterate_strips,
)
from hdrbench.metrics.backend.filters import compute_box_mean
from hdrbench.metrics.backend.pointwise import LookupTable, clamp_below, compute_weighted_sum
from hdrbench.metrics.backend.resize import ResizedPlane, resize_plane
from hdrbench.metrics.hdr_vdp.pyramid import Pyramid
from hdrbench.strips import split_rows

# Stands for no contrast. It masks nothing, and spares every power of an activity a test for 0.
MINIMUM_ACTIVITY = 1e-9


class BandStrip(NamedTuple):
    """Some rows of one band. Each list holds one plane for each orientation."""

    rows: StripIndex
    differences: list[Array]
    activities: list[Array]
    """The local contrast that both images have in this band."""
    neighbour_activities: list[Array]
    """The weighted sum of the activities of the adjacent bands."""
    sensitivity: Array
    change_mask: Array


class PyramidComparison:
    """The difference and the masking activity of two images in every band.

    Args:
        test: Its lists are emptied, so that each plane can be freed as soon as it has been used.
        reference: Likewise.
        change_mask: The full-size plane from `compute_change_mask`.
        log_adaptation: The full-size plane of the log luminance to which the eye adapts.
    """

    def __init__(self, test: Pyramid, reference: Pyramid, change_mask: Array, log_adaptation: Array) -> None:
        self._change_mask, self.log_adaptation = change_mask, log_adaptation
        self.differences: Pyramid = [[] for _ in test]
        self._activities: Pyramid = [[] for _ in test]
        for band, (test_planes, reference_planes) in enumerate(zip(test, reference, strict=True)):
            while test_planes:
                test_plane, reference_plane = test_planes.pop(0), reference_planes.pop(0)
                self._activities[band].append(_compute_activity(test_plane, reference_plane))
                self.differences[band].append(test_plane - reference_plane)

    def get_shape(self, band: int) -> tuple[int, ...]:
        """Return the height and width of `band`."""
        return tuple(self.differences[band][0].shape[-2:])

    def iterate_band(
        self, band: int, sensitivity: LookupTable | Array, neighbour_weights: dict[int, float]
    ) -> Iterator[BandStrip]:
        """Yield the strips of `band`.

        Args:
            band: The index of the band.
            sensitivity: The contrast sensitivity by log adapting luminance, or one value for each image.
            neighbour_weights: The weight of each other band that masks this one, by index.
        """
        shape = self.get_shape(band)
        change_mask = resize_plane(self._change_mask, shape)
        log_adaptation = resize_plane(self.log_adaptation, shape) if isinstance(sensitivity, LookupTable) else None
        neighbours = [
            [self._resize_activity(other, orientation, shape) for other in neighbour_weights]
            for orientation in range(len(self.differences[band]))
        ]
        weights = list(neighbour_weights.values())
        for rows in iterate_strips(change_mask):
            mask_strip = change_mask[rows]
            if log_adaptation is None:
                sensitivity_strip = get_namespace(mask_strip).ones_like(mask_strip) * sensitivity
            else:
                sensitivity_strip = sensitivity.interpolate(log_adaptation[rows])
            yield BandStrip(
                rows,
                differences=[plane[rows] for plane in self.differences[band]],
                activities=[plane[rows] for plane in self._activities[band]],
                neighbour_activities=[_sum_neighbours(planes, weights, rows, mask_strip) for planes in neighbours],
                sensitivity=sensitivity_strip,
                change_mask=mask_strip,
            )

    def _resize_activity(self, band: int, orientation: int, shape: tuple[int, ...]) -> ResizedPlane:
        """A band without orientations masks every orientation of its neighbour."""
        planes = self._activities[band]
        return ResizedPlane(planes[orientation % len(planes)], shape)


def _compute_activity(test: Array, reference: Array) -> Array:
    if is_tensor(test):
        return _compute_shared_contrast(test, reference)
    activity = np.empty_like(test)
    for rows, rows_with_margin, rows_in_result in split_rows(len(test), get_strip_height(test), 1):
        activity[rows] = _compute_shared_contrast(test[rows_with_margin], reference[rows_with_margin])[rows_in_result]
    return activity


def _compute_shared_contrast(test: Array, reference: Array) -> Array:
    return compute_box_mean(get_namespace(test).minimum(abs(test), abs(reference)), MINIMUM_ACTIVITY)


def _sum_neighbours(planes: list[ResizedPlane], weights: list[float], rows: StripIndex, like: Array) -> Array:
    if not planes:
        return get_namespace(like).full_like(like, MINIMUM_ACTIVITY)
    # The cubic kernel's negative lobes can take a resized activity below 0.
    return compute_weighted_sum([clamp_below(plane.compute_rows(rows), MINIMUM_ACTIVITY) for plane in planes], weights)
