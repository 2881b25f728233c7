"""TIFF: integer, floating-point and LogLuv samples."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hdrbench.images import raster
from hdrbench.images.header import ImageHeader
from hdrbench.images.orientation import undo_orientation
from hdrbench.images.types import FormatError, Samples

if TYPE_CHECKING:
    from tifffile import TiffFile

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LOGLUV_FORMAT = "LogLuv TIFF"
_PLANAR_PAGES_FORMAT = "TIFF with one page per channel"
_PHOTOMETRIC_LOGLUV = (32844, 32845)
_PHOTOMETRIC_RAW = (32803, 34892)  # colour filter array, linear raw
_CR2_SIGNATURE, _CR2_SIGNATURE_OFFSET = b"CR\2", 8
# Other values of MaxSampleValue are statistics of the image, which the TIFF specification also allows.
_WHITE_LEVELS = tuple(2**bits - 1 for bits in range(9, 16))


def is_camera_raw(path: Path) -> bool:
    """Return whether a file with a TIFF signature is a camera raw file, whose first image is usually a thumbnail."""
    with _open_with_tifffile(path) as file:
        page = file.pages.first
        file.filehandle.seek(_CR2_SIGNATURE_OFFSET)
        is_cr2 = file.filehandle.read(len(_CR2_SIGNATURE)) == _CR2_SIGNATURE
        return is_cr2 or page.is_dng or page.photometric in _PHOTOMETRIC_RAW or bool(page.is_reduced and page.subifds)


def read_header(path: Path) -> ImageHeader:
    with _open_with_tifffile(path) as file:
        first_page = file.pages.first
        page_count = sum(page.shape == first_page.shape for page in file.pages)  # Thumbnails do not count.
        declared_maximum = int(np.max(first_page.tags.valueof("MaxSampleValue", 0)))
        exif_fractions = _evaluate_fractions(first_page.tags.valueof("ExifTag"))
    header = raster.read_header(path, "TIFF", extra_tags=exif_fractions)
    if first_page.is_reduced:
        raise FormatError("its first page is a thumbnail; save the full-size image as a single-page TIFF")
    if page_count == 3 and header.is_float and first_page.samplesperpixel == 1:
        return replace(header, format=_PLANAR_PAGES_FORMAT)
    if page_count > 1:
        raise FormatError(f"it has {page_count} pages of the same size; save each image as a single-page RGB TIFF")
    if first_page.photometric in _PHOTOMETRIC_LOGLUV:
        return replace(header, format=_LOGLUV_FORMAT, is_float=True)
    if header.bit_depth == 16 and not header.is_float and declared_maximum in _WHITE_LEVELS:
        return replace(header, white_level=declared_maximum)
    return header


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    if header.format == _LOGLUV_FORMAT:  # OpenImageIO would tone-map it to 8 bits.
        return undo_orientation(raster.decode_with_opencv(path), header.orientation)
    if header.format == _PLANAR_PAGES_FORMAT:
        return np.concatenate([raster.decode_samples(path, page_index) for page_index in range(3)], axis=-1)
    return raster.decode_samples(path)


def _evaluate_fractions(tags: object) -> dict[str, float]:
    """Return the rational tags as numbers. OpenImageIO omits some of them, such as ShutterSpeedValue."""
    if not isinstance(tags, dict):  # There is no EXIF directory, or it is damaged.
        return {}
    pairs = {name: value for name, value in tags.items() if isinstance(value, tuple) and len(value) == 2}
    return {name: numerator / denominator for name, (numerator, denominator) in pairs.items() if denominator}


@contextmanager
def _open_with_tifffile(path: Path) -> Iterator[TiffFile]:
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except (ValueError, IndexError, KeyError, TypeError, RuntimeError, struct.error) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
