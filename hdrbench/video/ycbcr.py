"""Conversion from linear BT.709 in cd/m2 to 10-bit narrow-range BT.2020 Y'CbCr 4:2:0, with PQ or HLG.

Evaluating the transfer function for every sample would take longer than encoding the video. It is tabulated by the
leading bits of the float32 value instead, which gives 512 entries per stop and an error below 0.15 codes.
"""

from functools import cache

import av
import numpy as np
from numpy.typing import NDArray

from hdrbench.compilation import compile_loop
from hdrbench.images import transfer
from hdrbench.images.colour import BT709_TO_BT2020
from hdrbench.images.pq_avif import PIXEL_FORMAT, get_plane_views
from hdrbench.images.types import Image
from hdrbench.video.settings import EncoderSettings

type Plane = NDArray[np.uint16]

_DROPPED_BITS = 14
_MIN_NITS, _MAX_NITS = np.float32(2**-24), np.float32(2**14)
_FIRST_KEY, _LAST_KEY = (int(limit.view(np.uint32)) >> _DROPPED_BITS for limit in (_MIN_NITS, _MAX_NITS))
_MATRIX = BT709_TO_BT2020.astype(np.float32)
_RED_WEIGHT, _GREEN_WEIGHT, _BLUE_WEIGHT = transfer.BT2020_LUMINANCE_WEIGHTS
# ITU-R BT.2100, table 9. The offsets include 0.5, so that truncation rounds.
_LUMA_SCALE, _LUMA_OFFSET = np.float32(876), np.float32(64.5)
_CHROMA_SCALE, _CHROMA_OFFSET = np.float32(896), np.float32(512.5)
_CHROMA_FILTER_SUM = 8  # [1, 2, 1] across two rows
_BLUE_SCALE = np.float32(_CHROMA_SCALE / (2 * (1 - _BLUE_WEIGHT)) / _CHROMA_FILTER_SUM)
_RED_SCALE = np.float32(_CHROMA_SCALE / (2 * (1 - _RED_WEIGHT)) / _CHROMA_FILTER_SUM)


def convert_to_ycbcr(nits: Image, settings: EncoderSettings) -> av.VideoFrame:
    """Convert `nits` (H, W, 3), clipped at the peak of `settings`. An odd size is made even by repeating the edge."""
    height, width = nits.shape[:2]
    if height % 2 or width % 2:
        nits = np.pad(nits, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    frame = av.VideoFrame(nits.shape[1], nits.shape[0], PIXEL_FORMAT)
    luma, blue_chroma, red_chroma = get_plane_views(frame)
    rows = np.ascontiguousarray(nits, np.float32).reshape(len(nits), -1)
    signal_table, scene_gain_table = _build_tables(settings.transfer)
    _convert_rows(rows, np.float32(settings.peak_nits), signal_table, scene_gain_table, luma, blue_chroma, red_chroma)
    return frame


@cache
def _build_tables(transfer_function: str) -> tuple[Image, Image]:
    """Return the signal by linear value, and for HLG the factor by luminance that undoes the display's system gamma."""
    keys = np.arange(_FIRST_KEY, _LAST_KEY + 1, dtype=np.uint32)
    midpoints = (keys << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(np.float32)
    if transfer_function == "pq":
        return transfer.encode_pq(midpoints), np.empty(0, np.float32)
    scene_gains = (midpoints / transfer.HLG_PEAK_NITS) ** (1 / transfer.HLG_SYSTEM_GAMMA - 1)
    return transfer.encode_hlg_scene_light(midpoints), np.asarray(scene_gains, np.float32)


@compile_loop
def _convert_rows(
    rows: Image, peak: np.float32, signal_table: Image, scene_gain_table: Image, luma: Plane, blue: Plane, red: Plane
) -> None:
    """Fill the three planes from `rows` (H, 3 W), two rows at a time."""
    width = luma.shape[1]
    upper, lower = np.empty((3, width), np.float32), np.empty((3, width), np.float32)
    for row in range(len(rows)):
        rgb = lower if row % 2 else upper
        _convert_primaries(rows[row], peak, rgb)
        if len(scene_gain_table):
            _undo_system_gamma(rgb, scene_gain_table)
        _apply_table(rgb.reshape(-1), signal_table)
        _write_luma(rgb, luma[row])
        if row % 2:
            _write_chroma(upper[0], lower[0], _RED_SCALE, red[row // 2])
            _write_chroma(upper[2], lower[2], _BLUE_SCALE, blue[row // 2])


@compile_loop
def _convert_primaries(pixels: Image, peak: np.float32, rgb: Image) -> None:
    """Write interleaved BT.709 `pixels` (3 W) to `rgb` (3, W) as BT.2020, clipped to the range of the tables."""
    for column in range(rgb.shape[1]):
        red, green, blue = pixels[3 * column], pixels[3 * column + 1], pixels[3 * column + 2]
        for channel in range(3):
            value = _MATRIX[channel, 0] * red + _MATRIX[channel, 1] * green + _MATRIX[channel, 2] * blue
            rgb[channel, column] = min(value, peak) if value > _MIN_NITS else _MIN_NITS  # NaN becomes black.


@compile_loop
def _apply_table(values: Image, table: Image) -> None:
    """Replace each of `values`, which are between `_MIN_NITS` and `_MAX_NITS`, by its entry in `table`."""
    bits = values.view(np.uint32)
    for index in range(len(values)):
        values[index] = table[np.uint64((bits[index] >> _DROPPED_BITS) - _FIRST_KEY)]


@compile_loop
def _undo_system_gamma(rgb: Image, scene_gain_table: Image) -> None:
    gains = np.maximum(_RED_WEIGHT * rgb[0] + _GREEN_WEIGHT * rgb[1] + _BLUE_WEIGHT * rgb[2], _MIN_NITS)
    _apply_table(gains, scene_gain_table)
    for channel in range(3):
        for column in range(len(gains)):
            rgb[channel, column] = min(max(rgb[channel, column] * gains[column], _MIN_NITS), _MAX_NITS)


@compile_loop
def _write_luma(rgb: Image, luma_codes: Plane) -> None:
    """Write the luma of the signal `rgb` (3, W), and replace its red and blue by their differences from luma."""
    for column in range(len(luma_codes)):
        luma = _RED_WEIGHT * rgb[0, column] + _GREEN_WEIGHT * rgb[1, column] + _BLUE_WEIGHT * rgb[2, column]
        luma_codes[column] = np.int32(luma * _LUMA_SCALE + _LUMA_OFFSET)
        rgb[0, column] -= luma
        rgb[2, column] -= luma


@compile_loop
def _write_chroma(upper: Image, lower: Image, scale: np.float32, codes: Plane) -> None:
    """Subsample two rows of colour differences to the default site: on the even columns, between the rows."""
    left = upper[0] + lower[0]
    for index in range(len(codes)):
        centre, right = upper[2 * index] + lower[2 * index], upper[2 * index + 1] + lower[2 * index + 1]
        codes[index] = np.int32((left + centre + centre + right) * scale + _CHROMA_OFFSET)
        left = right
