"""Converting an SDR clip to HDR with a single-image model."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from hdrbench.console import track_progress
from hdrbench.errors import InputError
from hdrbench.files import PathLike
from hdrbench.images.types import Image
from hdrbench.inference.model import Model, PredictionError
from hdrbench.video.clip import ClipFrame
from hdrbench.video.display_scaling import DisplayScaler
from hdrbench.video.encoder import open_encoder
from hdrbench.video.frame_directory import write_frame_directory
from hdrbench.video.predictor import start_clip
from hdrbench.video.reader import ClipReader, open_clip
from hdrbench.video.settings import CONTAINERS_BY_SUFFIX, EncoderSettings


def convert_video(
    model: Model,
    source: PathLike,
    output: PathLike,
    settings: EncoderSettings | None = None,
    *,
    max_seconds: float | None = None,
    frame_suffix: str = ".exr",
) -> None:
    """Run a model over a clip, frame by frame, and write the result in cd/m2.

    Args:
        model: A single-image model.
        source: A video file or a stream address.
        output: An `.mp4`, `.mov` or `.mkv` file, or a directory for one file per frame. A new directory whose name has
            a suffix must end in a slash. Nothing appears there unless the conversion completes.
        settings: How a video file is encoded; HDR10 in HEVC by default.
        max_seconds: Stop after this much of the clip. A live stream has no other end.
        frame_suffix: The format of the files in a directory: ".exr", ".hdr" or ".pfm".

    Raises:
        InputError: The model needs a bracket, the source is unreadable, damaged or already HDR, or `output` has an
            unknown suffix or would replace the source or a file that hdrbench did not write.
        PredictionError: The model returned the wrong shape, NaN or infinity.

    Example:
        >>> import hdrbench
        >>> white_frame = b"FRAME\\n" + bytes([255] * 64 * 64)
        >>> _ = Path("clip.y4m").write_bytes(b"YUV4MPEG2 W64 H64 F25:1 Cmono XCOLORRANGE=FULL\\n" + white_frame * 2)
        >>> convert_video(hdrbench.load_model("input"), "clip.y4m", "frames")
        >>> round(float(hdrbench.read_image("frames/frame_000001.exr").max()))
        203
    """
    output_path, is_video_file = Path(output), not _is_directory_output(os.fspath(output))
    if output_path.exists() and Path(source).exists() and output_path.samefile(source):
        raise InputError(f"{output_path} is the input, and would be overwritten; choose another -o")
    predict = start_clip(model)
    with open_clip(source, keep_audio=is_video_file, max_seconds=max_seconds) as reader:
        frames = track_progress(_predict_frames(reader, predict), model.name, reader.expected_frame_count)
        if is_video_file:
            _write_video_file(output_path, frames, reader, settings or EncoderSettings())
        else:
            write_frame_directory(output_path, frames, reader.format, frame_suffix)


def _is_directory_output(output: str) -> bool:
    suffix = Path(output).suffix.lower()
    if not suffix or output.endswith(("/", os.sep)) or Path(output).is_dir():
        return True
    if suffix not in CONTAINERS_BY_SUFFIX:
        raise InputError(
            f"{output}: a clip cannot be written as {suffix}; name an {', '.join(CONTAINERS_BY_SUFFIX)} file, "
            "or a directory (ending in / if its name has a dot)"
        )
    return False


def _predict_frames(reader: ClipReader, predict: Callable[[Image], Image]) -> Iterator[ClipFrame]:
    scaler, time_base = DisplayScaler(), float(reader.format.time_base)
    for frame in reader.read_frames():
        try:
            prediction = predict(frame.image)
        except PredictionError as error:
            raise PredictionError(f"at {frame.timestamp * time_base:.2f} s: {error}") from None
        yield replace(frame, image=scaler.scale(prediction, frame.image, frame.duration * time_base))


def _write_video_file(path: Path, frames: Iterable[ClipFrame], reader: ClipReader, settings: EncoderSettings) -> None:
    with open_encoder(path, reader.format, settings, reader.audio_streams) as encoder:
        for frame in frames:
            encoder.write_frame(frame)
            encoder.write_audio(reader.take_audio_packets())
        encoder.write_audio(reader.take_audio_packets())
