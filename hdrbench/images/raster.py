"""What PNG, TIFF and JPEG share: decoding with OpenImageIO and encoding with OpenCV."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
import OpenImageIO as oiio

from hdrbench.images.colour_encoding import ColourEncoding
from hdrbench.images.exif import ExifTags, add_exif_fields
from hdrbench.images.header import ImageHeader
from hdrbench.images.icc import parse_icc_profile
from hdrbench.images.types import FormatError, Image, Samples, check_size

JPEG_SUFFIXES = (".jpg", ".jpeg")
DEFAULT_JPEG_QUALITY = 95
_FLOAT_FORMATS = ("half", "float", "double")
_MAX_DETAIL_LENGTH = 160


@contextmanager
def _link_under_utf8_name(path: Path) -> Iterator[str]:
    """Yield a name for `path` that OpenImageIO accepts: a temporary link if `path` is not valid UTF-8."""
    with ExitStack() as stack:
        name = os.fspath(path)
        if name.encode(errors="replace").decode() != name:
            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "image"
            link.symlink_to(path.absolute())
            name = os.fspath(link)
        yield name


@contextmanager
def open_reader(path: Path) -> Iterator[oiio.ImageInput]:
    """Open `path` with OpenImageIO. Raises FormatError if its header is invalid."""
    oiio.attribute("imageinput:strict", 1)  # Otherwise a truncated JPEG is padded with grey.
    oiio.attribute("threads", 1)
    config = oiio.ImageSpec()
    config.attribute("oiio:UnassociatedAlpha", 1)
    with _link_under_utf8_name(path) as name:
        reader = oiio.ImageInput.open(name, config)
        if not reader:
            raise _build_format_error(oiio.geterror())
        try:
            yield reader
        finally:
            reader.close()


def _build_format_error(library_message: str) -> FormatError:
    cause = "past the limit on pixels" if "limits:" in library_message else "truncated or damaged"
    first_line = library_message.strip().partition("\n")[0]
    return FormatError(f"it is {cause} ({first_line[:_MAX_DETAIL_LENGTH]})")


def read_header(
    path: Path, format_name: str, encoding: ColourEncoding | None = None, extra_tags: ExifTags | None = None
) -> ImageHeader:
    """Return the header as OpenImageIO reports it.

    Args:
        path: A PNG or TIFF file.
        format_name: The `format` of the result.
        encoding: Takes precedence over an ICC profile.
        extra_tags: EXIF tags to use where OpenImageIO reports none.
    """
    with open_reader(path) as reader:
        spec = reader.spec()
    check_size(spec.height, spec.width, spec.nchannels)
    if spec.depth > 1:
        raise FormatError("it holds a volume, not an image")
    if encoding is None:
        profile = spec.getattribute("ICCProfile")
        encoding = ColourEncoding() if profile is None else parse_icc_profile(bytes(profile))
    bit_depth = spec.get_int_attribute("oiio:BitsPerSample", 8 * spec.format.size())
    header = ImageHeader(format_name, spec.width, spec.height, bit_depth, str(spec.format) in _FLOAT_FORMATS, encoding)
    return add_exif_fields(header, {**(extra_tags or {}), **_get_exif_tags(spec)})


def _get_exif_tags(spec: oiio.ImageSpec) -> dict[str, object]:
    tags = {}
    for attribute in spec.extra_attribs:
        try:
            is_rational = attribute.type == oiio.TypeRational
            value = spec.get_float_attribute(attribute.name) if is_rational else attribute.value
            tags[attribute.name.removeprefix("Exif:")] = value
        except UnicodeDecodeError:  # Captions in legacy character sets are common, and not needed.
            continue
    return tags


def decode_samples(path: Path, page_index: int = 0) -> Samples:
    """Return up to three channels (H, W, C) of a page, in the data type of the file."""
    with open_reader(path) as reader:
        samples = reader.read_image(page_index, 0, 0, min(reader.spec().nchannels, 3), oiio.UNKNOWN)
        if samples is None or reader.has_error:
            raise _build_format_error(reader.geterror())
    return np.asarray(samples)


def decode_with_opencv(path: Path) -> Samples:
    """Return grey or RGB samples at the depth of the file, for the formats that only OpenCV decodes."""
    try:
        samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        samples = None
    if samples is None:
        raise FormatError("its pixel data is truncated or damaged")
    return samples[..., 2::-1] if samples.ndim == 3 and samples.shape[2] >= 3 else samples


def encode(image: Image, suffix: str, bits: int, quality: int = DEFAULT_JPEG_QUALITY) -> bytes:
    """Encode RGB values in [0, 1] with 8 or 16 `bits`, in the format of `suffix`. `quality` applies to JPEG."""
    if not (image.min() >= 0 and image.max() <= 1):
        raise FormatError(f"{suffix} holds only values from 0 to 1; write HDR images as .exr, .hdr or .pfm")
    codes = np.rint(image * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix in JPEG_SUFFIXES else []
    succeeded, content = cv2.imencode(suffix, cv2.cvtColor(codes, cv2.COLOR_RGB2BGR), options)
    if not succeeded:
        raise FormatError(f"an image of {image.shape[1]}x{image.shape[0]} pixels cannot be written as {suffix}")
    return content.tobytes()
