"""JPEG, including gain-map files (Ultra HDR and ISO 21496-1)."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hdrbench.images import colour, raster
from hdrbench.images.colour_encoding import ColourEncoding
from hdrbench.images.exif import ExifTags, add_exif_fields, parse_exif_block
from hdrbench.images.header import ImageHeader
from hdrbench.images.icc import parse_icc_profile
from hdrbench.images.transfer import DIFFUSE_WHITE_NITS
from hdrbench.images.types import FormatError, Image, Samples, convert_to_rgb

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

SIGNATURE = b"\xff\xd8\xff"
_GAIN_MAP_NAMESPACES = (b"http://ns.adobe.com/hdr-gain-map/", b"urn:iso:std:iso:ts:21496:-1")
_ADOBE_RGB_INTEROPERABILITY_INDEX = "R03"  # How cameras declare Adobe RGB without embedding a profile (DCF 2.0).


def read_header(path: Path) -> ImageHeader:
    # OpenImageIO would decode both images of a gain-map file on opening it.
    with _open_with_pillow(path) as image:
        tags = parse_exif_block(image.info.get("exif"))
        has_gain_map = any(namespace in data for _, data in image.applist for namespace in _GAIN_MAP_NAMESPACES)
        encoding = _parse_encoding(image.info.get("icc_profile"), tags)
        header = ImageHeader("JPEG", image.width, image.height, 8, encoding=encoding, has_gain_map=has_gain_map)
    return add_exif_fields(header, tags)


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    """Return the primary image."""
    if not header.has_gain_map and (samples := raster.decode_samples(path)).dtype == np.uint8:
        return samples
    with _open_with_pillow(path) as image:  # OpenImageIO always applies a gain map.
        return np.asarray(image.convert("RGB"))


def decode_hdr_rendition(path: Path, header: ImageHeader) -> Image:
    """Apply the gain map in full. Returns linear BT.709 in cd/m2, with the primary image's white at 203."""
    samples = raster.decode_samples(path)
    if samples.dtype.kind != "f":
        raise FormatError("its metadata declares a gain map, but the gain map is missing or damaged")
    # The result has the primaries of the gain map's own profile if there is one, else those of the primary image.
    profile = _read_gain_map_profile(path)
    matrix = (parse_icc_profile(profile) if profile else header.encoding).matrix
    return colour.apply_matrix(convert_to_rgb(samples) * np.float32(DIFFUSE_WHITE_NITS), matrix)


@contextmanager
def _open_with_pillow(source: Path | io.BytesIO) -> Iterator[JpegImageFile]:
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        with JpegImageFile(source) as image:
            yield image
    except (SyntaxError, OSError, ValueError) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None


def _parse_encoding(profile: bytes | None, tags: ExifTags) -> ColourEncoding:
    if profile:
        return parse_icc_profile(profile)
    if tags.get("InteroperabilityIndex") == _ADOBE_RGB_INTEROPERABILITY_INDEX:
        return ColourEncoding("gamma", colour.compute_bt709_matrix(colour.ADOBE_RGB))
    return ColourEncoding()


def _read_gain_map_profile(path: Path) -> bytes | None:
    content = path.read_bytes()
    # Entropy-coded data cannot contain a start-of-image marker, so the last one starts the last image.
    last_image = content[content.rindex(SIGNATURE) :]
    if not any(namespace in last_image for namespace in _GAIN_MAP_NAMESPACES):
        return None
    with _open_with_pillow(io.BytesIO(last_image)) as gain_map:
        return gain_map.info.get("icc_profile")
