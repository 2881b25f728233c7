"""Encoding of 10-bit AVIF files with the PQ transfer function and BT.2020 primaries."""

import io
import os

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from hdrbench.images import colour, transfer
from hdrbench.images.colour_encoding import CICP_MATRIX_BT2020, CICP_PRIMARIES_BT2020, CICP_TRANSFER_PQ
from hdrbench.images.marker import mark_by_trailer
from hdrbench.images.types import FormatError, Image

PIXEL_FORMAT = "yuv420p10le"
_MAX_CODE, _NEUTRAL_CHROMA_CODE = 1023, 512
_ENCODER_OPTIONS = {"crf": "4", "preset": "8", "svtav1-params": "avif=1"}
_MAX_WIDTH, _MAX_HEIGHT = 16_384, 8704  # SVT-AV1's limits


def silence_svt_av1() -> None:
    """Limit SVT-AV1, which has no other setting for it, to printing errors."""
    os.environ.setdefault("SVT_LOG", "1")


def get_plane_views(frame: av.VideoFrame) -> list[NDArray[np.uint16]]:
    """Return writable (rows, columns) views of the Y, Cb and Cr planes of a 10-bit `frame`."""
    return [np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


def encode_pq_avif(nits: Image) -> bytes:
    """Encode linear BT.709 `nits` (H, W, 3), in cd/m2. Values above 10,000 are clipped."""
    height, width = nits.shape[:2]
    if width > _MAX_WIDTH or height > _MAX_HEIGHT:
        raise FormatError(f"{width}x{height} is past the AVIF encoder's limit of {_MAX_WIDTH}x{_MAX_HEIGHT} pixels")
    signal = transfer.encode_pq(colour.apply_matrix(nits, colour.BT709_TO_BT2020))
    frame = _build_frame(signal)
    silence_svt_av1()
    buffer = io.BytesIO()
    try:
        with av.open(buffer, "w", format="avif") as container:
            stream = container.add_stream("libsvtav1", rate=1, options=_ENCODER_OPTIONS)
            codec = stream.codec_context
            codec.width, codec.height, codec.pix_fmt = width, height, PIXEL_FORMAT
            codec.color_primaries, codec.color_trc = CICP_PRIMARIES_BT2020, CICP_TRANSFER_PQ
            codec.colorspace, codec.color_range = CICP_MATRIX_BT2020, ColorRange.JPEG
            container.mux(stream.encode(frame) + stream.encode(None))
    except av.FFmpegError as error:
        raise FormatError(f"{width}x{height} pixels cannot be encoded as AVIF ({error.strerror})") from None
    return mark_by_trailer(buffer.getvalue())


def _build_frame(signal: Image) -> av.VideoFrame:
    """Convert R'G'B' to full-range Y'CbCr 4:2:0. FFmpeg's conversion from 16-bit RGB is off by up to 3 % in cd/m2."""
    height, width = signal.shape[:2]
    frame = av.VideoFrame(width, height, PIXEL_FORMAT)
    frame.colorspace, frame.color_range = CICP_MATRIX_BT2020, ColorRange.JPEG
    luma_plane, blue_plane, red_plane = get_plane_views(frame)
    weights = transfer.BT2020_LUMINANCE_WEIGHTS
    luma_plane[:] = np.rint(signal @ weights * _MAX_CODE)
    even_sized = cv2.copyMakeBorder(signal, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    halved = np.asarray(cv2.resize(even_sized, blue_plane.shape[::-1], interpolation=cv2.INTER_AREA))
    for plane, channel in ((red_plane, 0), (blue_plane, 2)):
        chroma = (halved[..., channel] - halved @ weights) / (2 * (1 - weights[channel]))
        plane[:] = np.minimum(np.rint(chroma * _MAX_CODE + _NEUTRAL_CHROMA_CODE), _MAX_CODE)
    return frame
