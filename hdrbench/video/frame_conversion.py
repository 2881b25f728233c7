"""Conversion of a decoded video frame to upright RGB, according to its matrix, range, primaries and rotation."""

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation, VideoReformatter

from hdrbench.images.colour_encoding import CICP_UNSPECIFIED, build_encoding_from_cicp
from hdrbench.images.orientation import UPRIGHT, apply_orientation
from hdrbench.images.types import FormatError, Image, check_size

_INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_NARROW_RANGE_WHITE_CODE = 255 << 8  # What FFmpeg makes of narrow-range white in 16-bit RGB.
_MAX_STANDARD_DEFINITION = 1024 * 576
# Encoders set these to match a BT.601 matrix, whatever the content. They are close to BT.709, and read as such.
_STANDARD_DEFINITION_PRIMARIES = (
    ColorPrimaries.BT470M,
    ColorPrimaries.BT470BG,
    ColorPrimaries.SMPTE170M,
    ColorPrimaries.SMPTE240M,
)
# By the signs of the elements a, b, c and d of the display matrix, which maps (x, y) to (a x + c y, b x + d y).
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class FrameConverter:
    """Converts the frames of one stream to the size and the orientation of its `first_frame`."""

    def __init__(self, first_frame: av.VideoFrame) -> None:
        check_size(first_frame.height, first_frame.width)
        self.width, self.height = first_frame.width, first_frame.height
        self.orientation = _get_orientation(first_frame)
        self._reformatter = VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> Image:
        """Return display-encoded BT.709 RGB (H, W, 3) in [0, 1]. Raises FormatError for HDR video."""
        encoding = build_encoding_from_cicp(
            CICP_UNSPECIFIED if frame.color_primaries in _STANDARD_DEFINITION_PRIMARIES else frame.color_primaries,
            CICP_UNSPECIFIED if frame.color_trc == ColorTrc.GAMMA28 else frame.color_trc,
        )
        if encoding.is_hdr:
            raise FormatError(f"already HDR video ({str(encoding.transfer_function).upper()}); a model's input is SDR")
        is_8_bit = max(component.bits for component in frame.format.components) <= 8
        codes = self._reformatter.reformat(
            frame,
            self.width,
            self.height,
            "rgb24" if is_8_bit else "rgb48le",
            src_colorspace=self._infer_missing_matrix(frame),
            dst_color_range=ColorRange.JPEG,
            interpolation=_INTERPOLATION,
            threads=1,
        ).to_ndarray()
        white_code = np.iinfo(codes.dtype.name).max
        if not (is_8_bit or frame.format.is_rgb or frame.color_range == ColorRange.JPEG):
            white_code = _NARROW_RANGE_WHITE_CODE
            codes = np.minimum(codes, white_code)
        signal = np.divide(apply_orientation(codes, self.orientation), white_code, order="C", dtype=np.float32)
        return encoding.convert_to_frame(signal)

    def _infer_missing_matrix(self, frame: av.VideoFrame) -> Colorspace | None:
        """Return None if the frame declares its matrix, and otherwise the one that players assume for its size."""
        if frame.colorspace != CICP_UNSPECIFIED:
            return None
        return Colorspace.ITU709 if self.width * self.height > _MAX_STANDARD_DEFINITION else Colorspace.ITU601


def _get_orientation(frame: av.VideoFrame) -> int:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return UPRIGHT
    linear_part = np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2].ravel()
    a, b, c, d = np.rint(linear_part / max(np.abs(linear_part).max(), 1)).astype(int).tolist()
    return _ORIENTATIONS.get((a, b, c, d), UPRIGHT)
