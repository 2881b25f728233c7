"""Synthetic image pairs, and the golden values that the metrics' authors' code gives."""

import csv
import functools
import runpy
from pathlib import Path
from typing import NamedTuple

import numpy as np

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "metrics"


def make_hdr_pair(height=64, width=80, seed=0, noise=0.1):
    """Make a test image and a reference of ten stops, in cd/m2."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((height, width))[..., None]
    stops = 5 + 3 * np.sin(x / 9) + 2 * np.cos(y / 5) + rng.normal(0, 0.2, (height, width, 3))
    test = 2 ** (stops + rng.normal(0, noise, stops.shape))
    return test.astype(np.float32), (2**stops).astype(np.float32)


class GoldenCase(NamedTuple):
    row: dict[str, str]
    test: np.ndarray
    reference: np.ndarray

    @property
    def vdp_arguments(self):
        return self.row["encoding"], float(self.row["ppd"])


def load_golden_cases(directory=FIXTURE_DIRECTORY, **columns):
    """Load the rows of `golden.csv` that have the values `columns`, each with its float32 images."""
    with (directory / "golden.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if columns.items() <= row.items()]
    assert rows, f"no golden row has {columns}"
    return [
        GoldenCase(row, *(encode_image(image, row["encoding"]) for image in load_golden_pair(row["pair"], directory)))
        for row in rows
    ]


@functools.cache
def load_golden_pair(name, directory=FIXTURE_DIRECTORY):
    """Load the test image and the reference. The full set generates them, and the committed subset stores them."""
    if directory == FIXTURE_DIRECTORY:
        with np.load(directory / "pairs.npz") as pairs:
            return pairs[name][..., 0], pairs[name][..., 1]
    reference, test = runpy.run_path(str(directory / "pairs.py"))["make"](name)
    return test, reference


def encode_image(rgb, encoding):
    red, green, blue = np.moveaxis(rgb.astype(np.float64), -1, 0)
    if encoding == "luminance":
        return np.float32(0.2126 * red + 0.7152 * green + 0.0722 * blue)
    if encoding == "sRGB-display":
        return np.float32(np.sqrt(rgb / (rgb + np.float64(100))))
    return rgb.copy()
