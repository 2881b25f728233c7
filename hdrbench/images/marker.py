"""The marker by which hdrbench recognizes the files that it generated, so that it replaces no others."""

import os
import struct
import zlib
from pathlib import Path

from hdrbench.images.jpeg_segments import COMMENT, build_segment, insert_segments

MARKER = b"hdrbench generated output"
# PFM has no metadata, and many readers reject trailing bytes. This scale parses to exactly -1.0 in double precision.
PFM_MARKER_SCALE = b"-1.00000000000000000000437"
_SEARCH_BYTES = 1024  # Every writer puts the marker this close to the start or the end of the file.
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def is_generated_file(path: Path) -> bool:
    """Return whether `path` was written with `mark_generated=True`. A missing or unreadable file was not."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(_SEARCH_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - _SEARCH_BYTES, 0))
            end = file.read()
    except OSError:
        return False
    return MARKER in start or end.endswith(MARKER) or (start.startswith(b"PF") and PFM_MARKER_SCALE in start)


def mark_png(content: bytes) -> bytes:
    """Insert the marker as a tEXt chunk."""
    text = b"Software\0" + MARKER
    chunk = struct.pack(">I", len(text)) + b"tEXt" + text + struct.pack(">I", zlib.crc32(b"tEXt" + text))
    return content[:_PNG_HEADER_BYTES] + chunk + content[_PNG_HEADER_BYTES:]


def mark_jpeg(content: bytes) -> bytes:
    """Insert the marker as a comment segment."""
    return insert_segments(content, build_segment(COMMENT, MARKER))


def mark_by_trailer(content: bytes) -> bytes:
    """Append the marker as an ISO base media `free` box. AVIF readers skip it, and TIFF readers never reach it."""
    return content + struct.pack(">I4s", 8 + len(MARKER), b"free") + MARKER
