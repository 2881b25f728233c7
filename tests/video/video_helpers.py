"""Small clips for the video tests. Y'CbCr is computed here from the standards' formulas, independently of hdrbench."""

from fractions import Fraction

import av
import numpy as np
from helpers import expose_frame, make_radiance

LUMA_WEIGHTS = {1: (0.2126, 0.7152, 0.0722), 6: (0.299, 0.587, 0.114), 9: (0.2627, 0.678, 0.0593)}  # by CICP matrix
FAST = "--preset ultrafast"


def make_frame(seed=0, height=64, width=96):
    """Return a textured, display-encoded frame without clipping."""
    return expose_frame(make_radiance(seed, height, width), 0.7)


def make_flat_frame(colour, height=64, width=96):
    return np.broadcast_to(np.float32(colour), (height, width, 3)).copy()


def convert_to_planes(image, matrix, *, is_full_range, bits=8):
    weights = np.array(LUMA_WEIGHTS[matrix])
    luma = image @ weights
    blue, red = ((image[..., index] - luma) / (2 - 2 * weights[index]) for index in (2, 0))
    step, maximum = 2 ** (bits - 8), 2**bits - 1
    luma_codes = luma * maximum if is_full_range else (luma * 219 + 16) * step
    chroma_scale = maximum if is_full_range else 224 * step
    planes = np.rint([luma_codes, blue * chroma_scale + 128 * step, red * chroma_scale + 128 * step])
    return planes.clip(0, maximum).astype(np.uint8 if bits == 8 else np.uint16)


def write_clip(
    path,
    images,
    *,
    timestamps_ms=None,
    matrix=1,
    is_full_range=False,
    bits=8,
    tags=None,
    rotation=None,
    audio_codec=None,
    container_options=None,
):
    """Write lossless 4:4:4 H.264 at 25 frames per second. `tags` overrides attributes of the codec context."""
    pixel_format = "yuv444p" if bits == 8 else "yuv444p10le"
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream("libx264", 25, {"qp": "0", "preset": "ultrafast", "g": "5", "threads": "1"})
        codec = stream.codec_context
        codec.height, codec.width = images[0].shape[:2]
        codec.pix_fmt, codec.time_base = pixel_format, Fraction(1, 1000)
        declared = {"colorspace": matrix, "color_range": 2 if is_full_range else 1} | (tags or {})
        for name, value in declared.items():
            setattr(codec, name, value)
        if rotation:
            stream.set_display_rotation(*rotation)
        audio_stream = audio_codec and container.add_stream(audio_codec, 8000, layout="mono")
        for index, image in enumerate(images):
            frame = av.VideoFrame(codec.width, codec.height, pixel_format)
            planes = convert_to_planes(image, matrix, is_full_range=is_full_range, bits=bits)
            for plane, codes in zip(frame.planes, planes, strict=True):
                np.frombuffer(plane, codes.dtype).reshape(plane.height, -1)[:, : plane.width] = codes
            frame.pts, frame.time_base = timestamps_ms[index] if timestamps_ms else 40 * index, codec.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            tone = np.sin(np.arange(320 * len(images)) * 2 * np.pi * 440 / 8000)[None].astype(np.float32) / 2
            samples = av.AudioFrame.from_ndarray(tone, format="fltp", layout="mono")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux(audio_stream.encode(samples) + audio_stream.encode(None))
    return path


def convert_to_signal(frame):
    """Return the BT.2020 R'G'B' (H, W, 3) of a 10-bit narrow-range 4:2:0 frame."""
    luma, blue, red = (
        np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width].astype(float)
        for plane in frame.planes
    )
    luma = (luma - 64) / 876
    blue, red = ((chroma.repeat(2, 0).repeat(2, 1) - 512) / 896 for chroma in (blue, red))
    return np.stack([luma + 1.4746 * red, luma - 0.16455 * blue - 0.57135 * red, luma + 1.8814 * blue], axis=-1)


def decode_signals(path):
    with av.open(str(path)) as container:
        return [convert_to_signal(frame) for frame in container.decode(video=0)]
