"""Image file input and output. An image is a float32 RGB array of shape (H, W, 3) with BT.709 primaries."""

from hdrbench.images.header import ExposureSettings, ImageHeader
from hdrbench.images.io import (
    is_hdr,
    read_frame,
    read_hdr_image,
    read_header,
    read_image,
    write_image,
)
from hdrbench.images.marker import is_generated_file

__all__ = [
    "ExposureSettings",
    "ImageHeader",
    "is_generated_file",
    "is_hdr",
    "read_frame",
    "read_hdr_image",
    "read_header",
    "read_image",
    "write_image",
]
