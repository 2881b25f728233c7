"""PNG, with the colour chunks in the specification's order of precedence: cICP, iCCP, sRGB, then gAMA and cHRM."""

import os
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from hdrbench.images import colour, raster
from hdrbench.images.colour_encoding import ColourEncoding, build_encoding_from_cicp, build_encoding_from_gamma
from hdrbench.images.header import ImageHeader
from hdrbench.images.types import FormatError, Samples

_SIGNATURE_BYTES = 8
_CHUNK_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_COLOUR_CHUNK_LENGTHS = {b"cICP": 4, b"sRGB": 1, b"gAMA": 4, b"cHRM": 32}
_FIXED_POINT_ONE = 100_000
_NARROW_RANGE_BLACK, _NARROW_RANGE_WHITE = 16, 235  # as 8-bit codes


def read_header(path: Path) -> ImageHeader:
    chunks = _read_colour_chunks(path)
    if cicp := chunks.get(b"cICP"):
        primaries_code, transfer_code, _, _ = cicp
        return raster.read_header(path, "PNG", build_encoding_from_cicp(primaries_code, transfer_code))
    header = raster.read_header(path, "PNG")
    return (
        header
        if header.transfer_function or header.encoding.error
        else replace(header, encoding=_parse_legacy_chunks(chunks))
    )


def decode_samples(path: Path, header: ImageHeader) -> Samples:
    samples = raster.decode_samples(path)
    cicp = _read_colour_chunks(path).get(b"cICP")
    is_narrow_range = cicp is not None and cicp[3] == 0
    return _expand_narrow_range(samples) if is_narrow_range else samples


def _read_colour_chunks(path: Path) -> dict[bytes, bytes]:
    """Return the colour chunks that precede the pixel data. The decoder reports a truncated file."""
    chunks = {}
    with path.open("rb") as file:
        file.seek(_SIGNATURE_BYTES)
        while len(chunk_header := file.read(_CHUNK_HEADER.size)) == _CHUNK_HEADER.size:
            length, chunk_type = _CHUNK_HEADER.unpack(chunk_header)
            if chunk_type == b"IDAT" or not chunk_type.isalpha():
                break
            if _COLOUR_CHUNK_LENGTHS.get(chunk_type) != length:
                file.seek(length + _CHECKSUM_BYTES, os.SEEK_CUR)
                continue
            chunks[chunk_type] = file.read(length)
            if len(file.read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
                raise FormatError("its PNG header is truncated")
    return chunks


def _parse_legacy_chunks(chunks: dict[bytes, bytes]) -> ColourEncoding:
    if b"sRGB" in chunks:
        return ColourEncoding("srgb")
    values = [value / _FIXED_POINT_ONE for (value,) in struct.iter_unpack(">I", chunks.get(b"cHRM", b""))]
    chromaticities = values[2:] + values[:2]  # cHRM lists the white point first.
    matrix = colour.compute_bt709_matrix(chromaticities) if colour.are_chromaticities_valid(chromaticities) else None
    if encoding_exponent := int.from_bytes(chunks.get(b"gAMA", b"")):
        return build_encoding_from_gamma(_FIXED_POINT_ONE / encoding_exponent, matrix)
    return ColourEncoding(None, matrix)


def _expand_narrow_range(samples: Samples) -> Samples:
    maximum = np.iinfo(samples.dtype).max
    eight_bit_codes = samples / np.float32((maximum + 1) / 256)
    signal = (eight_bit_codes - _NARROW_RANGE_BLACK) / (_NARROW_RANGE_WHITE - _NARROW_RANGE_BLACK)
    return np.asarray(np.clip(signal, 0, 1))
