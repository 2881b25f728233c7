"""Adding metadata segments to encoded JPEG data."""

import struct

APP1, APP2, COMMENT = 0xFFE1, 0xFFE2, 0xFFFE
JFIF_HEADER_BYTES = 20  # The start-of-image marker and the JFIF segment, which must stay first.
SEGMENT_HEADER = struct.Struct(">HH")


def build_segment(marker_code: int, payload: bytes) -> bytes:
    """Return a segment. Its length field counts itself and the payload."""
    return SEGMENT_HEADER.pack(marker_code, 2 + len(payload)) + payload


def insert_segments(content: bytes, *segments: bytes) -> bytes:
    """Insert `segments` directly after the JFIF header of `content`."""
    return b"".join((content[:JFIF_HEADER_BYTES], *segments, content[JFIF_HEADER_BYTES:]))
