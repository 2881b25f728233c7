"""A simulated camera: exposure, sensor noise, response curve, clipping, quantization and JPEG."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from hdrbench.catalog.camera_settings import CameraSettings
from hdrbench.data.simulation import response_curves
from hdrbench.data.simulation.distributions import sample_event, sample_log_uniform
from hdrbench.images.colour import compute_channel_maximum
from hdrbench.images.types import Image

_READ_NOISE_ELECTRONS = 2.0
_SATURATION_LIMIT = 2  # exposures above this clip whatever the noise
_JPEG_QUALITY_RANGE = (70, 99)
_NOISE_BLUR_RANGE = (0.4, 1.0)  # sigma in pixels
_SHARPENING_RANGE = (0.1, 0.7)
_SHARPENING_SIGMA = 0.9


def compute_clip_level(image: Image, fraction_above: float) -> float:
    """Return the value that `fraction_above` of the pixels exceed in some channel. The result is never 0."""
    peak = compute_channel_maximum(image)
    return float(np.quantile(peak, 1 - min(fraction_above, 1))) or float(peak.max()) or 1.0


def quantize(image: NDArray[np.floating], bits: int = 8) -> Image:
    """Clip `image` to [0, 1] and round it to the codes of a file with `bits` bits per channel."""
    max_code = 2**bits - 1
    return np.asarray(np.rint(np.clip(image, 0, 1) * max_code) / max_code, np.float32)


def apply_jpeg_compression(image: Image, quality: int) -> Image:
    """Encode an RGB image in [0, 1] as JPEG and decode it."""
    codes = cv2.cvtColor(np.rint(image * 255).astype(np.uint8), cv2.COLOR_RGB2BGR)
    _, data = cv2.imencode(".jpg", codes, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR_RGB), np.float32) / np.float32(255)


@dataclass(frozen=True)
class Sensor:
    """One sample of the parameters in `CameraSettings`. All frames of a bracket share it."""

    shot_noise: float
    """The variance of the noise at white."""
    response_curve: response_curves.ResponseCurve
    jpeg_quality: int | None
    noise_blur: float = 0
    """The sigma, in pixels, of the spatial correlation that demosaicing gives the noise."""
    sharpening: float = 0
    bits: int = 8

    @classmethod
    def sample(cls, camera: CameraSettings, rng: np.random.Generator, *, is_single_image: bool) -> Self:
        """Sample a sensor. `is_single_image` selects the defaults of `camera.curves` and `camera.jpeg`."""
        shot_noise = sample_log_uniform(rng, *camera.noise) * (rng.random() >= camera.noiseless)
        curve = response_curves.sample_naka_rushton_curve(rng)
        has_curve = rng.random() < (float(is_single_image) if camera.curves is None else camera.curves)
        has_jpeg = rng.random() < (is_single_image / 2 if camera.jpeg is None else camera.jpeg)
        jpeg_quality = int(rng.integers(*_JPEG_QUALITY_RANGE)) if has_jpeg else None
        if sample_event(rng, camera.varied_curves):
            curve = response_curves.sample_power_curve(rng)
        return cls(
            shot_noise,
            curve if has_curve else response_curves.apply_gamma,
            jpeg_quality,
            noise_blur=rng.uniform(*_NOISE_BLUR_RANGE) if sample_event(rng, camera.correlated_noise) else 0,
            sharpening=rng.uniform(*_SHARPENING_RANGE) if sample_event(rng, camera.sharpened) else 0,
            bits=16 if sample_event(rng, camera.sixteen_bit) else 8,
        )

    def capture(self, exposure: Image, rng: np.random.Generator) -> Image:
        """Return the frame, (H, W, 3) in [0, 1], of a linear `exposure` in which 1 is the sensor's white."""
        signal = np.clip(exposure, 0, _SATURATION_LIMIT)
        deviation = np.sqrt(signal * self.shot_noise + (_READ_NOISE_ELECTRONS * self.shot_noise) ** 2)
        frame = self.response_curve(np.clip(signal + deviation * self._sample_noise(signal.shape, rng), 0, 1))
        if self.sharpening:
            frame = frame + self.sharpening * (frame - cv2.GaussianBlur(frame, (5, 5), _SHARPENING_SIGMA))
        frame = quantize(frame, self.bits)
        return apply_jpeg_compression(frame, self.jpeg_quality) if self.jpeg_quality else frame

    def _sample_noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Image:
        """Sample Gaussian noise of unit variance."""
        noise = rng.standard_normal(shape, np.float32)
        if not self.noise_blur:
            return noise
        kernel = cv2.getGaussianKernel(5, self.noise_blur)
        kernel = kernel / np.linalg.norm(kernel)
        return np.asarray(cv2.sepFilter2D(noise, -1, kernel, kernel), np.float32)


def simulate_capture(radiance: Image, camera: CameraSettings, rng: np.random.Generator) -> Image:
    """Meter and photograph linear `radiance` (H, W, 3). Return the frame, (H, W, 3) in [0, 1]."""
    white = compute_clip_level(radiance, rng.uniform(*camera.clipped))
    if camera.metering:
        white *= 2 ** rng.normal(0, camera.metering)
    return Sensor.sample(camera, rng, is_single_image=True).capture(radiance / white, rng)
