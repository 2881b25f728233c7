"""Streaming the frames of a video file or a network stream."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from hdrbench.errors import InputError
from hdrbench.files import PathLike
from hdrbench.images.orientation import is_transposed
from hdrbench.images.types import FormatError
from hdrbench.video.clip import ClipFormat, ClipFrame
from hdrbench.video.frame_conversion import FrameConverter
from hdrbench.video.settings import format_source_name, is_stream_address

NETWORK_TIMEOUT_SECONDS = 30
_DEFAULT_FRAME_RATE = 25
_MAX_AUDIO_LAG_SECONDS = 2
_TIME_TOLERANCE_SECONDS = 1e-6
_MIN_TRUNCATION_SECONDS = 0.2  # Containers round their duration, and some omit that of the last frame.


@contextmanager
def open_clip(source: PathLike, *, keep_audio: bool = False, max_seconds: float | None = None) -> Iterator[ClipReader]:
    """Open a clip for one pass over its frames.

    Args:
        source: A video file, or a stream address such as `rtsp://...`.
        keep_audio: Collect the audio packets for `ClipReader.take_audio_packets`.
        max_seconds: End the clip this long after its first frame. A live stream has no other end.

    Raises:
        InputError: The source cannot be opened or has no decodable video, or `max_seconds` is not positive.
    """
    if max_seconds is not None and not 0 < max_seconds < math.inf:
        raise InputError(f"duration must be > 0 seconds, got {max_seconds:g}")
    source = os.fspath(source)
    name, is_stream = format_source_name(source), is_stream_address(source)
    try:
        # An absolute path keeps FFmpeg from taking the start of a name such as `cam1:0800.mp4` for a protocol.
        address = source if is_stream else os.fspath(Path(source).absolute())
        container = av.open(address, "r", timeout=NETWORK_TIMEOUT_SECONDS if is_stream else None)
    except av.ExitError:
        raise InputError(f"{name}: no data within {NETWORK_TIMEOUT_SECONDS} s") from None
    except av.InvalidDataError:
        raise InputError(f"{name}: not a video, or its header or index is missing or damaged") from None
    except av.FFmpegError as error:
        raise InputError(f"{name}: cannot be opened: {error.strerror}") from None
    with container:
        yield ClipReader(container, name, keep_audio=keep_audio, max_seconds=max_seconds or math.inf)


def _convert_to_fraction(value: av.AVRational | int) -> Fraction:
    return Fraction(value.numerator, value.denominator)


class ClipReader:
    """Decodes a clip frame by frame. `open_clip` creates it.

    Attributes:
        name: The source, without credentials.
        format: The size and timing of the frames that `read_frames` yields.
        expected_frame_count: An estimate from the declared duration, or None for an endless stream.
        audio_streams: The streams whose packets `take_audio_packets` returns.
    """

    def __init__(self, container: InputContainer, name: str, *, keep_audio: bool, max_seconds: float) -> None:
        self.name, self._container = name, container
        video_streams = [item for item in container.streams.video if Disposition.attached_pic not in item.disposition]
        if not video_streams or video_streams[0].codec_context is None:
            raise InputError(f"{name}: it has no video stream that FFmpeg can decode")
        self._stream = video_streams[0]
        self._frame_rate = _convert_to_fraction(
            self._stream.guessed_rate or self._stream.average_rate or _DEFAULT_FRAME_RATE
        )
        self.audio_streams = list(container.streams.audio) if keep_audio else []
        self._declared_seconds = container.duration / av.time_base if container.duration else math.inf
        seconds = min(self._declared_seconds, max_seconds)
        self.expected_frame_count = math.ceil(seconds * self._frame_rate) if seconds < math.inf else None
        self._audio_packets: list[av.Packet[Any]] = []
        self._start_seconds = (container.start_time or 0) / av.time_base
        self._decoded_seconds = self._demuxed_seconds = self._start_seconds

        self._video_packets = self._demux_video_packets()
        decoded_frames = self._decode_frames()
        if (first_frame := next(decoded_frames, None)) is None:
            raise InputError(f"{name}: its video stream has no decodable frame")
        with self._translate_errors():
            self._converter = FrameConverter(first_frame)
        self._decoded_frames = chain([first_frame], decoded_frames)
        self.format = self._build_format()
        self._end_seconds = self._decoded_seconds + max_seconds - _TIME_TOLERANCE_SECONDS

    def read_frames(self) -> Iterator[ClipFrame]:
        """Yield the frames in order, with strictly increasing timestamps.

        Raises:
            InputError: The clip is HDR, damaged or truncated. The message gives the time of the damage.
        """
        nominal_duration = max(round(1 / (self.format.frame_rate * self.format.time_base)), 1)
        previous: ClipFrame | None = None
        for frame in self._decoded_frames:
            if self._decoded_seconds >= self._end_seconds:
                self._demux_remaining_audio()
                return
            timestamp = frame.best_effort_timestamp
            if timestamp is None or (previous and timestamp <= previous.timestamp):
                timestamp = previous.timestamp + previous.duration if previous else 0
            with self._translate_errors():
                previous = ClipFrame(self._converter.convert(frame), timestamp, frame.duration or nominal_duration)
            yield previous

    def take_audio_packets(self) -> list[av.Packet[Any]]:
        """Return the audio packets that were read since the last call."""
        packets, self._audio_packets = self._audio_packets, []
        return [packet for packet in packets if (packet.pts or 0) * packet.time_base < self._end_seconds]

    def _demux_remaining_audio(self) -> None:
        """Read on without decoding, because a container may store audio later than the frames of the same time."""
        with self._translate_errors():
            while self.audio_streams and self._demuxed_seconds < self._end_seconds + _MAX_AUDIO_LAG_SECONDS:
                if next(self._video_packets, None) is None:
                    return

    def _build_format(self) -> ClipFormat:
        width, height = self._converter.width, self._converter.height
        aspect_ratio = _convert_to_fraction(self._stream.sample_aspect_ratio or 1)
        if is_transposed(self._converter.orientation):
            width, height, aspect_ratio = height, width, 1 / aspect_ratio
        return ClipFormat(width, height, self._frame_rate, _convert_to_fraction(self._stream.time_base), aspect_ratio)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        with self._translate_errors():
            for packet in self._video_packets:
                for frame in self._stream.decode(packet):
                    nominal_seconds = self._decoded_seconds + 1 / self._frame_rate
                    self._decoded_seconds = nominal_seconds if frame.time is None else frame.time
                    if frame.is_corrupt or frame.decode_error_flags:
                        raise self._build_damage_error("a frame is corrupt")
                    yield frame
        self._require_declared_duration()

    def _demux_video_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the video packets from the first keyframe on, since a stream may be joined between two keyframes."""
        has_keyframe = False
        for packet in self._container.demux():
            if packet.pts is not None:
                end_seconds = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._demuxed_seconds = max(self._demuxed_seconds, end_seconds)
            if packet.stream is self._stream:
                has_keyframe = has_keyframe or packet.is_keyframe
                if has_keyframe and packet.is_corrupt:
                    raise self._build_damage_error("a packet is incomplete")
                if has_keyframe:
                    yield packet
            elif packet.size and packet.stream in self.audio_streams:
                self._audio_packets.append(packet)

    def _require_declared_duration(self) -> None:
        if self._declared_seconds == math.inf or self._container.duration_estimation_method != "stream":
            return
        # Containers differ on whether the duration includes a positive start time, so the shorter reading is used.
        demuxed_seconds = max(self._demuxed_seconds, self._decoded_seconds) - min(self._start_seconds, 0)
        if self._declared_seconds - demuxed_seconds > max(_MIN_TRUNCATION_SECONDS, 2 / float(self._frame_rate)):
            raise self._build_damage_error(f"it ends there, but declares a duration of {self._declared_seconds:.2f} s")

    def _build_damage_error(self, cause: str) -> InputError:
        seconds = max(self._decoded_seconds - self._start_seconds, 0)
        return InputError(f"{self.name}: damaged or truncated at {seconds:.2f} s: {cause}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            raise InputError(f"{self.name}: {error}") from None
        except av.ExitError:
            raise self._build_damage_error(f"no data within {NETWORK_TIMEOUT_SECONDS} s") from None
        except av.FFmpegError as error:
            raise self._build_damage_error(str(error.strerror)) from None
