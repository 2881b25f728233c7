"""Reading image files, whose content selects the decoder, and writing them, where the suffix selects the encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from hdrbench.console import format_count, print_message
from hdrbench.errors import InputError
from hdrbench.files import PathLike, write_file
from hdrbench.images import marker, raster
from hdrbench.images.formats import exr, heif, jpeg, pfm, radiance, raw
from hdrbench.images.formats.detection import select_decoder
from hdrbench.images.header import ImageHeader
from hdrbench.images.orientation import apply_orientation
from hdrbench.images.stderr_redirect import suppress_decoder_output
from hdrbench.images.types import FormatError, Image, Samples, convert_to_rgb

_HDR_ENCODERS = {
    ".exr": exr.encode_image,
    ".hdr": radiance.encode_image,
    ".pic": radiance.encode_image,
    ".rgbe": radiance.encode_image,
    ".pfm": pfm.encode_image,
}
_TIFF_SUFFIXES = (".tif", ".tiff")
HDR_SUFFIXES = tuple(_HDR_ENCODERS)
LDR_SUFFIXES = (".png", *_TIFF_SUFFIXES, *raster.JPEG_SUFFIXES)
RAW_SUFFIXES = raw.SUFFIXES
ARRAY_SUFFIXES = (".npy", ".mat")
_IMAGE_SUFFIXES = HDR_SUFFIXES + LDR_SUFFIXES + heif.SUFFIXES + RAW_SUFFIXES


@contextmanager
def attribute_errors_to(path: Path) -> Iterator[None]:
    """Convert FormatError to an InputError whose message starts with `path`."""
    try:
        yield
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def _guard_decoder(path: Path) -> Iterator[None]:
    with attribute_errors_to(path), suppress_decoder_output():
        try:
            yield
        except OSError as error:
            raise FormatError(error.strerror or str(error)) from None


def has_image_suffix(path: Path) -> bool:
    """Return whether `path` is named like an image. `.npy` and `.mat` are not, since they often hold other data."""
    return path.suffix.lower() in _IMAGE_SUFFIXES


def is_hdr(path: Path) -> bool:
    """Return whether a file's primary image is HDR. The header is read only where the suffix does not decide it.

    Raises:
        InputError: A TIFF file, or a file with an unknown suffix, is unreadable. A damaged PNG, AVIF or HEIC file
            counts as LDR, and raises when it is decoded.
    """
    suffix = path.suffix.lower()
    if suffix in HDR_SUFFIXES + ARRAY_SUFFIXES:
        return True
    if suffix in raster.JPEG_SUFFIXES + RAW_SUFFIXES:
        return False
    try:
        return read_header(path).is_hdr
    except InputError:
        if suffix in (".png", *heif.SUFFIXES):
            return False
        raise


def read_header(path: PathLike) -> ImageHeader:
    """Read the metadata of an image file without decoding its pixels.

    Raises:
        InputError: The file is missing, damaged, in an unsupported format, or past the size limit.
    """
    path = Path(path)
    with _guard_decoder(path):
        return select_decoder(path).read_header(path)


def read_image(path: PathLike) -> Image:
    """Read an image file of any supported format.

    Args:
        path: The file. Its content decides the format.

    Returns:
        Upright float32 RGB of shape (H, W, 3) with BT.709 primaries. An HDR file gives linear values, in cd/m2 for
        PQ, and may contain NaN. Any other file gives gamma 2.2 values in [0, 1], as `read_frame` does.

    Raises:
        InputError: The file is missing, damaged, in an unsupported format, or past the size limit.

    Example:
        >>> write_image("grey.exr", np.full((2, 4, 3), 1.5))
        >>> image = read_image("grey.exr")
        >>> image.shape, float(image.max())
        ((2, 4, 3), 1.5)
    """
    path = Path(path)
    header = read_header(path)
    signal = _decode_signal(path, header, header.orientation)
    with attribute_errors_to(path):
        return header.encoding.convert_to_linear(signal) if header.is_hdr else header.encoding.convert_to_frame(signal)


def read_frame(path: PathLike, *, orientation: int | None = None, convert_colour: bool = True) -> Image:
    """Read an LDR file as the input of a model. A gain-map JPEG gives its primary image.

    Args:
        path: A PNG, TIFF, JPEG, AVIF, HEIC or camera raw file.
        orientation: An EXIF orientation, 1 to 8, to apply in place of the file's own.
        convert_colour: If False, the declared transfer function and primaries are ignored.

    Returns:
        Float32 RGB of shape (H, W, 3) in [0, 1], with gamma 2.2 and BT.709 primaries.

    Raises:
        InputError: The file is HDR, or `read_image` would raise.
    """
    path = Path(path)
    header = read_header(path)
    if header.is_hdr:
        kind = str(header.transfer_function).upper() if header.encoding.is_hdr else "floating-point"
        raise InputError(f"{path}: already an HDR image ({kind} {header.format}); a model's input frames are LDR")
    signal = _decode_signal(path, header, orientation or header.orientation)
    with attribute_errors_to(path):
        return header.encoding.convert_to_frame(signal) if convert_colour else signal


def read_hdr_image(path: PathLike) -> Image:
    """Read an HDR file as a truth or a prediction. A gain-map JPEG gives its HDR rendition.

    Returns:
        Finite, linear float32 RGB of shape (H, W, 3) with BT.709 primaries; in cd/m2 for PQ and gain maps.

    Raises:
        InputError: The file is LDR or contains NaN or infinity, or `read_image` would raise.

    Example:
        >>> np.save("prediction.npy", np.ones((3, 8, 16), np.float32))
        >>> read_hdr_image("prediction.npy").shape
        (8, 16, 3)
    """
    path = Path(path)
    header = read_header(path)
    if header.is_hdr:
        image = read_image(path)
    elif header.has_gain_map:
        with _guard_decoder(path):
            image = convert_to_rgb(apply_orientation(jpeg.decode_hdr_rendition(path, header), header.orientation))
    else:
        _decode_signal(path, header, header.orientation)  # If the file is also damaged, that is the error to report.
        raise InputError(
            f"{path}: this {header.bit_depth}-bit {header.format} image is not linear HDR; "
            "`hdrbench infer input` linearizes it"
        )
    return _require_finite(image, path)


def _require_finite(image: Image, path: Path) -> Image:
    is_finite = np.isfinite(image)
    if not is_finite.all():
        raise InputError(f"{path}: NaN or infinity in {format_count(int((~is_finite.all(axis=-1)).sum()), 'pixel')}")
    return image


def _decode_signal(path: Path, header: ImageHeader, orientation: int) -> Image:
    """Decode to (H, W, 3) in the file's own colour encoding, with integer codes scaled to [0, 1]."""
    with _guard_decoder(path):
        samples = select_decoder(path).decode_samples(path, header)
    if header.warning:
        print_message(f"warning: {path}: {header.warning}")
    return _normalize_samples(apply_orientation(samples, orientation), header.white_level)


def _normalize_samples(samples: Samples, white_level: int | None = None) -> Image:
    with np.errstate(over="ignore"):  # Doubles beyond the float32 range become infinity, which callers report.
        signal = convert_to_rgb(samples)
    if samples.dtype.kind != "f":
        # A declared white level that the samples exceed is wrong.
        signal /= white_level if white_level and samples.max() <= white_level else np.iinfo(samples.dtype).max
    return signal


def write_image(path: PathLike, image: ArrayLike, *, bits: int | None = None, mark_generated: bool = False) -> None:
    """Write an image atomically, in the format that the suffix of `path` names.

    Args:
        path: The output file. `.exr`, `.hdr` and `.pfm` take linear values; `.png`, `.tif` and `.jpg` take
            display-encoded values in [0, 1].
        image: RGB of shape (H, W, 3), or grey of shape (H, W). uint8 and uint16 codes are scaled to [0, 1].
        bits: 16 (the default) or 8 for PNG and TIFF. JPEG has 8.
        mark_generated: Record in the file that it is an output of hdrbench; see `is_generated_file`.

    Raises:
        InputError: The suffix, shape or `bits` is invalid, or the format cannot hold the values.

    Example:
        >>> write_image("ramp.png", np.linspace(0, 1, 12).reshape(3, 4), bits=8)
        >>> read_header("ramp.png").bit_depth
        8
    """
    path, samples = Path(path), np.asarray(image)
    suffix = path.suffix.lower()
    with attribute_errors_to(path):
        if not samples.size or samples.ndim < 2 or samples.shape[2:] not in ((), (1,), (3,)):
            raise FormatError(f"an image is height x width x 3, not {samples.shape}")
        rgb = _normalize_samples(samples) if samples.dtype in (np.uint8, np.uint16) else convert_to_rgb(samples)
        if suffix in HDR_SUFFIXES:
            content = _HDR_ENCODERS[suffix](rgb, mark_generated=mark_generated)
        elif suffix in LDR_SUFFIXES:
            content = _encode_ldr_image(rgb, suffix, bits, mark_generated=mark_generated)
        else:
            raise FormatError(f"the name must end in one of {' '.join(HDR_SUFFIXES + LDR_SUFFIXES)}")
    write_file(path, content)


def _encode_ldr_image(image: Image, suffix: str, bits: int | None, *, mark_generated: bool) -> bytes:
    supported_bits = (8,) if suffix in raster.JPEG_SUFFIXES else (16, 8)
    if bits not in (None, *supported_bits):
        raise FormatError(f"{suffix} cannot be written with {bits} bits")
    content = raster.encode(image, suffix, bits or supported_bits[0])
    if not mark_generated:
        return content
    if suffix in raster.JPEG_SUFFIXES:
        return marker.mark_jpeg(content)
    return marker.mark_png(content) if suffix == ".png" else marker.mark_by_trailer(content)
