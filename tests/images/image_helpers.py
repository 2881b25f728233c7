"""Fixtures and file builders for the image tests."""

import struct
import zlib
from pathlib import Path

import numpy as np

# Synthetic CC0 files. The HDR ones encode the scene of truth.exr.
FIXTURES = Path(__file__).parents[1] / "fixtures" / "images"


def build_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def write_png(path, codes, **chunks):
    """Write uint8 or uint16 RGB `codes`, with `chunks` before the pixel data."""
    height, width, _ = codes.shape
    rows = b"".join(b"\0" + row.astype(codes.dtype.newbyteorder(">")).tobytes() for row in codes)
    header = struct.pack(">IIBBBBB", width, height, 8 * codes.itemsize, 2, 0, 0, 0)
    all_chunks = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    content = b"".join(build_png_chunk(name.encode(), data) for name, data in all_chunks.items())
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + content)
    return path


def make_ramp_codes(bits=8):
    """Return a grey ramp of shape (1, 256, 3)."""
    codes = np.linspace(0, 2**bits - 1, 256).round().astype(np.uint8 if bits == 8 else np.uint16)
    return np.repeat(codes[None, :, None], 3, axis=2)
