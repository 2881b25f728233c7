"""Video conversion with lite-single, beside a plain transcode and beside hdrformer's model step."""

import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

from measurement import Measurement, measure_best_times

WIDTH, HEIGHT = 1920, 1080
FRAME_COUNT = 30
FRAME_RATE = 25
PAN_PIXELS_PER_FRAME = 2
NOISE_SIGMA = 2 / 255


def measure(directory: Path, model_name: str = "lite-single") -> Iterator[Measurement]:
    """Yield both comparisons at 1080p, in wall-clock seconds. `directory` receives the clips."""
    import hdrbench
    from hdrbench.processes import retain_freed_memory
    from hdrbench.video.conversion import convert_video
    from hdrbench.video.reader import open_clip

    retain_freed_memory()  # as `infer` does
    source, output = directory / "source.mp4", directory / "output.mp4"
    write_source_clip(source)
    model = hdrbench.load_model(model_name, device="cpu")
    convert_video(model, source, output, max_seconds=2 / FRAME_RATE)  # compiles the kernels
    calls = partial(convert_video, model, source, output), partial(transcode, source, output)
    conversion_seconds, transcode_seconds = measure_best_times(*calls, round_count=2, clock=time.perf_counter)
    work = f"{model_name}, {FRAME_COUNT} frames of 1080p to HDR10"
    yield Measurement(work, "plain transcode", conversion_seconds, transcode_seconds, 1.5, is_ceiling=True)

    with open_clip(source) as reader:
        frame = next(reader.read_frames()).image
    (step_seconds,) = measure_best_times(partial(model.predict, frame), clock=time.perf_counter)
    peer = hdrbench.load_model("hdrformer", device="cpu")
    peer.predict(frame[:64, :64])  # compiles the kernels
    (peer_seconds,) = measure_best_times(partial(peer.predict, frame), round_count=1, clock=time.perf_counter)
    yield Measurement(f"{model_name}, one 1080p frame", "hdrformer", step_seconds, peer_seconds, 300)


def write_source_clip(path: Path) -> None:
    """Write a slow pan over a sample panorama, with sensor noise, as H.264."""
    import av
    import cv2
    import numpy as np

    import hdrbench
    from hdrbench.images.colour import render_preview

    panorama = hdrbench.read_image(Path(__file__).parents[1] / "datasets" / "sample" / "courtyard.exr")
    scene = cv2.resize(render_preview(panorama), (WIDTH + PAN_PIXELS_PER_FRAME * FRAME_COUNT, HEIGHT))
    rng = np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "20", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for index in range(FRAME_COUNT):
            view = scene[:, index * PAN_PIXELS_PER_FRAME :][:, :WIDTH]
            noisy = view + NOISE_SIGMA * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
            frame = av.VideoFrame.from_ndarray(np.rint(noisy.clip(0, 1) * 255).astype(np.uint8), format="rgb24")
            frame.pts, frame.time_base = index, Fraction(1, FRAME_RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def transcode(source: Path, output: Path) -> None:
    """Decode, widen to 10 bits and encode with the conversion's settings. No RGB image is computed."""
    import av
    from av.video.frame import PictureType

    from hdrbench.images.pq_avif import PIXEL_FORMAT
    from hdrbench.video.clip import ClipFormat
    from hdrbench.video.encoder import open_encoder
    from hdrbench.video.settings import EncoderSettings

    with av.open(source) as container:
        clip_format = ClipFormat(WIDTH, HEIGHT, Fraction(FRAME_RATE), Fraction(container.streams.video[0].time_base))
        with open_encoder(output, clip_format, EncoderSettings()) as encoder:
            for frame in container.decode(video=0):
                widened = frame.reformat(format=PIXEL_FORMAT)
                widened.pict_type = PictureType.NONE  # Otherwise the encoder copies the source's frame types.
                encoder.write_ycbcr_frame(widened, frame.pts, frame.duration)
