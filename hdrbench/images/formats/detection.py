"""Selection of the decoder for a file by its first bytes."""

from pathlib import Path
from typing import Protocol

from hdrbench.images.formats import exr, heif, jpeg, mat, npy, pfm, png, radiance, raw, tiff
from hdrbench.images.header import ImageHeader
from hdrbench.images.types import FormatError, Samples


class Decoder(Protocol):
    """The interface of a format module. Both functions raise FormatError for invalid content."""

    def read_header(self, path: Path) -> ImageHeader:
        """Return the metadata without decoding pixels."""

    def decode_samples(self, path: Path, header: ImageHeader) -> Samples:
        """Return the samples in the encoding and the orientation that `header` describes."""


_SIGNATURE_BYTES = 64
_DECODERS_BY_SIGNATURE: dict[tuple[bytes, ...], Decoder] = {
    (b"v/1\x01",): exr,
    (b"#?",): radiance,
    (b"PF", b"Pf"): pfm,
    (b"\x89PNG",): png,
    (jpeg.SIGNATURE,): jpeg,
    (b"\x93NUMPY",): npy,
    (b"MATLAB",): mat,
}


def select_decoder(path: Path) -> Decoder:
    """Return the format module for `path`. Raises FormatError if there is none, and OSError if it is unreadable."""
    with path.open("rb") as file:
        signature = file.read(_SIGNATURE_BYTES)
    if not signature:
        raise FormatError("the file is empty")
    for prefixes, decoder in _DECODERS_BY_SIGNATURE.items():
        if signature.startswith(prefixes):
            return decoder
    if heif.has_signature(signature):
        return heif
    if path.suffix.lower() in raw.SUFFIXES:
        return raw
    if signature.startswith(tiff.SIGNATURES):
        return raw if tiff.is_camera_raw(path) else tiff
    raise FormatError("not an OpenEXR, Radiance, PFM, PNG, TIFF, JPEG, AVIF, HEIC, camera raw, NumPy or MATLAB image")
