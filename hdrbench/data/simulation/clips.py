"""Simulated video: a panning camera with auto-exposure, moving objects, sensor noise and H.264 compression."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.data.crops import Box
from hdrbench.data.simulation.camera import Sensor, compute_clip_level
from hdrbench.data.simulation.moving_objects import sample_object
from hdrbench.images.types import Image

_MAX_OBJECT_COUNT = 2
_AUTO_EXPOSURE_RATE = 0.2  # the fraction of its error, in stops, that auto-exposure corrects in each frame
_CRF_RANGE = (18, 27)


class ClipImage(NamedTuple):
    frame: Image
    """Display-encoded RGB (H, W, 3) in [0, 1]."""
    truth: Image
    """Linear RGB (H, W, 3), in one scale for the whole clip."""


def simulate_clip(
    radiance: Image, box: Box, length: int, frame_rate: float, camera: CameraSettings, rng: np.random.Generator
) -> Iterator[ClipImage]:
    """Yield the `length` images of a clip whose middle image shows `box` of the linear image `radiance` (H, W, 3).

    `camera.shift` and `camera.motion` bound the speeds of the pan and of objects, as fractions of the side per frame.
    `camera.metering` is the initial error of auto-exposure in stops; with 0 the exposure is locked.
    """
    sensor = Sensor.sample(camera.model_copy(update={"jpeg": 0}), rng, is_single_image=True)
    clipped_fraction, crf = rng.uniform(*camera.clipped), int(rng.integers(*_CRF_RANGE))
    exposure_error = rng.choice([-1, 1]) * camera.metering
    unit = compute_clip_level(box.crop(radiance), clipped_fraction)

    def capture_views() -> Iterator[ClipImage]:
        white_stops = float(exposure_error)
        for view in _render_views(radiance, box, length, camera, rng):
            truth = view / np.float32(unit)
            yield ClipImage(sensor.capture(truth * np.float32(2**-white_stops), rng), truth)
            if camera.metering:
                metered_stops = float(np.log2(compute_clip_level(truth, clipped_fraction)))
                white_stops += _AUTO_EXPOSURE_RATE * (metered_stops - white_stops)

    return compress_clip(capture_views(), box.side, frame_rate, crf)


def _render_views(
    radiance: Image, box: Box, length: int, camera: CameraSettings, rng: np.random.Generator
) -> Iterator[Image]:
    pan_velocity = rng.uniform(-camera.shift, camera.shift, 2) * box.side
    object_count = rng.integers(1, _MAX_OBJECT_COUNT + 1) if camera.motion else 0
    objects = [sample_object(radiance, box.crop(radiance), camera, rng) for _ in range(object_count)]
    for frame_offset in np.arange(length) - length // 2:
        pan = pan_velocity * frame_offset
        view = _shift(radiance, pan + np.array([box.left, box.top]), box.side, cv2.BORDER_REFLECT)
        for moving_object in objects:
            offset = pan + moving_object.velocity * frame_offset
            opacity = _shift(moving_object.mask, offset, box.side, cv2.BORDER_CONSTANT)[..., None]
            view = view * (1 - opacity) + _shift(moving_object.texture, offset, box.side, cv2.BORDER_REFLECT) * opacity
        yield view


def _shift(image: Image, offset: NDArray[np.floating], side: int, border: int) -> Image:
    """Return the square of `image` whose top left corner is at the subpixel position `offset` (x, y)."""
    matrix = np.column_stack([np.eye(2), offset])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(image, matrix, (side, side), flags=flags, borderMode=border))


def compress_clip(images: Iterable[ClipImage], side: int, frame_rate: float, crf: int) -> Iterator[ClipImage]:
    """Pass the square frames through 8-bit 4:2:0 H.264 at the constant rate factor `crf`. Truths are unchanged."""
    import av

    encoder, decoder = av.VideoCodecContext.create("libx264", "w"), av.VideoCodecContext.create("h264", "r")
    encoder.width = encoder.height = side + side % 2  # 4:2:0 needs even sides
    encoder.pix_fmt, encoder.time_base = "yuv420p", 1 / Fraction(frame_rate).limit_denominator(1001)
    encoder.options = {"crf": str(crf)}
    encoder.thread_count = decoder.thread_count = 1  # x264's output depends on its thread count
    pending_truths: deque[Image] = deque()

    def encode_frames() -> Iterator[av.Packet[Any] | None]:
        for index, (frame, truth) in enumerate(images):
            pending_truths.append(truth)
            codes = np.pad(np.rint(frame * 255).astype(np.uint8), ((0, side % 2), (0, side % 2), (0, 0)), "edge")
            video_frame = av.VideoFrame.from_ndarray(codes, format="rgb24")
            video_frame.pts = index
            yield from encoder.encode(video_frame)
        yield from encoder.encode(None)
        yield None  # flushes the decoder

    for packet in encode_frames():
        for decoded in decoder.decode(packet):
            codes = decoded.to_ndarray(format="rgb24")[:side, :side]
            yield ClipImage(np.divide(codes, 255, dtype=np.float32), pending_truths.popleft())
