"""OpenEXR: the display window of the colour layer, stored as RGB, as grey, or as luminance and chroma."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import OpenEXR

from hdrbench.console import format_names
from hdrbench.images import colour
from hdrbench.images.colour_encoding import ColourEncoding, build_encoding_from_gamma
from hdrbench.images.header import ImageHeader
from hdrbench.images.marker import MARKER
from hdrbench.images.types import FormatError, Image, Samples, check_size

type PartHeader = Mapping[str, Any]

_DAMAGED = "its OpenEXR data is truncated or damaged"
_MAIN_LAYER_NAMES = ("combined", "beauty", "rgba", "rgb")  # Renderers' names for the final image.
_NON_COLOUR_CHANNELS = ("a", "alpha", "z", "zback", "depth", "id")
_LUMINANCE_CHROMA_CHANNELS = ("Y", "RY", "BY")
# A colorInteropID is CURVE_PRIMARIES_STATE, as the ASWF Color Interop Forum defines it.
_INTEROP_PRIMARIES: dict[str, colour.Chromaticities] = {
    "rec709": colour.BT709,
    "srgb": colour.BT709,
    "rec2020": colour.BT2020,
    "p3d65": colour.DISPLAY_P3,
    "adobergb": colour.ADOBE_RGB,
    "ap0": colour.ACES_AP0,
    "ap1": colour.ACES_AP1,
    "ciexyzd65": colour.XYZ,
}
_INTEROP_GAMMAS = {"lin": 1.0, "g18": 1.8, "g22": 2.2, "g24": 2.4}
_UNDECLARED_INTEROP_IDS = ("", "unknown", "data")


@dataclass(frozen=True)
class _Layer:
    """The channels of one part that form an image."""

    part_index: int
    name: str
    channel_names: tuple[str, ...]


def read_header(path: Path) -> ImageHeader:
    part_headers = _read_part_headers(path)
    part_header = part_headers[_select_layer(part_headers).part_index]
    rows, columns = _get_window(part_header, "displayWindow")
    # The channels' pixel type is not available without decoding; half floats decode to 32 bits as well.
    return ImageHeader("OpenEXR", len(columns), len(rows), 32, is_float=True, encoding=_parse_encoding(part_header))


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    part_headers = _read_part_headers(path)
    layer = _select_layer(part_headers)
    part_header = part_headers[layer.part_index]
    try:
        parts = {part.part_index: part for part in OpenEXR.File(os.fsencode(path), separate_channels=True).parts}
        channels = parts[layer.part_index].channels  # The library omits a part that it cannot decode.
        planes = [np.asarray(channels[name].pixels, np.float32) for name in layer.channel_names]
        if layer.channel_names == _LUMINANCE_CHROMA_CHANNELS:
            planes = _convert_luminance_chroma(planes, _get_chromaticities(part_header) or colour.BT709)
        return _fit_to_display_window(np.stack(planes, axis=-1), part_header)
    except RuntimeError, IndexError, ValueError, KeyError, TypeError:
        raise FormatError(_DAMAGED) from None


def encode_image(image: Image, *, mark_generated: bool = False) -> bytes:
    """Encode linear RGB as losslessly compressed 32-bit floats."""
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    if mark_generated:
        header["software"] = MARKER.decode()
    buffer = io.BytesIO()
    OpenEXR.File(header, {"RGB": image}).write(buffer)
    return buffer.getvalue()


def _read_part_headers(path: Path) -> list[PartHeader]:
    try:
        part_headers = [dict(part.header) for part in OpenEXR.File(os.fsencode(path), header_only=True).parts]
        for part_header in part_headers:
            rows, columns = _get_window(part_header, "dataWindow")
            check_size(len(rows), len(columns), len(part_header["channels"]))
    except RuntimeError, IndexError, ValueError, KeyError, TypeError:
        raise FormatError(_DAMAGED) from None
    if not part_headers:
        raise FormatError(_DAMAGED)
    return list(part_headers)


def _get_window(part_header: PartHeader, attribute: str) -> tuple[range, range]:
    (left, top), (right, bottom) = (corner.tolist() for corner in part_header[attribute])
    return range(top, bottom + 1), range(left, right + 1)


def _select_layer(part_headers: Sequence[PartHeader]) -> _Layer:
    """Select the final render if one is named so, else the first unnamed RGB layer, the only RGB layer, or grey."""
    channel_names = [[channel.name for channel in part_header["channels"]] for part_header in part_headers]
    rgb_layers = [layer for index, names in enumerate(channel_names) for layer in _find_rgb_layers(index, names)]
    unnamed_layers = [layer for layer in rgb_layers if not layer.name]
    for layer in (*unnamed_layers, *rgb_layers):
        name = layer.name or part_headers[layer.part_index].get("name", "rgb")
        if name.rpartition(".")[2].casefold() in _MAIN_LAYER_NAMES:
            return layer
    if unnamed_layers or len(rgb_layers) == 1:
        return (unnamed_layers or rgb_layers)[0]
    if rgb_layers:
        layer_names = format_names(layer.name for layer in rgb_layers)
        raise FormatError(f"it has the colour layers {layer_names}, and none is named Combined; export one of them")
    for index, names in enumerate(channel_names):
        if set(names) >= set(_LUMINANCE_CHROMA_CHANNELS):
            return _Layer(index, "", _LUMINANCE_CHROMA_CHANNELS)
        if "Y" in names:
            return _Layer(index, "", ("Y",))
        if len(names) == 1 and names[0].rpartition(".")[2].casefold() not in _NON_COLOUR_CHANNELS:
            return _Layer(index, "", (names[0],))
    all_names = format_names(name for names in channel_names for name in names)
    raise FormatError(f"it has neither R, G and B channels nor a Y channel, only {all_names}")


def _find_rgb_layers(part_index: int, channel_names: Sequence[str]) -> list[_Layer]:
    prefixes = [name.removesuffix("R") for name in channel_names if name == "R" or name.endswith(".R")]
    return [
        _Layer(part_index, prefix.removesuffix("."), (f"{prefix}R", f"{prefix}G", f"{prefix}B"))
        for prefix in prefixes
        if f"{prefix}G" in channel_names and f"{prefix}B" in channel_names
    ]


def _get_chromaticities(part_header: PartHeader) -> colour.Chromaticities | None:
    chromaticities = part_header.get("chromaticities", ())
    return chromaticities if colour.are_chromaticities_valid(chromaticities) else None


def _parse_encoding(part_header: PartHeader) -> ColourEncoding:
    if chromaticities := _get_chromaticities(part_header):
        return ColourEncoding("linear", colour.compute_bt709_matrix(chromaticities))
    interop_id = str(part_header.get("colorInteropID", ""))
    if interop_id in _UNDECLARED_INTEROP_IDS:
        return ColourEncoding("linear")
    curve, primaries, *_ = [*interop_id.split("_"), ""]
    if primaries not in _INTEROP_PRIMARIES or curve not in (*_INTEROP_GAMMAS, "srgb"):
        raise FormatError(f"its colorInteropID {interop_id!r} is not supported; convert it to lin_rec709_scene")
    matrix = colour.compute_bt709_matrix(_INTEROP_PRIMARIES[primaries])
    return (
        ColourEncoding("srgb", matrix) if curve == "srgb" else build_encoding_from_gamma(_INTEROP_GAMMAS[curve], matrix)
    )


def _convert_luminance_chroma(planes: Sequence[Image], chromaticities: colour.Chromaticities) -> list[Image]:
    luminance, *chroma_planes = planes
    red, blue = ((_upsample_chroma(chroma, luminance.shape) + 1) * luminance for chroma in chroma_planes)
    red_weight, green_weight, blue_weight = colour.compute_rgb_to_xyz_matrix(chromaticities)[1].astype(np.float32)
    return [red, (luminance - red_weight * red - blue_weight * blue) / green_weight, blue]


def _upsample_chroma(chroma: Image, shape: tuple[int, ...]) -> Image:
    """Interpolate to `shape`. Chroma samples are sited on the even pixels, not between them as `cv2.resize` assumes."""
    to_source = np.array([[chroma.shape[1] / shape[1], 0, 0], [0, chroma.shape[0] / shape[0], 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(chroma, to_source, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))


def _fit_to_display_window(data: Image, part_header: PartHeader) -> Image:
    """Crop `data` to the display window, and fill what the data window does not cover with black."""
    data_window, display_window = _get_window(part_header, "dataWindow"), _get_window(part_header, "displayWindow")
    if data_window == display_window:
        return data
    source_slices, target_slices = [], []
    for data_range, display_range in zip(data_window, display_window, strict=True):
        start, stop = max(data_range.start, display_range.start), min(data_range.stop, display_range.stop)
        if start >= stop:
            raise FormatError("its data window lies outside its display window")
        source_slices.append(slice(start - data_range.start, stop - data_range.start))
        target_slices.append(slice(start - display_range.start, stop - display_range.start))
    image = np.zeros((*map(len, display_window), data.shape[2]), np.float32)
    image[*target_slices] = data[*source_slices]
    return image
