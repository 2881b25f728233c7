"""Portable float maps: colour or grey, in either byte order, with the bottom row first."""

import math
import re
from pathlib import Path

import numpy as np

from hdrbench.images.header import ImageHeader
from hdrbench.images.marker import PFM_MARKER_SCALE
from hdrbench.images.types import FormatError, Image, Samples

_MAX_HEADER_BYTES = 256
_HEADER = re.compile(
    rb"P(?P<kind>[Ff])\s+(?P<width>\d{1,12})\s+(?P<height>\d{1,12})\s+"
    rb"(?P<sign>[-+]?)(?P<scale>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:\r\n|\s)"
)


def read_header(path: Path) -> ImageHeader:
    fields = _match_header(path)
    scale, warning = float(fields["scale"]), None
    if scale != 1:
        warning = f"the PFM scale factor {scale:g} is not applied; OpenCV would divide the values by it"
    return ImageHeader("PFM", int(fields["width"]), int(fields["height"]), 32, is_float=True, warning=warning)


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    fields = _match_header(path)
    shape = header.height, header.width, 3 if fields["kind"] == b"F" else 1
    dtype = np.dtype("<f4" if fields["sign"] == b"-" else ">f4")
    if path.stat().st_size - fields.end() < dtype.itemsize * math.prod(shape):
        raise FormatError("its pixel data is truncated")
    return np.fromfile(path, dtype, math.prod(shape), offset=fields.end()).reshape(shape)[::-1]


def encode_image(image: Image, *, mark_generated: bool = False) -> bytes:
    """Encode RGB as little-endian 32-bit floats."""
    height, width = image.shape[:2]
    header = b"PF\n%d %d\n%s\n" % (width, height, PFM_MARKER_SCALE if mark_generated else b"-1.0")
    return header + image[::-1].astype("<f4").tobytes()


def _match_header(path: Path) -> re.Match[bytes]:
    with path.open("rb") as file:
        fields = _HEADER.match(file.read(_MAX_HEADER_BYTES))
    if not fields:
        raise FormatError("its PFM header is truncated or damaged")
    return fields
