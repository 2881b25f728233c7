"""AVIF and HEIC, at their full bit depth. Both use the HEIF container, which libheif parses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hdrbench.images import raster
from hdrbench.images.colour_encoding import ColourEncoding, build_encoding_from_cicp
from hdrbench.images.exif import add_exif_fields, parse_exif_block
from hdrbench.images.header import ImageHeader
from hdrbench.images.icc import parse_icc_profile
from hdrbench.images.orientation import undo_orientation
from hdrbench.images.types import FormatError, Samples

SUFFIXES = (".avif", ".heic", ".heif", ".hif")
_AVIF_BRANDS = (b"avif", b"avis")
_HEIC_BRANDS = (b"heic", b"heix", b"mif1")


def has_signature(signature: bytes) -> bool:
    """Return whether a file that starts with `signature` is a HEIF image."""
    return signature[4:8] == b"ftyp" and any(brand in signature for brand in _AVIF_BRANDS + _HEIC_BRANDS)


def read_header(path: Path) -> ImageHeader:
    with _open_with_libheif(path) as image:
        info, (width, height), is_avif = image.info, image.size, "avif" in image.mimetype
    header = ImageHeader("HEIC", width, height, info["bit_depth"], encoding=_parse_encoding(info))
    header = replace(header, white_level=2**header.bit_depth - 1 if header.bit_depth > 8 else None)
    if is_avif:
        return _add_avif_fields(header, path)
    # libheif reports the size after the container's rotation, which the EXIF orientation duplicates.
    header = add_exif_fields(header, parse_exif_block(info["exif"]))
    stored_width, stored_height = header.upright_size
    return replace(header, width=stored_width, height=stored_height)


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    if header.format == "AVIF":  # This build of libheif has no AV1 decoder, and Pillow decodes only 8 bits.
        return raster.decode_with_opencv(path)
    with _open_with_libheif(path) as image:
        return undo_orientation(np.array(image), header.orientation)


@contextmanager
def _open_with_libheif(path: Path) -> Iterator[Any]:
    import pillow_heif

    try:
        yield pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    except (ValueError, EOFError, SyntaxError, RuntimeError, IndexError) as error:
        raise FormatError(f"it is truncated or damaged ({str(error).strip()})") from None


def _parse_encoding(info: Mapping[str, Any]) -> ColourEncoding:
    nclx = info.get("nclx_profile")
    encoding = ColourEncoding()
    if nclx:
        encoding = build_encoding_from_cicp(nclx["color_primaries"], nclx["transfer_characteristics"])
    return parse_icc_profile(info["icc_profile"]) if info.get("icc_profile") and not encoding.is_hdr else encoding


def _add_avif_fields(header: ImageHeader, path: Path) -> ImageHeader:
    """Add the stored size and the EXIF fields from Pillow, which reports the container's rotation as an orientation."""
    from PIL.AvifImagePlugin import AvifImageFile

    try:
        with AvifImageFile(path) as image:
            header = replace(header, format="AVIF", width=image.width, height=image.height)
            return add_exif_fields(header, parse_exif_block(image.info.get("exif")))
    except (SyntaxError, ValueError, RuntimeError) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
