"""Radiance files: RGBE and XYZE, in all eight scan orders, with EXPOSURE, COLORCORR and PRIMARIES.

A value is mantissa * 2 ** (exponent - 136), as OpenCV reads it and as published scores were computed. Radiance itself
adds 0.5 to each mantissa.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.images import colour
from hdrbench.images.colour_encoding import ColourEncoding
from hdrbench.images.header import ImageHeader
from hdrbench.images.marker import MARKER
from hdrbench.images.types import FormatError, Image, Matrix, Samples

_MAX_HEADER_BYTES = 2**20
_RESOLUTION_LINE = re.compile(rb"\r?\n\r?\n\s{0,9}([-+])([XY]) +(\d{1,12}) +([-+])([XY]) +(\d{1,12}) *\r?\n")
# A float map is stored by rows. One that pvalue imported as columns (Debevec's groveC) has a wrong resolution line.
_MISLABELLED_AS_COLUMNS = re.compile(r"(?m)^pvalue -s \d+ -h -df -r \+x \d+ \+y \d+\nFORMAT=\S+\Z")
_XYZE_FORMAT = re.compile(r"(?m)^FORMAT=\s*32-bit_rle_xyze")
_LUMENS_PER_WATT = 179
_MANTISSA_BITS = 8
_STEP_BY_EXPONENT = np.ldexp(1.0, np.arange(256) - 136).astype(np.float32) * (np.arange(256) > 0)
_RLE_SCANLINE_LENGTHS = range(8, 2**15)
_MAX_RLE_RUN = 127
_MIN_ENCODABLE, _MAX_ENCODABLE = 1e-32, 1.6e38
_DAMAGED = "its pixel data is truncated or damaged"


@dataclass(frozen=True)
class _Layout:
    """The text of the header, and the order of the pixels that follow it."""

    header_text: str
    data_offset: int
    scanline_count: int
    scanline_length: int
    is_column_major: bool = False
    row_step: int = 1
    column_step: int = 1


def read_header(path: Path) -> ImageHeader:
    layout = _read_layout(path)
    width, height = layout.scanline_length, layout.scanline_count
    if layout.is_column_major:
        width, height = height, width
    encoding = ColourEncoding("linear", _parse_bt709_matrix(layout.header_text))
    return ImageHeader("Radiance", width, height, _MANTISSA_BITS, is_float=True, encoding=encoding)


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    layout = _read_layout(path)
    with path.open("rb") as file:
        file.seek(layout.data_offset)
        data = file.read()
    length = layout.scanline_length
    is_run_length_encoded = length in _RLE_SCANLINE_LENGTHS and data.startswith(b"\2\2" + length.to_bytes(2))
    image = (_decode_rle_scanlines if is_run_length_encoded else _decode_flat_pixels)(data, layout)
    with np.errstate(all="ignore"):
        if ((gains := _parse_channel_gains(layout.header_text)) != 1).any():
            image /= gains.astype(np.float32)
    if layout.is_column_major:
        image = image.swapaxes(0, 1)
    return image[:: layout.row_step, :: layout.column_step]


def encode_image(image: Image, *, mark_generated: bool = False) -> bytes:
    """Encode linear RGB as run-length RGBE, rounding to the nearest value. Negative values become 0."""
    if not np.isfinite(image).all() or image.max() >= _MAX_ENCODABLE:
        raise FormatError(f"Radiance files cannot hold NaN, infinity or values past {_MAX_ENCODABLE}; use .exr")
    bgr = _offset_for_rounding(np.maximum(image[..., ::-1], 0))
    content = cv2.imencode(".hdr", bgr)[1].tobytes()
    return content.replace(b"\n", b"\nSOFTWARE=" + MARKER + b"\n", 1) if mark_generated else content


def _offset_for_rounding(image: Image) -> Image:
    """Move each value to the middle of its nearest mantissa's interval, because OpenCV truncates mantissas."""
    maximum = colour.compute_channel_maximum(image)[..., None]
    fraction, exponent = np.frexp(np.maximum(maximum, _MIN_ENCODABLE))
    exponent += np.rint(fraction * 2**_MANTISSA_BITS) == 2**_MANTISSA_BITS  # Rounding carries into the exponent.
    step = np.ldexp(np.float32(1), exponent - _MANTISSA_BITS)
    return np.ascontiguousarray((np.rint(image / step) + 0.5) * step * (maximum >= _MIN_ENCODABLE))


def _read_layout(path: Path) -> _Layout:
    with path.open("rb") as file:
        start = file.read(_MAX_HEADER_BYTES)
    match = _RESOLUTION_LINE.search(start)
    if not match or match[2] == match[5]:
        raise FormatError("its Radiance header is truncated or has no valid resolution line")
    major_sign, major_axis, scanline_count, minor_sign, minor_axis, scanline_length = match.groups()
    header_text = start[: match.start()].decode("latin-1")
    if _MISLABELLED_AS_COLUMNS.search(header_text):
        return _Layout(header_text, match.end(), int(scanline_count), int(scanline_length))
    signs = {major_axis: major_sign, minor_axis: minor_sign}
    return _Layout(
        header_text,
        match.end(),
        int(scanline_count),
        int(scanline_length),
        is_column_major=major_axis == b"X",
        row_step=1 if signs[b"Y"] == b"-" else -1,
        column_step=1 if signs[b"X"] == b"+" else -1,
    )


def _decode_rle_scanlines(data: bytes, layout: _Layout) -> Image:
    """Decode with OpenCV, which accepts only one form of header."""
    minimum_scanline_bytes = 4 + 8 * math.ceil(layout.scanline_length / _MAX_RLE_RUN)
    if len(data) < layout.scanline_count * minimum_scanline_bytes:
        raise FormatError(_DAMAGED)
    header = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %d +X %d\n" % (layout.scanline_count, layout.scanline_length)
    try:
        bgr = cv2.imdecode(np.frombuffer(header + data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        raise FormatError(_DAMAGED) from None
    if bgr is None:
        raise FormatError(_DAMAGED)
    return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr), np.float32)


def _decode_flat_pixels(data: bytes, layout: _Layout) -> Image:
    pixel_count = layout.scanline_count * layout.scanline_length
    records = np.frombuffer(data, np.uint8, len(data) // 4 * 4).reshape(-1, 4)[:pixel_count]
    pixels = _expand_legacy_runs(records, pixel_count)
    if len(pixels) < pixel_count:
        raise FormatError("its pixel data is truncated")
    values: Image = pixels[:, :3] * _STEP_BY_EXPONENT[pixels[:, 3:]]
    return values.reshape(layout.scanline_count, layout.scanline_length, 3)


def _expand_legacy_runs(records: NDArray[np.uint8], pixel_count: int) -> NDArray[np.uint8]:
    """Expand the records (1, 1, 1, n), which repeat the last pixel. Consecutive ones hold base-256 digits of n."""
    is_run = (records[:, 0] == 1) & (records[:, 1] == 1) & (records[:, 2] == 1)
    if not is_run.any():
        return records
    if is_run[0]:
        raise FormatError(_DAMAGED)
    pixel_indices, run_indices = np.flatnonzero(~is_run), np.flatnonzero(is_run)
    repeated_pixels = np.searchsorted(pixel_indices, run_indices) - 1
    digit_positions = np.minimum(run_indices - pixel_indices[repeated_pixels] - 1, 4)  # bounded against overflow
    run_lengths = records[run_indices, 3] * 256.0**digit_positions
    repeat_counts = 1 + np.bincount(repeated_pixels, run_lengths, len(pixel_indices))
    if repeat_counts.sum() != pixel_count:
        raise FormatError(_DAMAGED)
    return np.repeat(records[pixel_indices], repeat_counts.astype(np.int64), axis=0)


def _parse_variable(header_text: str, name: str) -> list[list[float]]:
    """Return the numbers of each line `name=...`."""
    try:
        return [[float(word) for word in line.split()] for line in re.findall(f"(?m)^{name}=(.*)", header_text)]
    except ValueError:
        raise FormatError(f"its {name} line does not hold numbers") from None


def _parse_channel_gains(header_text: str) -> NDArray[np.float64]:
    """Return the product of the factors that were applied to the stored values. EXPOSURE=0 is common and ignored."""
    gains = np.ones(3)
    for factors in _parse_variable(header_text, "EXPOSURE") + _parse_variable(header_text, "COLORCORR"):
        if len(factors) in (1, 3) and all(0 < factor < math.inf for factor in factors):
            gains *= factors
    return gains


def _parse_bt709_matrix(header_text: str) -> Matrix | None:
    if _XYZE_FORMAT.search(header_text):
        rgb_to_xyz = colour.compute_rgb_to_xyz_matrix((*colour.BT709[:6], *colour.EQUAL_ENERGY_WHITE))
        return np.asarray(np.linalg.inv(rgb_to_xyz) / _LUMENS_PER_WATT)
    primaries = list(filter(colour.are_chromaticities_valid, _parse_variable(header_text, "PRIMARIES")))
    return colour.compute_bt709_matrix(primaries[-1]) if primaries else None
