"""Which inputs and outputs are video, and the encoder's settings. This module does not import PyAV."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hdrbench.errors import InputError
from hdrbench.images.transfer import DIFFUSE_WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS

INPUT_SUFFIXES = (
    *(".264", ".265", ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".ivf", ".m2ts", ".m3u8"),
    *(
        ".m4v",
        ".mjpeg",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".mxf",
        ".ogv",
        ".ts",
        ".webm",
        ".wmv",
        ".y4m",
    ),
)
CONTAINERS_BY_SUFFIX = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
DEFAULT_PEAK_NITS = 1000.0
_STREAM_ADDRESS = re.compile(r"(?:https?|rtsps?|rtmps?|rtp|srt|tcp|udp)://", re.IGNORECASE)
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@|\?.*")
_MAX_CRF = {"hevc": 51, "av1": 63}
_DEFAULT_CRF = {"hevc": 18, "av1": 24}
_X265_PRESETS = ("ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow")
_PRESETS = {"hevc": _X265_PRESETS, "av1": tuple(map(str, range(14)))}
_DEFAULT_PRESET = {"hevc": "medium", "av1": "8"}


def is_stream_address(source: str) -> bool:
    """Return whether `source` is the URL of a network stream."""
    return bool(_STREAM_ADDRESS.match(source))


def is_video_source(source: str) -> bool:
    """Return whether `source` is a stream address, or is named like a video file and is not a directory."""
    return is_stream_address(source) or (Path(source).suffix.lower() in INPUT_SUFFIXES and not Path(source).is_dir())


def format_source_name(source: str) -> str:
    """Return `source` for messages. An address loses its user name, password and query, which may hold a token."""
    return _CREDENTIALS.sub("", source) if is_stream_address(source) else source


@dataclass(frozen=True)
class EncoderSettings:
    """How HDR video is encoded. The result is always 10-bit 4:2:0 with BT.2020 primaries.

    Attributes:
        codec: "hevc" (x265) or "av1" (SVT-AV1).
        transfer: "pq" for HDR10, or "hlg".
        peak_nits: The luminance at which highlights are clipped, in cd/m2. HLG is always 1000.
        crf: The encoder's constant rate factor; lower is better. By default 18 for HEVC and 24 for AV1.
        preset: The encoder's speed preset. By default "medium" for HEVC and "8" for AV1.

    Raises:
        InputError: A value is out of range.
    """

    codec: Literal["hevc", "av1"] = "hevc"
    transfer: Literal["pq", "hlg"] = "pq"
    peak_nits: float = DEFAULT_PEAK_NITS
    crf: int | None = None
    preset: str | None = None

    def __post_init__(self) -> None:
        if self.codec not in _PRESETS or self.transfer not in ("pq", "hlg"):
            raise InputError(f"codec must be hevc or av1, and transfer pq or hlg; got {self.codec}, {self.transfer}")
        if not DIFFUSE_WHITE_NITS <= self.peak_nits <= PQ_PEAK_NITS:
            raise InputError(f"peak must be between 203 and 10000 cd/m2, got {self.peak_nits:g}")
        if self.transfer == "hlg" and self.peak_nits != HLG_PEAK_NITS:
            raise InputError(f"HLG is encoded for a peak of 1000 cd/m2, got peak={self.peak_nits:g}; use PQ")
        if self.crf is not None and not 1 <= self.crf <= _MAX_CRF[self.codec]:
            raise InputError(f"crf must be between 1 and {_MAX_CRF[self.codec]} for {self.codec}, got {self.crf}")
        if self.preset not in (None, *_PRESETS[self.codec]):
            raise InputError(f"preset must be one of {', '.join(_PRESETS[self.codec])}; got {self.preset!r}")

    def get_rate_options(self) -> dict[str, str]:
        """Return FFmpeg's `crf` and `preset` options, with the defaults filled in."""
        return {"crf": str(self.crf or _DEFAULT_CRF[self.codec]), "preset": self.preset or _DEFAULT_PRESET[self.codec]}
