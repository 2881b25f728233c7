"""ICC profiles (ICC.1:2022).

Pillow's binding of Little CMS converts only 8-bit RGB images. The tone curves and the matrix of a profile are
therefore evaluated here, in floating point, and only profiles made of lookup tables are passed to Little CMS.
"""

import io
import struct
from functools import partial

import numpy as np

from hdrbench.images import colour, transfer
from hdrbench.images.colour_encoding import (
    ColourEncoding,
    ToneCurve,
    build_encoding_from_cicp,
    build_encoding_from_curves,
)
from hdrbench.images.types import FormatError, Image, Matrix

_DAMAGED = "its ICC profile is damaged; remove or replace the profile"
_COLOUR_SPACE_FIELD = slice(16, 20)
_TAG_TABLE_OFFSET = 128
_TAG_ENTRY = struct.Struct(">4sII")
_TAG_DATA_OFFSET = 8  # after the type signature and a reserved field
_CURVE_DATA_OFFSET = 12
_COLORANT_TAGS = (b"rXYZ", b"gXYZ", b"bXYZ")
_CURVE_TAGS = (b"rTRC", b"gTRC", b"bTRC")
_PARAMETER_COUNTS = (1, 3, 4, 5, 7)  # of the parametric curve types 0 to 4
_IDENTITY_TOLERANCE = 5e-3  # The sRGB profiles of different vendors round the primaries differently.


def parse_icc_profile(profile: bytes) -> ColourEncoding:
    """Return the encoding that an RGB or grey `profile` declares; other profiles, such as CMYK, declare none.

    A damaged profile gives an encoding with an `error`, so that the file's codes can still be read unconverted.
    """
    try:
        with np.errstate(all="raise", under="ignore"):
            return _build_encoding(profile, _split_tags(profile))
    except struct.error, ValueError, KeyError, IndexError, ArithmeticError:
        return ColourEncoding(error=_DAMAGED)


def _split_tags(profile: bytes) -> dict[bytes, bytes]:
    (tag_count,) = struct.unpack_from(">I", profile, _TAG_TABLE_OFFSET)
    table = profile[_TAG_TABLE_OFFSET + 4 :][: tag_count * _TAG_ENTRY.size]
    return {signature: profile[offset : offset + size] for signature, offset, size in _TAG_ENTRY.iter_unpack(table)}


def _build_encoding(profile: bytes, tags: dict[bytes, bytes]) -> ColourEncoding:
    colour_space = profile[_COLOUR_SPACE_FIELD]
    if b"cicp" in tags:
        primaries_code, transfer_code = struct.unpack_from("BB", tags[b"cicp"], _TAG_DATA_OFFSET)
        return build_encoding_from_cicp(primaries_code, transfer_code)
    if colour_space == b"GRAY" and b"kTRC" in tags:
        return build_encoding_from_curves((_parse_curve(tags[b"kTRC"]),) * 3, None)
    if colour_space != b"RGB ":
        return ColourEncoding()
    if b"A2B0" in tags and not tags.keys() >= {*_COLORANT_TAGS, *_CURVE_TAGS}:
        return ColourEncoding("srgb", convert_to_srgb=partial(_convert_with_little_cms, profile=profile))
    return build_encoding_from_curves(tuple(_parse_curve(tags[tag]) for tag in _CURVE_TAGS), _parse_matrix(tags))


def _parse_fixed_point(data: bytes, count: int, offset: int) -> list[float]:
    return [value / 2**16 for value in struct.unpack_from(f">{count}i", data, offset)]


def _parse_matrix(tags: dict[bytes, bytes]) -> Matrix | None:
    rgb_to_xyz = np.transpose([_parse_fixed_point(tags[tag], 3, _TAG_DATA_OFFSET) for tag in _COLORANT_TAGS])
    matrix = colour.adapt_to_bt709(rgb_to_xyz)
    return None if np.allclose(matrix, np.eye(3), atol=_IDENTITY_TOLERANCE) else matrix


def _parse_curve(data: bytes) -> ToneCurve:
    if data.startswith(b"para"):
        (curve_type,) = struct.unpack_from(">H", data, _TAG_DATA_OFFSET)
        parameters = _parse_fixed_point(data, _PARAMETER_COUNTS[curve_type], _CURVE_DATA_OFFSET)
        return partial(_evaluate_parametric_curve, parameters=_expand_parameters(parameters))
    (entry_count,) = struct.unpack_from(">I", data, _TAG_DATA_OFFSET)
    entries = np.frombuffer(data, ">u2", entry_count, _CURVE_DATA_OFFSET)
    if entry_count <= 1:  # No entry is the identity, and one entry is a gamma in 8.8 fixed point.
        return partial(transfer.decode_gamma, gamma=entries[0] / 2**8 if entry_count else 1.0)
    return partial(_evaluate_table, table=(entries / (2**16 - 1)).astype(np.float32))


def _expand_parameters(parameters: list[float]) -> list[float]:
    """Express a parametric curve of any type by the seven parameters of type 4."""
    match parameters:
        case [gamma]:
            return [gamma, 1, 0, 0, 0, 0, 0]
        case [gamma, a, b]:
            return [gamma, a, b, 0, -b / a, 0, 0]
        case [gamma, a, b, offset]:
            return [gamma, a, b, 0, -b / a, offset, offset]
        case [gamma, a, b, c, d]:
            return [gamma, a, b, c, d, 0, 0]
    return parameters


def _evaluate_parametric_curve(signal: Image, parameters: list[float]) -> Image:
    gamma, a, b, c, d, e, f = parameters  # named as in the ICC specification
    return np.asarray(np.where(signal >= d, np.maximum(a * signal + b, 0) ** gamma + e, c * signal + f), np.float32)


def _evaluate_table(signal: Image, table: Image) -> Image:
    """Interpolate `table` over [0, 1], and continue its last segment for the values above 1 of float files."""
    final_slope = (table[-1] - table[-2]) * (len(table) - 1)
    interpolated = np.interp(signal, np.linspace(0, 1, len(table)), table)
    return np.asarray(interpolated + final_slope * np.maximum(signal - 1, 0), np.float32)


def _convert_with_little_cms(signal: Image, profile: bytes) -> Image:
    import PIL.Image
    from PIL import ImageCms

    if not (signal.min() >= 0 and signal.max() <= 1):
        raise FormatError("its ICC profile consists of lookup tables, which are undefined outside [0, 1]")
    image = PIL.Image.fromarray(np.rint(signal * 255).astype(np.uint8))
    try:
        source, target = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        ImageCms.profileToProfile(image, source, target, ImageCms.Intent.RELATIVE_COLORIMETRIC, inPlace=True)
    except OSError, ImageCms.PyCMSError:
        raise FormatError(_DAMAGED) from None
    return np.asarray(image, np.float32) / np.float32(255)
