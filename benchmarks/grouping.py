"""The growth of duplicate detection on a time lapse, in which every image matches every other."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from measurement import Measurement, measure_best_times

from hdrbench.data.duplicates import compute_signature, group_sources

SMALL_COUNT, LARGE_COUNT = 2500, 5000


def measure_grouping() -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.random((8, 8, 3), np.float32), (64, 64))
    signatures = [compute_signature(scene + 0.02 * rng.random(scene.shape, np.float32)) for _ in range(LARGE_COUNT)]
    names = [str(index) for index in range(LARGE_COUNT)]
    calls = (partial(group_sources, names[:count], signatures[:count]) for count in (LARGE_COUNT, SMALL_COUNT))
    large, small = measure_best_times(*calls)
    yield Measurement(f"Grouping {LARGE_COUNT:,} near-equal images", f"{SMALL_COUNT:,}", large, small, 2.2, "s", True)
