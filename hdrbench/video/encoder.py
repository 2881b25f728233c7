"""Encoding HDR10 and HLG video, with the audio of the source."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from hdrbench.errors import InputError
from hdrbench.files import write_atomically
from hdrbench.images import colour
from hdrbench.images.colour_encoding import (
    CICP_MATRIX_BT2020,
    CICP_PRIMARIES_BT2020,
    CICP_TRANSFER_HLG,
    CICP_TRANSFER_PQ,
)
from hdrbench.images.pq_avif import PIXEL_FORMAT, silence_svt_av1
from hdrbench.processes import get_thread_limit
from hdrbench.video.clip import ClipFormat, ClipFrame
from hdrbench.video.settings import CONTAINERS_BY_SUFFIX, EncoderSettings
from hdrbench.video.ycbcr import convert_to_ycbcr

_MASTERING_BLACK_NITS = 0.0001
# HEVC stores chromaticities in units of 1/50,000, and luminances in units of 1/10,000 cd/m2.
_HEVC_CHROMATICITY_SCALE, _HEVC_LUMINANCE_SCALE = 50_000, 10_000
_AAC_SAMPLE_RATE = 48_000


@contextmanager
def open_encoder(
    path: Path, clip_format: ClipFormat, settings: EncoderSettings, audio_streams: Sequence[av.AudioStream] = ()
) -> Iterator[ClipEncoder]:
    """Create a video file, which appears at `path` only if the block succeeds.

    Args:
        path: An `.mp4`, `.mov` or `.mkv` file.
        clip_format: The size and timing of the frames.
        settings: The codec, the transfer function and the quality.
        audio_streams: The source's streams whose packets will be passed to `write_audio`.

    Raises:
        InputError: The suffix is another, or the encoder or the container rejects the clip.
    """
    if (container_format := CONTAINERS_BY_SUFFIX.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the name of a video must end in one of {' '.join(CONTAINERS_BY_SUFFIX)}")
    with write_atomically(path) as temporary_path, temporary_path.open("w+b") as file:
        container = av.open(file, "w", format=container_format)
        try:
            encoder = ClipEncoder(container, clip_format, settings, audio_streams)
            yield encoder
            encoder.flush()
            container.close()
        except av.FFmpegError as error:
            size = f"{clip_format.width}x{clip_format.height}"
            raise InputError(f"{path}: cannot encode {size} as {settings.codec}: {error.strerror}") from None
        finally:
            with suppress(av.FFmpegError, OSError):  # After a failure, that failure is the error to report.
                container.close()


class ClipEncoder:
    """Writes frames and audio packets to a container. `open_encoder` creates it."""

    def __init__(
        self,
        container: OutputContainer,
        clip_format: ClipFormat,
        settings: EncoderSettings,
        audio_streams: Sequence[av.AudioStream],
    ) -> None:
        self._container, self._format, self._settings = container, clip_format, settings
        self._video_stream = _add_video_stream(container, clip_format, settings)
        self._copied_audio: dict[int, av.AudioStream] = {}
        self._transcoded_audio: dict[int, av.AudioStream] = {}
        for source_stream in audio_streams:
            self._add_audio_stream(source_stream)
        container.start_encoding()

    def write_frame(self, frame: ClipFrame) -> None:
        """Encode a frame whose image is linear BT.709 RGB in cd/m2."""
        self.write_ycbcr_frame(convert_to_ycbcr(frame.image, self._settings), frame.timestamp, frame.duration)

    def write_ycbcr_frame(self, frame: av.VideoFrame, timestamp: int, duration: int) -> None:
        """Encode a 10-bit 4:2:0 frame as it is. The times are in units of the clip's time base."""
        frame.pts, frame.duration, frame.time_base = timestamp, duration, self._format.time_base
        self._container.mux(self._video_stream.encode(frame))

    def write_audio(self, packets: Iterable[av.Packet[Any]]) -> None:
        """Copy packets of the source's audio streams, or encode them as AAC if the container cannot hold them."""
        for packet in packets:
            if stream := self._transcoded_audio.get(packet.stream_index):
                for samples in packet.decode():
                    self._container.mux(stream.encode(samples))
            else:
                packet.stream = self._copied_audio[packet.stream_index]
                self._container.mux(packet)

    def flush(self) -> None:
        """Write the frames that the encoders still hold."""
        self._container.mux(self._video_stream.encode(None))
        for stream in self._transcoded_audio.values():
            self._container.mux(stream.encode(None))

    def _add_audio_stream(self, source: av.AudioStream) -> None:
        if source.codec_context is None:
            raise InputError(f"audio stream {source.index} of the source has a codec that FFmpeg does not know")
        if source.codec_context.codec.canonical_name in self._container.supported_codecs:
            stream = self._copied_audio[source.index] = self._container.add_stream_from_template(source)
        else:
            layout = "mono" if source.codec_context.layout.nb_channels == 1 else "stereo"
            stream = self._container.add_stream("aac", _AAC_SAMPLE_RATE, layout=layout)
            self._transcoded_audio[source.index] = stream
        if source.language:
            stream.metadata["language"] = source.language


def _add_video_stream(container: OutputContainer, clip_format: ClipFormat, settings: EncoderSettings) -> av.VideoStream:
    if settings.codec == "hevc":
        options = settings.get_rate_options() | {"x265-params": _format_x265_parameters(settings)}
        stream = container.add_stream("libx265", clip_format.frame_rate, options)
        if container.format.name != "matroska":
            stream.codec_context.codec_tag = "hvc1"  # Apple's players reject FFmpeg's default tag.
    else:
        silence_svt_av1()
        options = settings.get_rate_options() | {"svtav1-params": _format_svt_av1_parameters(settings)}
        stream = container.add_stream("libsvtav1", clip_format.frame_rate, options)
    codec = stream.codec_context
    codec.width, codec.height = (side + side % 2 for side in (clip_format.width, clip_format.height))
    codec.pix_fmt, codec.color_range = PIXEL_FORMAT, ColorRange.MPEG
    codec.color_primaries, codec.colorspace = CICP_PRIMARIES_BT2020, CICP_MATRIX_BT2020
    codec.color_trc = CICP_TRANSFER_PQ if settings.transfer == "pq" else CICP_TRANSFER_HLG
    stream.time_base = codec.time_base = clip_format.time_base
    codec.sample_aspect_ratio = clip_format.pixel_aspect_ratio
    return stream


def _format_mastering_display(chromaticities: Sequence[float], peak: float, black: float) -> str:
    """Format SMPTE ST 2086 metadata as both encoders take it."""
    red_x, red_y, green_x, green_y, blue_x, blue_y, white_x, white_y = chromaticities
    return f"G({green_x},{green_y})B({blue_x},{blue_y})R({red_x},{red_y})WP({white_x},{white_y})L({peak},{black})"


def _format_content_light_level(settings: EncoderSettings) -> str:
    """MaxCLL is the clipping level. MaxFALL is 0, for unknown, since it precedes the frames that decide it."""
    return f"{round(settings.peak_nits)},0"


def _format_x265_parameters(settings: EncoderSettings) -> str:
    parameters = ["log-level=none", f"pools={get_thread_limit()}"]
    if settings.transfer == "pq":
        display = _format_mastering_display(
            [round(value * _HEVC_CHROMATICITY_SCALE) for value in colour.BT2020],
            round(settings.peak_nits * _HEVC_LUMINANCE_SCALE),
            round(_MASTERING_BLACK_NITS * _HEVC_LUMINANCE_SCALE),
        )
        light_level = _format_content_light_level(settings)
        parameters += ["hdr10=1", "repeat-headers=1", f"master-display={display}", f"max-cll={light_level}"]
    return ":".join(parameters)


def _format_svt_av1_parameters(settings: EncoderSettings) -> str:
    parameters = ["lp=1"] if get_thread_limit() == 1 else []  # `lp` is a level of parallelism, not a thread count.
    if settings.transfer == "pq":
        display = _format_mastering_display(colour.BT2020, settings.peak_nits, _MASTERING_BLACK_NITS)
        parameters += [f"mastering-display={display}", f"content-light={_format_content_light_level(settings)}"]
    return ":".join(parameters)
